"""Finding the links of a chained Ogg file, and any page that a decoder would skip without an error."""

import re
import zlib
from pathlib import Path
from typing import BinaryIO

from bioacoustic.audio.parts import damaged, find_all, read_at

_PAGE = re.compile(rb"OggS\x00")
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def link_starts(path: Path, file: BinaryIO, position: int) -> tuple[list[int], bool]:
    """Where each chained stream begins, and whether the last one was finished."""
    starts, flags = [position], _FIRST
    while True:
        if page := _page_at(file, position):
            if page[5] & _FIRST and not flags & _FIRST:
                starts.append(position)
            position, flags = position + len(page), page[5]
        elif (following := next(find_all(file, _PAGE, position + 1), None)) is None:
            return starts, bool(flags & _LAST)
        elif flags & _LAST and read_at(file, following + 5, 1) == bytes([_FIRST]):  # A tag between links.
            position = following
        else:
            raise damaged(path)


def _page_at(file: BinaryIO, position: int) -> bytes | None:
    head = read_at(file, position, 27)
    if len(head) < 27 or not _PAGE.match(head):
        return None
    sizes = file.read(head[26])
    page = head[:22] + bytes(4) + head[26:] + sizes + file.read(sum(sizes))
    # Ogg's checksum is zlib's with the bits of each byte in the other order, and with no inversion.
    checksum = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return page if checksum.to_bytes(4).translate(_MIRRORED) == head[22:26] else None

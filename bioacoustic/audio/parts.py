"""What every format's reader gives: the parts of a file. A file that was joined from others has several."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bioacoustic.errors import InputError

BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Part:
    """A stretch of audio with one rate and one number of channels."""

    path: Path
    rate: int
    channels: int
    frames: int
    truncated: bool

    def blocks(self, first: int, last: int, size: int) -> Iterator[np.ndarray]:
        """Exactly the frames from `first` to `last`, as `[frames, channels]` blocks of about `size`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Excerpt:
    """A range of a file's bytes, behind a corrected header."""

    start: int
    end: int
    header: bytes = b""


class ExcerptFile(io.RawIOBase):
    """An excerpt, read as if it were a whole file."""

    def __init__(self, file: BinaryIO, excerpt: Excerpt) -> None:
        self._file, self._excerpt, self._position = file, excerpt, 0
        self._length = len(excerpt.header) + excerpt.end - excerpt.start

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._length)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        header, count = self._excerpt.header, max(min(len(buffer), self._length - self._position), 0)
        content = header[self._position : self._position + count]
        try:
            self._file.seek(self._excerpt.start + max(self._position - len(header), 0))
            content += self._file.read(count - len(content))
        except OSError:  # libsndfile cannot pass an error on, so it shows as a short read.
            return 0
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def find_all(file: BinaryIO, marker: re.Pattern[bytes], start: int = 0) -> Iterator[int]:
    """Each position in the file of a marker of up to 16 bytes."""
    step = 2**18
    while block := read_at(file, start, step + 16):
        yield from (start + match.start() for match in marker.finditer(block) if match.start() < step)
        start += step


def after_tags(file: BinaryIO, position: int) -> int:
    """The position after any ID3 and APE tags that begin at `position`."""
    while True:
        head = read_at(file, position, 32).ljust(32, b"\0")
        if head[:3] == b"ID3" and head[3] in (2, 3, 4) and max(head[6:10]) < 128:
            size = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
            position += size + (20 if head[5] & 0x10 else 10)
        elif head[:8] == b"APETAGEX":
            position += 32 + (int.from_bytes(head[12:16], "little") if head[23] & 0x20 else 0)
        elif head[:3] == b"TAG":
            position += 128
        else:
            return position


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged part of the way through. Copy or export it again.")


def not_audio(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not WAV, FLAC, MP3, M4A, OGG or AIFF audio. "
        "If it plays in another program, save it from there as WAV."
    )

"""Finding the packets of an MP3 or a bare AAC file, each of which states its own length.

FFmpeg and libsndfile skip whatever lies between two packets. That is right for a tag between joined files,
but after damage it shifts every later time. So the packets are followed here, and any other gap is refused.
"""

import re
from array import array
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from bioacoustic.audio.packets import PacketPart, Packets
from bioacoustic.audio.parts import after_tags, damaged, find_all, not_audio, read_at

# Kilobits a second, by whether it is MPEG-1 and by layer.
_LOW_BITRATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BITRATES = {
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): _LOW_BITRATES,
    (False, 2): _LOW_BITRATES,
}
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")
_DECODER_DELAY = 529
_LONGEST_PACKET = 1729

Kind = tuple[str, int, int]
"""The codec, and codes for the rate and the channels."""


@dataclass
class _Run:
    """Consecutive packets of one kind."""

    kind: Kind
    starts: array = field(default_factory=lambda: array("q"))
    sizes: array = field(default_factory=lambda: array("H"))


@dataclass(frozen=True)
class _Summary:
    """What an encoder writes in place of a first packet (Xing, Info or VBRI)."""

    packets: int = 0
    delay: int = 0
    padding: int = 0


def mpeg_parts(path: Path, file: BinaryIO, length: int) -> list[PacketPart]:
    position = _next_packet(file, tagged := after_tags(file, 0))
    if position is None:
        raise not_audio(path)
    opening = _summary(read_at(file, position, 200))
    # A file may begin within a packet, or with a tag's padding. More than that is lost audio.
    if (
        not opening
        and position - tagged > _LONGEST_PACKET
        and not (tagged and _is_zero(file, tagged, position))
    ):
        raise damaged(path)

    runs: list[_Run] = []
    summary, count, truncated = _Summary(), 0, False
    while position < length:
        head = read_at(file, position, 200)
        kind, size = _header(head)
        if not kind:
            if (following := after_tags(file, position)) == position:
                following = _next_packet(file, position) or length
                complete = 0 < summary.packets == count
                if following < length and not complete:
                    raise damaged(path)
                truncated |= not complete and following - position > _LONGEST_PACKET
            position = following
            continue
        if position + size > length:
            truncated = True
            break
        count += 1
        if found := _summary(head):
            if count <= summary.packets - 1:  # The previous joined file was cut short.
                truncated = True
            summary, count = found, 0
        if runs or not found:  # A summary after the first counts as one packet of audio, as in players.
            if not runs or runs[-1].kind != kind:
                runs.append(_Run(kind))
            runs[-1].starts.append(position)
            runs[-1].sizes.append(size)
        position += size
    if not runs:
        raise not_audio(path)

    truncated |= count < summary.packets - 1  # Some encoders count the summary too.
    parts = [PacketPart.of(path, file, Packets(r.kind[0], r.starts, r.sizes), truncated) for r in runs]
    if opening:
        parts[0] = replace(parts[0], delay=opening.delay, frames=max(parts[0].frames - opening.delay, 0))
    if count == summary.packets:
        parts[-1] = replace(parts[-1], frames=max(parts[-1].frames - summary.padding, 0))
    return parts


def is_packet(head: bytes) -> bool:
    return _header(head)[0] is not None


def _header(head: bytes) -> tuple[Kind | None, int]:
    """The kind and length of the packet that starts with these bytes, or None."""
    if len(head) < 7 or head[0] != 0xFF:
        return None, 0
    if head[1] & 0xF6 == 0xF0:
        size = int.from_bytes(head[3:6]) >> 5 & 0x1FFF
        return (("aac", head[2] >> 2 & 15, int.from_bytes(head[2:4]) >> 6 & 7) if size > 7 else None), size
    return _mp3_header(head[1], head[2], head[3] >> 6 == 3)


@lru_cache(maxsize=1024)
def _mp3_header(second: int, third: int, mono: bool) -> tuple[Kind | None, int]:
    version, layer, bitrate, rate_code = second >> 3 & 3, 4 - (second >> 1 & 3), third >> 4, third >> 2 & 3
    if second < 0xE0 or version == 1 or layer not in (2, 3) or bitrate in (0, 15) or rate_code == 3:
        return None, 0
    rate = (44_100, 48_000, 32_000)[rate_code] // {3: 1, 2: 2, 0: 4}[version]
    frames = 576 if layer == 3 and version != 3 else 1152
    size = frames * 125 * _BITRATES[version == 3, layer][bitrate - 1] // rate + (third >> 1 & 1)
    return (f"mp{layer}float", rate, mono), size


def _summary(head: bytes) -> _Summary | None:
    if head[36:40] == b"VBRI":
        return _Summary(int.from_bytes(head[50:54]))
    at = ((21, 13), (36, 21))[head[1] >> 3 & 1][head[3] >> 6 == 3]
    if head[at : at + 4] not in (b"Xing", b"Info"):
        return None
    flags = int.from_bytes(head[at + 4 : at + 8])
    packets = int.from_bytes(head[at + 8 : at + 12]) if flags & 1 else 0
    encoder = head[at + 8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1) :]
    if encoder[:4] not in (b"LAME", b"Lavf", b"Lavc"):
        return _Summary(packets)
    delay, padding = divmod(int.from_bytes(encoder[21:24]), 4096)
    return _Summary(packets, delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0))


def _next_packet(file: BinaryIO, position: int) -> int | None:
    """Where the next series of packets begins. One header alone may be chance."""
    return next((start for start in find_all(file, _SYNC, position) if _is_series(file, start)), None)


def _is_series(file: BinaryIO, position: int) -> bool:
    first, size = _header(read_at(file, position, 7))
    if not first:
        return False
    for _ in range(3):
        position += size
        head = read_at(file, position - 1, 8)
        if len(head) == 1 or head[1:4] == b"TAG":  # The audio ends exactly here.
            return True
        kind, size = _header(head[1:])
        if kind != first:
            return False
    return True


def _is_zero(file: BinaryIO, start: int, end: int) -> bool:
    return end - start < 2**20 and not read_at(file, start, end - start).strip(b"\0")

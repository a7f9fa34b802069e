"""A name for a recording's samples, which does not change with the file's name or metadata."""

import zlib
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import Channel, probe, stream
from bioacoustic.audio.recording import open_recording

_EXCERPT_FRAMES = 4096


class Checksum:
    """Add one channel's blocks, at the file's own rate, and then take its `str`."""

    def __init__(self) -> None:
        self._frames = self._value = 0

    def add(self, block: np.ndarray) -> None:
        self._frames, self._value = self._frames + len(block), zlib.crc32(block.data, self._value)

    def __str__(self) -> str:
        return f"{self._frames}-{self._value:08x}"


def checksum_of(path: Path, channel: Channel) -> str:
    checksum = Checksum()
    for block in stream(path, probe(path, channel).sample_rate, channel):
        checksum.add(block)
    return str(checksum)


def excerpt_checksum(path: Path) -> str:
    """A name that is the same whichever channel is searched. It reads only the start and the middle of them all."""
    sound, value = open_recording(path), 0
    for first in (0, sound.frames // 2):
        for block in sound.blocks(first, min(first + _EXCERPT_FRAMES, sound.frames)):
            value = zlib.crc32(block.tobytes(), value)
    return f"{sound.frames}-{value:08x}"

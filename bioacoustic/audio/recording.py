"""One audio file of any format, as a single run of frames."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr

from bioacoustic.audio.chunks import LAYOUTS
from bioacoustic.audio.mpeg import is_packet, mpeg_parts
from bioacoustic.audio.packets import mp4_part
from bioacoustic.audio.parts import BLOCK_VALUES, Part, after_tags, read_at
from bioacoustic.audio.soundfiles import SoundPart, sound_parts
from bioacoustic.config.settings import MAX_SAMPLE_RATE
from bioacoustic.errors import InputError
from bioacoustic.storage import file_stamp

MIN_SAMPLE_RATE = 20
MAX_CHANNELS = 256

_RESAMPLER_RUN_UP = 2048
_OTHER_FORMATS = (*LAYOUTS, b"fLaC", b"OggS")


class Recording:
    """An audio file. If its parts differ, it has their highest rate and their most channels."""

    def __init__(self, path: Path, parts: list[Part]) -> None:
        self.path, self._parts = path, parts
        self.rate = max(part.rate for part in parts)
        self.channels = max(part.channels for part in parts)
        self._lengths = [part.frames * self.rate // part.rate for part in parts]
        self.frames = sum(self._lengths)
        self.truncated = any(part.truncated for part in parts)
        self.time_expansion = parts[0].rate / parts[0].header_rate if isinstance(parts[0], SoundPart) else 1.0

    def blocks(self, first: int, last: int, size: int = BLOCK_VALUES) -> Iterator[np.ndarray]:
        """The frames from `first` to `last`, as `[frames, channels]` blocks of up to about `size`."""
        with _reading(self.path):
            for part, length in zip(self._parts, self._lengths, strict=True):
                if (start := max(first, 0)) < (end := min(last, length)):
                    same = part.rate == self.rate
                    for block in (
                        part.blocks(start, end, size) if same else self._upsampled(part, start, end, size)
                    ):
                        fits = part.channels == self.channels
                        yield block if fits else block[:, np.arange(self.channels) % part.channels]
                first, last = first - length, last - length

    def _upsampled(self, part: Part, first: int, last: int, size: int) -> Iterator[np.ndarray]:
        """A part's frames at the recording's higher rate."""
        step = part.rate // math.gcd(part.rate, self.rate)  # Frames of the two rates coincide this often.
        begin = max(first * part.rate // self.rate - _RESAMPLER_RUN_UP, 0) // step * step
        end = min(last * part.rate // self.rate + _RESAMPLER_RUN_UP, part.frames)
        resampler = soxr.ResampleStream(part.rate, self.rate, part.channels)
        taken, given = begin, begin * self.rate // part.rate
        for block in part.blocks(begin, end, max(size * part.rate // self.rate, 1)):
            taken += len(block)
            raised = resampler.resample_chunk(np.ascontiguousarray(block), last=taken == end)
            if len(wanted := raised[max(first - given, 0) : max(last - given, 0)]):
                yield wanted
            given += len(raised)

    @cached_property
    def first_live_channel(self) -> int:
        """The first channel, counted from 1, whose samples are not all the same. 1 if there is none."""
        if self.channels == 1:
            return 1
        live, opening = np.zeros(self.channels, bool), None
        for block in self.growing_blocks():
            opening = block[0] if opening is None else opening
            live |= (block != opening).any(axis=0)
            if live[0]:
                break
        return int(live.argmax()) + 1

    def growing_blocks(self) -> Iterator[np.ndarray]:
        """The whole file, beginning with a small block, for questions that its start usually answers."""
        yield from self.blocks(0, 4096)
        yield from self.blocks(4096, self.frames, 2**16)


def open_recording(path: Path) -> Recording:
    """The recording, cached until the file changes, because finding its parts may read all of it."""
    if path.suffix.lower() in {".wac", ".w4v"}:
        raise InputError(
            f"{path} is in Wildlife Acoustics' proprietary {path.suffix.lower()} format. "
            "Convert it to WAV with their Kaleidoscope program."
        )
    with _reading(path):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()  # A folder that cannot be listed is reported with its cause.
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a file.")
        if not status.st_size:
            raise InputError(f"{path} is empty (0 bytes).")
        return _recording(path, status.st_size, file_stamp(path))


@lru_cache(maxsize=64)
def _recording(path: Path, length: int, stamp: str) -> Recording:
    with path.open("rb") as file:
        parts = _parts(path, file, length)
    for part in parts:
        if not MIN_SAMPLE_RATE <= part.rate <= MAX_SAMPLE_RATE or part.channels > MAX_CHANNELS:
            raise InputError(
                f"{path} claims {part.channels} channel(s) at {part.rate:,} Hz, so its header is "
                f"probably damaged. The limits are {MAX_CHANNELS} channels and "
                f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE:,} Hz."
            )
    return Recording(path, parts)


def _parts(path: Path, file: BinaryIO, length: int) -> list[Part]:
    head = read_at(file, start := after_tags(file, 0), 12)
    if head[4:8] == b"ftyp":
        return [mp4_part(path, file)]
    if is_packet(head) or (path.suffix.lower() in {".mp3", ".aac"} and head[:4] not in _OTHER_FORMATS):
        return [*mpeg_parts(path, file, length)]
    return [*sound_parts(path, file, start, length)]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error

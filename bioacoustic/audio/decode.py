"""Audio files to mono float32 samples: whole, in part, or as a stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import soxr

from bioacoustic.audio.parts import BLOCK_VALUES
from bioacoustic.audio.recording import Recording, open_recording
from bioacoustic.audio.silence import is_silent
from bioacoustic.errors import InputError, counted

Channel = int | Literal["first", "mean"]
"""A number from 1, the mean of all, or the first that holds any sound."""

MAX_CLIP_SAMPLES = 2**28
"""The most that is held in memory as one clip: 1 GB, or 93 minutes at 48 kHz."""
MAX_AMPLITUDE = 1e12
"""Far above any calibrated recording, and low enough for its power to fit a float32."""

_OFFSET_FRAMES = 4096
_USE_DETECT = "Use `bioacoustic detect` for long recordings, or give `start` and `end` in a table."


@dataclass(frozen=True)
class AudioInfo:
    sample_rate: int
    """The rate at which the sound was recorded. Every time is in real seconds."""
    channels: int
    frames: int
    """What the file holds, whatever its header says."""
    truncated: bool
    """The file was cut short, or its recorder stopped before finishing it."""
    channel: int | Literal["mean"] = 1
    """The channel that is read."""
    passed_over: bool = False
    """The first channel was asked for, but is silent, so a later one is read."""
    silent: bool = False
    """The channel that is read holds no sound at all."""
    time_expansion: float = 1.0
    """The time expansion: how many times slower than real time other programs play the file."""

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


def probe(path: str | Path, channel: Channel = "first") -> AudioInfo:
    """Describe a file. One with a header and no samples has 0 frames; `read` and `stream` refuse it."""
    sound = open_recording(Path(path))
    used = _choose_channel(sound, channel)
    mono = (block.mean(axis=1) if used == "mean" else block[:, used - 1] for block in sound.growing_blocks())
    return AudioInfo(
        sound.rate,
        sound.channels,
        sound.frames,
        sound.truncated,
        used,
        passed_over=channel == "first" and used != 1,
        silent=is_silent(mono),
        time_expansion=sound.time_expansion,
    )


def read(
    path: str | Path, start: float | None = None, end: float | None = None, channel: Channel = "first"
) -> tuple[np.ndarray, int]:
    """The samples from `start` to `end` seconds, and their rate. None or NaN means the file's edge."""
    sound = open_recording(Path(path))
    rate = sound.rate
    start = 0.0 if start is None or math.isnan(start) else start
    end = math.inf if end is None or math.isnan(end) else end
    if not 0 <= start < end:
        raise InputError(f"{path}: a clip cannot run from {start:g} s to {end:g} s.")
    first = round(min(start * rate, sound.frames))
    last = min(max(round(min(end * rate, sound.frames)), first + 1), sound.frames)
    if last - first > MAX_CLIP_SAMPLES:
        raise InputError(
            f"{path} is too long for one clip: the limit is {MAX_CLIP_SAMPLES / rate / 60:.0f} minutes "
            f"at its {rate:,} Hz. {_USE_DETECT}"
        )
    if first == last:
        raise _nothing_at(start, sound)
    blocks = list(_mono_blocks(sound, channel, first, last))
    return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)), rate


def resample(samples: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    """The same sound at another rate, at least one sample long."""
    if from_rate == to_rate:
        return samples
    if len(samples) * to_rate / from_rate > MAX_CLIP_SAMPLES:
        raise InputError(
            f"{len(samples) / from_rate:,.0f} s of audio is too long for one clip at {to_rate:,} Hz. "
            + _USE_DETECT
        )
    blocks = list(_resampled(iter([samples.astype(np.float32, copy=False)]), from_rate, to_rate))
    return np.concatenate(blocks)


def stream(
    path: str | Path,
    sample_rate: int,
    channel: Channel = "first",
    block_seconds: float = 30.0,
    watch: Callable[[np.ndarray], None] = lambda block: None,
) -> Iterator[np.ndarray]:
    """The whole file at `sample_rate`, in blocks of up to about `block_seconds`, in constant memory.

    `watch` is shown each block before it is resampled.
    """
    sound = open_recording(Path(path))
    if not sound.frames:
        raise _nothing_at(0, sound)
    size = max(int(min(block_seconds * sound.rate, BLOCK_VALUES * sound.rate / sample_rate)), _OFFSET_FRAMES)

    def blocks() -> Iterator[np.ndarray]:
        for block in _mono_blocks(sound, channel, 0, sound.frames, size):
            watch(block)
            yield block

    yield from blocks() if sound.rate == sample_rate else _resampled(blocks(), sound.rate, sample_rate)


def _resampled(blocks: Iterator[np.ndarray], from_rate: int, to_rate: int) -> Iterator[np.ndarray]:
    first = next(blocks)
    # The resampler takes what lies beyond the ends as zero, which would turn a DC offset into two clicks.
    offset = first[:_OFFSET_FRAMES].mean()
    resampler = soxr.ResampleStream(from_rate, to_rate, num_channels=1)
    count = 0
    for block in chain([first], blocks, [first[:0]]):
        resampled = resampler.resample_chunk(block - offset, last=not len(block))
        count += len(resampled)
        if len(resampled):
            yield resampled + offset
    if not count:
        yield np.array([offset])


def _choose_channel(sound: Recording, channel: Channel) -> int | Literal["mean"]:
    if channel == "first":
        return sound.first_live_channel
    if channel != "mean" and not 1 <= channel <= sound.channels:
        raise InputError(
            f"{sound.path} has {counted(sound.channels, 'channel')}, so no channel {channel}. "
            "Choose another with --channel or data.channel."
        )
    return channel


def _mono_blocks(
    sound: Recording, channel: Channel, first: int, last: int, size: int = BLOCK_VALUES
) -> Iterator[np.ndarray]:
    used = _choose_channel(sound, channel)
    for block in sound.blocks(first, last, size):
        if used != "mean":
            block = block[:, used - 1 : used]
        if not (block.min() >= -MAX_AMPLITUDE and block.max() <= MAX_AMPLITUDE):
            raise InputError(f"{sound.path} has NaN, infinite or impossibly large samples. Export it again.")
        yield np.ascontiguousarray(block[:, 0]) if block.shape[1] == 1 else block.mean(axis=1)


def _nothing_at(start: float, sound: Recording) -> InputError:
    if not sound.frames:
        return InputError(f"{sound.path} is empty: it has a header but no audio.")
    return InputError(
        f"{sound.path} {'is cut short and ' if sound.truncated else ''}ends at {sound.frames / sound.rate:g} s, "
        f"before a clip that starts at {start:g} s. Times are seconds from the start of the file."
    )

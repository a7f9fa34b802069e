"""Audio files to mono float32 samples: whole, in part, or as a stream."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
import soxr

from bioacoustic.audio.soundfiles import Sound, open_sound
from bioacoustic.errors import InputError, counted

Channel = int | Literal["first", "mean"]

MAX_CLIP_SAMPLES = 2**28
"""The most that is held in memory as one clip: 1 GB, or 93 minutes at 48 kHz."""
MAX_AMPLITUDE = 1e12
"""Far above any calibrated recording, and low enough for its power to fit a float32."""

_BLOCK_VALUES = 2**22
# MP3 and Ogg decoders give wrong samples just after a seek, so they start this much earlier.
_RUN_UP_FRAMES = 2**19
_OFFSET_FRAMES = 4096
_USE_DETECT = "Use `bioacoustic detect` for long recordings, or give `start` and `end` in a table."


@dataclass(frozen=True)
class AudioInfo:
    sample_rate: int
    channels: int
    frames: int
    """What the file holds, whatever its header says."""
    truncated: bool
    """The file was cut short, or its recorder stopped before finishing it."""

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


def probe(path: str | Path) -> AudioInfo:
    """Describe a file. One with a header and no samples has 0 frames; `read` and `stream` refuse it."""
    path = Path(path)
    with open_sound(path) as sound:
        frames, truncated = sound.frames, sound.header_is_wrong
        if sound.format == "MP3" or _is_cut_flac(sound, path):
            frames = sum(map(len, _blocks(sound, path, sound.frames)))
            # An MP3's stated length may be an estimate.
            truncated = frames < sound.frames * (0.98 if sound.format == "MP3" else 1)
        return AudioInfo(sound.samplerate, sound.channels, frames, truncated)


def read(
    path: str | Path, start: float | None = None, end: float | None = None, channel: Channel = "first"
) -> tuple[np.ndarray, int]:
    """The samples from `start` to `end` seconds, and their rate. None or NaN means the file's edge."""
    path = Path(path)
    with open_sound(path) as sound:
        rate = sound.samplerate
        start = 0.0 if start is None or math.isnan(start) else start
        end = math.inf if end is None or math.isnan(end) else end
        if not 0 <= start < end:
            raise InputError(f"{path}: a clip cannot run from {start:g} s to {end:g} s.")
        first = round(min(start * rate, sound.frames))
        last = min(max(round(min(end * rate, sound.frames)), first + 1), sound.frames)
        if last - first > MAX_CLIP_SAMPLES and probe(path).frames - first > MAX_CLIP_SAMPLES:
            raise InputError(
                f"{path} is too long for one clip: the limit is {MAX_CLIP_SAMPLES / rate / 60:.0f} minutes "
                f"at its {rate:,} Hz. {_USE_DETECT}"
            )
        blocks = []
        if first < last and _move_to(sound, path, first):
            blocks = [_mono(block, channel, path) for block in _blocks(sound, path, last - first)]
    if not blocks:
        raise _nothing_at(start, path)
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
    path: str | Path, sample_rate: int, channel: Channel = "first", block_seconds: float = 30.0
) -> Iterator[np.ndarray]:
    """The whole file at `sample_rate`, in blocks of up to about `block_seconds`, in constant memory."""
    path = Path(path)
    with open_sound(path) as sound:
        rate = sound.samplerate
        size = max(int(min(block_seconds * rate, _BLOCK_VALUES * rate / sample_rate)), _OFFSET_FRAMES)
        blocks = (_mono(block, channel, path) for block in _blocks(sound, path, sound.frames, size))
        if (first := next(blocks, None)) is None:
            raise _nothing_at(0, path)
        whole = chain([first], blocks)
        yield from whole if rate == sample_rate else _resampled(whole, rate, sample_rate)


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


def _blocks(sound: Sound, path: Path, frames: int, size: int = _BLOCK_VALUES) -> Iterator[np.ndarray]:
    """The next `frames` frames, or as many as a file that was cut short still has."""
    while frames > 0:
        wanted = min(frames, size, _BLOCK_VALUES // sound.channels)
        block, failed = sound.take(wanted)
        # Ogg skips damaged pages without an error, which would shift every later time.
        if (failed and not _is_cut_flac(sound, path)) or (len(block) < wanted and sound.format == "OGG"):
            raise _damaged(path)
        if len(block):
            yield block
        if failed or len(block) < wanted:
            return
        frames -= wanted


def _move_to(sound: Sound, path: Path, frame: int) -> bool:
    """Go to this frame, if the file has it."""
    run_up = _RUN_UP_FRAMES if sound.format in {"MP3", "OGG"} else 0
    landing = max(frame - run_up, 0) if sound.can_seek else 0
    try:
        if landing:
            sound.seek(landing)
    except soundfile.LibsndfileError as error:
        if frame >= probe(path).frames:
            return False
        raise _damaged(path) from error
    return sum(map(len, _blocks(sound, path, frame - landing))) == frame - landing


def _is_cut_flac(sound: Sound, path: Path) -> bool:
    if sound.format != "FLAC":
        return False
    with open_sound(path) as again:  # A failed seek leaves the decoder unusable.
        try:
            again.seek(again.frames - 1)
        except soundfile.LibsndfileError:
            return True
    return False


def _mono(block: np.ndarray, channel: Channel, path: Path) -> np.ndarray:
    if channel != "mean":
        number = 1 if channel == "first" else channel
        if not 1 <= number <= block.shape[1]:
            raise InputError(
                f"{path} has {counted(block.shape[1], 'channel')}, so no channel {number}. "
                "Choose another with --channel or data.channel."
            )
        block = block[:, number - 1 : number]
    if not (block.min() >= -MAX_AMPLITUDE and block.max() <= MAX_AMPLITUDE):
        raise InputError(f"{path} has NaN, infinite or impossibly large samples. Export it again.")
    return np.ascontiguousarray(block[:, 0]) if block.shape[1] == 1 else block.mean(axis=1)


def _nothing_at(start: float, path: Path) -> InputError:
    info = probe(path)
    if not info.frames:
        return InputError(f"{path} is empty: it has a header but no audio.")
    return InputError(
        f"{path} {'is cut short and ' if info.truncated else ''}ends at {info.seconds:g} s, "
        f"before a clip that starts at {start:g} s. Times are seconds from the start of the file."
    )


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged part of the way through. Copy or export it again.")

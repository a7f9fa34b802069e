"""One example: a call's box, and the sound around it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import Channel, probe, read
from bioacoustic.audio.silence import is_silent, trim_silence
from bioacoustic.errors import InputError
from bioacoustic.inference.search.boxes import Box, find_band, find_call, in_noise

MAX_EXAMPLES = 32
"""Of one class."""
MAX_SECONDS = 120


@dataclass(frozen=True)
class Example:
    """A call with a few seconds of sound around it."""

    samples: np.ndarray
    rate: int
    box: Box
    """In seconds from the first sample."""


def load_example(path: Path, box: Box, channel: Channel) -> Example:
    """NaN stands for a file's edge, or for a band that is to be found. A mono file serves for any channel."""
    if isinstance(channel, int) and probe(path).channels == 1:
        channel = 1
    info = probe(path, channel)
    box = box._replace(start=np.fmax(box.start, 0.0), end=np.fmin(box.end, info.seconds))
    where = f"The example in {path} from {box.start:g} s to {box.end:g} s"
    if not 0 < box.seconds <= MAX_SECONDS:
        raise InputError(
            f"{where} must last over 0 and at most {MAX_SECONDS} s. Cut out one call, or draw a box around one "
            "in Raven or Audacity and give that table."
        )
    samples, rate = read(path, box.start, box.end, channel)
    if is_silent([samples]):
        raise InputError(f"{where} is silent.")
    if box.low >= np.fmin(box.high, rate / 2):
        raise InputError(f"{where} has the band {box.low:g} to {box.high:g} Hz, which holds no sound.")
    # Selections that were made without a spectrogram span every frequency.
    drawn = box.high > 0 and not (np.fmax(box.low, 0) == 0 and box.high >= 0.499 * rate)
    box = box._replace(low=np.fmax(box.low, 0.0), high=np.fmin(box.high, rate / 2))
    faint = InputError(
        f"{where} has no sound that rises above its noise. Give the call's --band, or draw its box."
    )
    if box.seconds >= 0.999 * info.seconds:
        trimmed = trim_silence(samples)
        found = find_call(trimmed, rate, (box.low, box.high) if drawn else None)
        if not (found or drawn):
            raise faint
        return _surrounded(trimmed, rate, found or box._replace(start=0.0, end=len(trimmed) / rate))
    begin = max(box.start - _reach(box), 0.0)
    samples, box = read(path, begin, box.end + _reach(box), channel)[0], _later(box, -begin)
    if not drawn:
        if not (band := find_band(samples, rate, box.start, box.end)):
            raise faint
        box = Box(box.start, box.end, *band)
    return _surrounded(samples, rate, box)


def _surrounded(samples: np.ndarray, rate: int, box: Box) -> Example:
    """Adds noise around a call that fills much of its file. Otherwise it would be taken for the background."""
    if (sound := len(trim_silence(samples))) / rate >= max(3 * box.seconds, min(3, 100 * box.seconds)):
        return Example(samples, rate, box)
    if sound < len(samples):
        samples, box = samples[int(box.start * rate) : int(box.end * rate) + 1], _later(box, -box.start)
    pad = round(_reach(box) * rate) / rate
    return Example(in_noise(samples, rate, pad), rate, _later(box, pad))


def _reach(box: Box) -> float:
    return max(float(np.clip(100 * box.seconds, 1.5, 10)), 3 * box.seconds)


def _later(box: Box, seconds: float) -> Box:
    return box._replace(start=box.start + seconds, end=box.end + seconds)

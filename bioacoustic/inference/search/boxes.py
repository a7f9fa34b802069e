"""Finding the call in a clip, and giving a tight clip the surroundings that a call in a recording has."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

_FRAME = 256
_LOUD, _RANGE = 4.0, 3000
"""A sound has `_LOUD` times the noise's power, and is within a factor of `_RANGE` of the loudest cell."""
_CLEAR = 6.0
"""Noise alone rarely reaches this many times its mean power."""
_QUIET_SHARE = 0.2
_TAIL = 0.015
"""The share of the sound that may lie beyond each edge of its box."""


class Box(NamedTuple):
    start: float
    end: float
    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    @property
    def seconds(self) -> float:
        return self.end - self.start


def find_call(samples: np.ndarray, rate: int, band: tuple[float, float] | None = None) -> Box | None:
    """The box of the loudest sound, with those that follow it closely. None if nothing rises above the noise."""
    power, hop = _power(samples, rate)
    noise = _noise(power)
    if band:
        hertz = np.linspace(0, rate / 2, power.shape[1])
        power = power * ((hertz > band[0] - hertz[1]) & (hertz < band[1] + hertz[1]))
    if not (sound := _sound(power, noise)).any():
        return None
    level = sound.sum(axis=1)
    edges = np.flatnonzero(np.diff(level > 0.03 * level.max(), prepend=False, append=False)).reshape(-1, 2)
    loudest = int(np.add.reduceat(level, edges[:, 0]).argmax())
    # Notes are one call unless the pause between them is longer than the loudest.
    apart = edges[1:, 0] - edges[:-1, 1] > np.diff(edges[loudest])[0]
    calls = np.cumsum(np.append(False, apart))
    first, last = edges[calls == calls[loudest]].ravel()[[0, -1]]
    start, end = first + _extent(level[first:last])
    low, high = band or _band(sound[first:last], rate)
    return Box(max(start * hop / rate, 0.0), min(end * hop, len(samples)) / rate, low, high)


def find_band(samples: np.ndarray, rate: int, start: float, end: float) -> tuple[float, float] | None:
    """The band of what rises above the noise between these times."""
    power, hop = _power(samples, rate, end - start)
    sound = _sound(power[int(start * rate / hop) : int(end * rate / hop) + 1], _noise(power))
    return _band(sound, rate) if sound.any() else None


def in_noise(samples: np.ndarray, rate: int, seconds: float) -> np.ndarray:
    """The clip with this many seconds of noise like its own before and after it."""
    noise, pad = _noise(_power(samples, rate)[0]), round(seconds * rate)
    size = scipy.fft.next_fast_len(2 * pad, real=True)
    spectrum = scipy.fft.rfft(np.random.default_rng(0).standard_normal(size, np.float32))
    spectrum *= np.interp(np.linspace(0, 1, len(spectrum)), np.linspace(0, 1, len(noise)), np.sqrt(noise))
    around = scipy.fft.irfft(spectrum, size)
    return np.concatenate([around[:pad], samples - samples.mean(), around[pad : 2 * pad]])


def _power(samples: np.ndarray, rate: int, seconds: float = np.inf) -> tuple[np.ndarray, int]:
    """`[frames, bins]`, scaled so that white noise gives its variance, and the hop."""
    longest = min(len(samples), seconds * rate) / 3
    size = int(np.clip(longest, 8, _FRAME * np.clip(rate // 16_000, 1, 2))) // 4 * 4
    taper = np.hanning(size).astype(np.float32)
    frames = sliding_window_view(np.pad(samples - samples.mean(), size // 2), size)[:: size // 2]
    return np.square(abs(scipy.fft.rfft(frames * (taper / np.linalg.norm(taper))))), size // 2


def _noise(power: np.ndarray) -> np.ndarray:
    """The mean power of the noise in each bin, from the quietest frames."""
    frames = power[:: max(len(power) // 2000, 1)]
    quiet = np.quantile(frames, _QUIET_SHARE, axis=0) / -np.log(1 - _QUIET_SHARE)
    # A tight clip has few frames, and its call may fill some bins in all of them. Neighbouring bins set limits.
    reach = max(len(quiet) // 12, 1)
    around = np.median(sliding_window_view(np.pad(quiet, reach, mode="reflect"), 2 * reach + 1), axis=1)
    return np.maximum(np.clip(quiet, around, 3 * around), max(1e-7 * power.max(), 1e-30))


def _sound(power: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How much each cell belongs to the call. That grows with its power, and with its height above the noise."""
    smooth = sliding_window_view(np.pad(power, 1, mode="reflect"), (3, 3)).mean(axis=(2, 3))
    excess = np.maximum(smooth / noise - _LOUD, 0) * noise**0.25
    if (smooth / noise).max() < _CLEAR:
        return np.zeros_like(power)
    excess[:, :2] = 0  # Drift, not sound.
    return np.sqrt(np.maximum(excess - excess.max() / _RANGE, 0))


def _band(sound: np.ndarray, rate: int) -> tuple[float, float]:
    low, high = _extent(sound.sum(axis=0)) * rate / 2 / (sound.shape[1] - 1)
    return float(low), float(min(high, rate / 2))


def _extent(weights: np.ndarray) -> np.ndarray:
    """The edges of the places that hold all but the tails of the weight."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), [_TAIL, 1 - _TAIL]) + np.array([-0.5, 0.5])

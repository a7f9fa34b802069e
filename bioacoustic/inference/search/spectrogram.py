"""A spectrogram at one call's own scale, so that a bat's pulse and a whale's moan give images of the same size."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from bioacoustic.audio.decode import resample

COLUMNS, ROWS = 20, 24
"""What the call's box spans."""
MARGIN = 6
"""Rows below and above the box, for calls of another pitch."""
HEIGHT = ROWS + 2 * MARGIN
PATCH = 96
"""The columns around a candidate that describe it."""

_LEAST_OCTAVES, _WIDEST_RATIO = 0.8, 12
_FEWEST_CYCLES, _MOST_CYCLES = 16, 4000
_COMPRESSION = 0.15
_SAMPLES_AT_ONCE = 2**17


@dataclass(frozen=True)
class Scale:
    seconds: float
    centre: float
    """In hertz. Rows are evenly spaced in log frequency, so a change of pitch is a shift."""
    octaves: float

    @classmethod
    def of(cls, seconds: float, low: float, high: float) -> "Scale":
        """The scale for a box. A very long box holds several calls or a song, and only a part of it is matched."""
        low = max(low, high / _WIDEST_RATIO)
        centre = float(np.sqrt(low * high))
        seconds = float(np.clip(seconds, _FEWEST_CYCLES / centre, _MOST_CYCLES / centre))
        return cls(seconds, centre, max(float(np.log2(high / low)), _LEAST_OCTAVES))

    def hertz(self, rows: np.ndarray | float) -> np.ndarray:
        return self.centre * 2 ** ((np.asarray(rows) - (HEIGHT - 1) / 2) * self.octaves / ROWS)

    @property
    def reach(self) -> float:
        """The seconds on either side of a candidate that its patch covers."""
        return self.seconds * PATCH / COLUMNS / 2


@dataclass(frozen=True)
class Image:
    values: np.ndarray
    """`[columns, HEIGHT]`: 0 at or below each row's background, and compressed above it."""
    step: float
    """Seconds between columns."""
    origin: float
    """The time of the first column."""

    def patches(self, columns: np.ndarray) -> np.ndarray:
        """`[columns, PATCH, HEIGHT]`, centred on these columns."""
        padded = np.pad(self.values, ((PATCH // 2, PATCH // 2), (0, 0)))
        return padded[np.asarray(columns)[:, None] + np.arange(PATCH)]

    def column(self, time: float) -> int:
        return int(np.clip(round((time - self.origin) / self.step), 0, len(self.values) - 1))


def spectrogram(samples: np.ndarray, rate: int, scale: Scale) -> Image:
    needed = int(np.ceil(2.2 * scale.hertz(HEIGHT)))
    if (factor := rate // needed) > 1:
        samples, rate = resample(samples, rate, -(-rate // factor)), -(-rate // factor)
    taper, bands, hop, frames_per_column = _analysis(scale, rate)
    padded = np.pad(samples - samples.mean(), (len(taper) // 2, len(taper) // 2 + hop * frames_per_column))
    frames = sliding_window_view(padded, len(taper))[::hop]
    frames = frames[: max(len(samples) // (hop * frames_per_column), 1) * frames_per_column]
    power = np.empty((len(frames), HEIGHT), np.float32)
    for first in range(0, len(frames), count := max(_SAMPLES_AT_ONCE // len(taper), 1)):
        spectra = scipy.fft.rfft(frames[first : first + count] * taper, overwrite_x=True).view(np.float32)
        power[first : first + count] = np.square(spectra, out=spectra)[:, : len(bands)] @ bands
    power = np.einsum("cfr->cr", power.reshape(-1, frames_per_column, HEIGHT))
    values = np.maximum(power / _background(power), 1) ** np.float32(_COMPRESSION) - 1
    return Image(values, hop * frames_per_column / rate, hop * (frames_per_column - 1) / 2 / rate)


@lru_cache(maxsize=64)
def _analysis(scale: Scale, rate: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The window, the rows' weights for the squared real and imaginary parts, the hop, and the frames in a column."""
    bandwidth = scale.hertz(MARGIN + ROWS) - scale.hertz(MARGIN)
    # This window resolves a sweep from one corner of the box to the other equally well in time and frequency.
    size = scipy.fft.next_fast_len(max(int(2 * np.sqrt(scale.seconds / bandwidth) * rate), 8), real=True)
    column = scale.seconds / COLUMNS * rate
    frames_per_column = max(round(2 * column / size), 1)
    centres = scale.hertz(np.arange(-1, HEIGHT + 1))
    widths = np.maximum((centres[2:] - centres[:-2]) / 2, rate / size)
    bands = np.maximum(1 - abs(np.fft.rfftfreq(size, 1 / rate)[:, None] - centres[1:-1]) / widths, 0)
    bands = bands[: max(np.flatnonzero(bands.any(axis=1)), default=0) + 1].repeat(2, axis=0)
    hop = max(round(column / frames_per_column), 1)
    return np.hanning(size).astype(np.float32), bands.astype(np.float32), hop, frames_per_column


def _background(power: np.ndarray) -> np.ndarray:
    """Each row's median, without digital silence."""
    power = power[:: max(len(power) // 500, 1)]
    total = power.sum(axis=1)
    median = np.median(power[total >= 1e-6 * np.percentile(total, 90)], axis=0)
    return np.maximum(median, max(1e-7 * median.max(), 1e-10 * total.max(), 1e-30))

"""Cutting a clip into the windows that a model takes."""

import numpy as np

from bioacoustic.audio.decode import resample
from bioacoustic.audio.silence import trim_silence

Windows = list[np.ndarray]


def window_starts(length: int, window: int) -> np.ndarray:
    """The fewest evenly spaced windows that cover a clip. A short clip is one short window."""
    count = max(1, -(-length // window))
    return np.linspace(0, max(length - window, 0), count).round().astype(np.int64)


def cut_windows(samples: np.ndarray, window: int) -> Windows:
    return [samples[start : start + window] for start in window_starts(len(samples), window)]


def clip_windows(samples: np.ndarray, rate: int, model_rate: int, window: int) -> Windows:
    """A clip's sound as a model's windows. Digital silence at the ends, or filling a window, is left out."""
    windows = cut_windows(resample(trim_silence(samples), rate, model_rate), window)
    least = 1e-6 * max(map(np.ptp, windows)) if len(windows) > 2 else 0.0
    return [trim_silence(own) for own in windows if np.ptp(own) >= least]

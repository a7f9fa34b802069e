"""Cutting a clip into the windows that a model takes."""

import numpy as np

Windows = list[np.ndarray]


def window_starts(length: int, window: int) -> np.ndarray:
    """The fewest evenly spaced windows that cover a clip. A short clip is one short window."""
    count = max(1, -(-length // window))
    return np.linspace(0, max(length - window, 0), count).round().astype(np.int64)


def cut_windows(samples: np.ndarray, window: int) -> Windows:
    return [samples[start : start + window] for start in window_starts(len(samples), window)]

"""The calls that a call detector found, and how those of overlapping windows become one list."""

import numpy as np

from bioacoustic.tasks.call_frames import distinct

_FIELDS = ("start", "end", "label", "score", "freq_min", "freq_max", "peak_freq", "snr", "novelty", "window")
FOUND = np.dtype([(name, float) for name in _FIELDS])
"""`label` is the class's position. `novelty` is that of the call's window, and `window` its position."""


def placed(found: np.ndarray, start: float, end: float, before: float, after: float) -> np.ndarray:
    """A window's calls in the recording's time, without those that lie wholly in its margins.

    The margins, of `before` and `after` seconds, lack context, and the neighbouring windows cover them.
    """
    found = found.copy()
    found["start"] += start
    found["end"] = np.minimum(found["end"] + start, end)
    return found[(found["end"] > start + before) & (found["start"] < end - after)]


def without_repeats(found: np.ndarray) -> np.ndarray:
    """One recording's calls, each once. Calls of different classes are never the same."""
    classes = [found[found["label"] == label] for label in np.unique(found["label"])]
    return np.concatenate(
        [found[:0], *(own[distinct(own["start"], own["end"], own["score"])] for own in classes)]
    )

"""Thresholds chosen from held-out scores."""

from collections.abc import Callable

import numpy as np

from bioacoustic.data.clips import ClipSet

DEFAULT_THRESHOLD = 0.5

# Evenly spaced in log-odds, from 0.02 to 0.998.
_CANDIDATES = 1 / (1 + np.exp(-np.arange(-4, 6.01, 0.25)))
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


Merit = Callable[[int, np.ndarray], float]
"""How good it is for the class in this column to pass these rows."""


def best_thresholds(clips: ClipSet, scores: np.ndarray, merit: Merit) -> np.ndarray:
    thresholds = np.full(len(clips.classes), DEFAULT_THRESHOLD)
    for column in np.flatnonzero(clips.targets.any(axis=0)).tolist():
        thresholds[column] = best_threshold(lambda least, own=column: merit(own, scores[:, own] >= least))  # type: ignore[misc]
    return thresholds


def best_threshold(merit: Callable[[float], float]) -> float:
    merits = np.array([merit(candidate) for candidate in _CANDIDATES])
    return _middle_of_best(merits) if merits.any() else DEFAULT_THRESHOLD


def clip_f_scores(clips: ClipSet, beta: float) -> Merit:
    weights = clips.weights

    def f_score(column: int, passed: np.ndarray) -> float:
        target = clips.targets[:, column]
        total = passed @ weights + beta**2 * (target @ weights)
        return (1 + beta**2) * ((passed & target) @ weights) / max(total, 1e-9)

    return f_score


def _middle_of_best(merit: np.ndarray) -> float:
    """With few calls a score jumps about, so take the middle of a broad optimum and not a lucky spike."""
    smooth = np.convolve(np.pad(merit, len(_SMOOTHING) // 2, mode="edge"), _SMOOTHING, mode="valid")
    best = np.flatnonzero((merit > 0) & (smooth >= smooth[merit > 0].max() - 0.01))
    plateaus = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)
    widest = max(plateaus, key=len)
    return round(float(_CANDIDATES[widest[len(widest) // 2]]), 3)

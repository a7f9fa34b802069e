"""Thresholds chosen from held-out scores."""

import numpy as np

from bioacoustic.data.clips import ClipSet
from bioacoustic.metrics.events import ANY_OVERLAP, HALF_OVERLAP, Counts
from bioacoustic.tasks.window_events import WindowEvents

DEFAULT_THRESHOLD = 0.5

# Evenly spaced in log-odds, from 0.02 to 0.998.
_CANDIDATES = 1 / (1 + np.exp(-np.arange(-4, 6.01, 0.25)))
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


def choose_thresholds(clips: ClipSet, scores: np.ndarray, beta: float = 1.0) -> np.ndarray:
    """For each class, the threshold with the best F-`beta` of clips or, when detecting, the best F2 of calls.

    A detector leans towards recall: a false alarm can be checked and a miss cannot, and calls score lower
    on a new day than on the days that were annotated.
    """
    thresholds = np.full(len(clips.classes), DEFAULT_THRESHOLD)
    weights, windows = clips.weights, WindowEvents(clips) if clips.annotations else None
    for column in np.flatnonzero(clips.targets.any(axis=0)):
        score, target = scores[:, column], clips.targets[:, column]
        decided = score >= _CANDIDATES[:, None]
        if windows is None:
            total = np.maximum(decided @ weights + beta**2 * (target @ weights), 1e-9)
            merit = (1 + beta**2) * ((decided & target) @ weights) / total
        else:
            # Firing all the time makes one endless event, which touches a call.
            useful = (decided & ~target) @ weights <= ~target @ weights / 2
            merit = np.zeros(len(_CANDIDATES))
            merit[useful] = [_f2(windows, clips.classes[column], score, passed) for passed in decided[useful]]
        if merit.any():
            thresholds[column] = _middle_of_best(merit)
    return thresholds


def _f2(windows: WindowEvents, label: str, score: np.ndarray, passed: np.ndarray) -> float:
    """The mean of half and any overlap. Calls far shorter than a window are never half overlapped."""
    matcher, detections = windows.matcher, windows.detections(label, score, passed)
    calls = int((matcher.calls["label"] == label).sum())
    both = [Counts.of(matcher.match(detections, iou), calls) for iou in (HALF_OVERLAP, ANY_OVERLAP)]
    return float(np.mean([counts.f_score(beta=2) for counts in both]))


def _middle_of_best(merit: np.ndarray) -> float:
    """With few calls a score jumps about, so take the middle of a broad optimum and not a lucky spike."""
    smooth = np.convolve(np.pad(merit, len(_SMOOTHING) // 2, mode="edge"), _SMOOTHING, mode="valid")
    best = np.flatnonzero((merit > 0) & (smooth >= smooth[merit > 0].max() - 0.01))
    plateaus = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)
    widest = max(plateaus, key=len)
    return round(float(_CANDIDATES[widest[len(widest) // 2]]), 3)

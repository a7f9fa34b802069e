"""Thresholds chosen from held-out scores, and the events that they give."""

from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.data.clips import ClipSet
from bioacoustic.evaluation.events import LOWEST_SCORE, Referee, Tally, event_metrics
from bioacoustic.inference.detection.merge import merge_windows
from bioacoustic.settings import DataSettings

DEFAULT_THRESHOLD = 0.5

# Evenly spaced in log-odds, from 0.02 to 0.998.
_CANDIDATES = 1 / (1 + np.exp(-np.arange(-4, 6.01, 0.25)))
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


def choose_thresholds(
    clips: ClipSet, rows: np.ndarray, scores: np.ndarray, settings: DataSettings
) -> np.ndarray:
    """For each class, the threshold with the best F1 of rows or, when detecting, the best F2 of events.

    A detector leans towards recall: a false alarm can be checked and a miss cannot, and calls score lower
    on a new day than on the days that were annotated.
    """
    thresholds = np.full(len(clips.classes), DEFAULT_THRESHOLD)
    targets, weights = clips.targets[rows], clips.weights[rows]
    windows = None if clips.events is None else _HeldOutWindows(clips, rows, settings)
    for column in np.flatnonzero(targets.any(axis=0)):
        score, target = scores[:, column], targets[:, column]
        decided = score >= _CANDIDATES[:, None]
        if windows is None:
            merit = (
                2 * ((decided & target) @ weights) / np.maximum(decided @ weights + target @ weights, 1e-9)
            )
        else:
            referee = windows.referee(clips.classes[column])
            # Firing all the time makes one endless event, which is never a false alarm.
            useful = (decided & ~target) @ weights <= ~target @ weights / 2
            merit = np.zeros(len(_CANDIDATES))
            merit[useful] = [windows.tally(referee, score, passed).f2 for passed in decided[useful]]
        if merit.any():
            thresholds[column] = _middle_of_best(merit)
    return thresholds


def _middle_of_best(merit: np.ndarray) -> float:
    """With few calls a score jumps about, so take the middle of a broad optimum and not a lucky spike."""
    smooth = np.convolve(np.pad(merit, len(_SMOOTHING) // 2, mode="edge"), _SMOOTHING, mode="valid")
    best = np.flatnonzero((merit > 0) & (smooth >= smooth[merit > 0].max() - 0.01))
    plateaus = np.split(best, np.flatnonzero(np.diff(best) > 1) + 1)
    widest = max(plateaus, key=len)
    return round(float(_CANDIDATES[widest[len(widest) // 2]]), 3)


def event_scores(
    clips: ClipSet, rows: np.ndarray, scores: np.ndarray, thresholds: np.ndarray, settings: DataSettings
) -> dict[str, Any]:
    """Event metrics of held-out scores. Each row comes with the thresholds of the fold that scored it."""
    windows = _HeldOutWindows(clips, rows, settings)
    passed, ranked_too = scores >= thresholds, scores >= np.minimum(thresholds, LOWEST_SCORE)
    decided, ranked = {}, {}
    for column, name in enumerate(clips.classes):
        referee = windows.referee(name)
        decided[name] = windows.tally(referee, scores[:, column], passed[:, column])
        ranked[name] = windows.tally(referee, scores[:, column], ranked_too[:, column])
    return event_metrics(decided, ranked, windows.seconds)


class _HeldOutWindows:
    """Some rows of an annotated ClipSet, merged and judged as `detect` and `evaluate` would."""

    def __init__(self, clips: ClipSet, rows: np.ndarray, settings: DataSettings) -> None:
        assert clips.events is not None and settings.hop is not None
        table = clips.table.iloc[rows]
        self._hop, self._partly = settings.hop, settings.annotated == "partly"
        self._start, self._end = table["start"].to_numpy(float), table["end"].to_numpy(float)
        self._weights = np.maximum(clips.weights[rows], 1)
        self._recordings = {
            path: own[np.argsort(self._start[own])] for path, own in table.groupby("path").indices.items()
        }
        is_call = clips.events["label"].isin(clips.classes).to_numpy()
        self._events = clips.events[~is_call | self._covered(clips.events)]
        self.seconds = float(self._weights.sum() * self._hop)

    def _covered(self, events: pd.DataFrame) -> np.ndarray:
        """Whether each event's middle lies in one of the windows."""
        covered = np.zeros(len(events), bool)
        middles = ((events["start"] + events["end"]) / 2).to_numpy()
        for path, positions in events.groupby("path").indices.items():
            if (own := self._recordings.get(path)) is not None:
                begun = np.searchsorted(self._start[own], middles[positions], "right")
                covered[positions] = begun > np.searchsorted(self._end[own], middles[positions])
        return covered

    def referee(self, label: str) -> Referee:
        return Referee(self._events, label, self._partly)

    def tally(self, referee: Referee, score: np.ndarray, passed: np.ndarray) -> Tally:
        detections = {}
        for path, own in self._recordings.items():
            own = own[passed[own]]
            if events := merge_windows(self._start[own], self._end[own], score[own], self._hop):
                detections[path] = np.array(
                    [(e.start, e.end, e.score, self._weights[own[e.peak]]) for e in events]
                )
        return referee.tally(detections)

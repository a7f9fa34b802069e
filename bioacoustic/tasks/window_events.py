"""A detector's held-out windows, merged and scored as `detect` and `evaluate` would."""

import numpy as np
import pandas as pd

from bioacoustic.data.clips import ClipSet
from bioacoustic.metrics.events import (
    DETECTION_COLUMNS,
    LOWEST_SCORE,
    Matcher,
    event_metrics,
    unit_counts,
    with_event_headline,
)
from bioacoustic.metrics.types import Metrics
from bioacoustic.tasks.merge import merge_windows


class WindowEvents:
    def __init__(self, clips: ClipSet) -> None:
        assert clips.annotations
        table = clips.table
        self.matcher = Matcher(clips.calls(), clips.annotations)
        self._start, self._end = table["start"].to_numpy(float), table["end"].to_numpy(float)
        self._weights = np.maximum(clips.weights, 1)
        self._audible = ~table["silent"].to_numpy() if "silent" in table else np.ones(len(table), bool)
        # The folds of a single recording may differ in their hop.
        self._series = {
            key: own[np.argsort(self._start[own])]
            for key, own in table.groupby(["path", "hop"]).indices.items()
        }
        self.seconds = float((self._weights * self._audible) @ table["hop"])

    def detections(self, label: str, score: np.ndarray, passed: np.ndarray) -> pd.DataFrame:
        """The events of the windows that passed, each with the `row` of its best window."""
        events = []
        for (path, hop), own in self._series.items():
            own = own[passed[own] & self._audible[own]]
            for event in merge_windows(self._start[own], self._end[own], score[own], hop):
                row = own[event.peak]
                events.append((path, event.start, event.end, label, event.score, self._weights[row], row))
        return pd.DataFrame(events, columns=[*DETECTION_COLUMNS, "row"])


def with_event_scores(
    metrics: Metrics, clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray
) -> Metrics:
    """Window metrics, led by those of whole calls. Each row has the thresholds of the fold that scored it."""
    windows = WindowEvents(clips)
    detections, ranked = (
        pd.concat(map(windows.detections, clips.classes, scores.T, (scores >= least).T), ignore_index=True)
        for least in (thresholds, np.minimum(thresholds, LOWEST_SCORE))
    )
    events = event_metrics(windows.matcher, clips.classes, detections, ranked, windows.seconds)
    counts = unit_counts(clips.table, windows.matcher.calls, windows.matcher.match(detections))
    return with_event_headline(metrics, events, counts)

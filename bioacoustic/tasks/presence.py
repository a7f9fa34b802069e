"""The classes that are heard in each window of an annotated recording."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.readers.event_windows import choose_window_and_band, cut_event_windows
from bioacoustic.metrics.events import ANY_OVERLAP, HALF_OVERLAP, Counts
from bioacoustic.metrics.types import Metrics
from bioacoustic.tasks.clips import MultiLabel
from bioacoustic.tasks.thresholds import best_thresholds
from bioacoustic.tasks.window_events import WindowEvents, with_event_scores


class Presence(MultiLabel):
    item = "window"
    cut_windows = staticmethod(cut_event_windows)

    def choose_settings(self, given: DataSettings, training: ClipSet) -> DataSettings:
        assert training.annotations
        return choose_window_and_band(training.calls(), training.annotations, given)

    def cut(self, clips: ClipSet, settings: DataSettings) -> tuple[ClipSet, np.ndarray]:
        if (clips.table[["window", "hop"]] == [settings.window, settings.hop]).all(axis=None):
            return super().cut(clips, settings)
        assert clips.annotations
        table, targets = self.cut_windows(clips.annotations, clips.classes, settings)
        # Each new window comes from a row of the same recording, or stretch of one.
        parts = clips.table[["path", "group"]].drop_duplicates()
        places = pd.MultiIndex.from_frame(parts).get_indexer(
            pd.MultiIndex.from_frame(table[["path", "group"]])
        )
        kept = np.flatnonzero(places >= 0)
        windows, origin = (
            replace(clips, table=table, targets=targets).take(kept),
            parts.index.to_numpy()[places[kept]],
        )
        return replace(
            windows, table=windows.table.assign(unit=clips.table["unit"].to_numpy()[origin])
        ), origin

    def order(self, table: pd.DataFrame) -> np.ndarray:
        return np.lexsort((table["start"], table["path"]))  # Folds may differ in their windows.

    def choose_thresholds(self, clips: ClipSet, scores: np.ndarray) -> np.ndarray:
        """Those with the best F2 of calls.

        A detector leans towards recall: a false alarm can be checked and a miss cannot, and calls score lower
        on a new day than on the days that were annotated.
        """
        windows = WindowEvents(clips)
        matcher = windows.matcher
        calls = matcher.calls["label"].value_counts()

        def f2(column: int, passed: np.ndarray) -> float:
            label, background = clips.classes[column], ~clips.targets[:, column] * clips.weights
            if passed @ background > background.sum() / 2:  # One endless event would touch a call.
                return 0.0
            detections = windows.detections(label, scores[:, column], passed)
            # Any overlap counts too, since calls far shorter than a window are never half overlapped.
            matches = [matcher.match(detections, iou) for iou in (HALF_OVERLAP, ANY_OVERLAP)]
            return float(np.mean([Counts.of(own, calls.get(label, 0)).f_score(beta=2) for own in matches]))

        return best_thresholds(clips, scores, f2)

    def measure(self, clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray) -> Metrics:
        return with_event_scores(super().measure(clips, scores, thresholds), clips, scores, thresholds)

"""Each call in an annotated recording, with its start, end and band."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.readers.call_scale import choose_scale_and_band, class_lengths
from bioacoustic.data.readers.call_windows import cut_call_windows
from bioacoustic.data.splits import Folds
from bioacoustic.data.survey import Survey
from bioacoustic.metrics.boxes import TestedCalls, box_errors
from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.events import (
    LOWEST_SCORE,
    Counts,
    Matcher,
    event_metrics,
    f_score,
    unit_counts,
    with_event_headline,
)
from bioacoustic.metrics.types import Metrics
from bioacoustic.tasks.found import FOUND, without_repeats
from bioacoustic.tasks.presence import Presence
from bioacoustic.tasks.thresholds import DEFAULT_THRESHOLD, best_threshold

_WINDOW_SCORES = ("average_precision", "precision", "recall", "f1")
_LEAST_CALLS = 20
"""A class with fewer held-out calls keeps the default threshold: a best one would be mostly chance."""


class Calls(Presence):
    """Held-out windows carry the calls that were found in them, in the column `found`."""

    keeps_time = True
    cut_windows = staticmethod(cut_call_windows)

    def choose_settings(self, given: DataSettings, training: ClipSet) -> DataSettings:
        assert training.annotations
        return choose_scale_and_band(training.calls(), training.annotations, given)

    def choose_thresholds(self, clips: ClipSet, scores: np.ndarray) -> np.ndarray:
        """Those with the best F1 of calls."""
        if not len(clips):
            return np.full(len(clips.classes), DEFAULT_THRESHOLD)
        matcher = _matcher(clips)
        matched, calls = matcher.match(detections_of(clips)), matcher.calls["label"].value_counts()

        def choose(name: str) -> float:
            own = matched[matched["label"] == name]
            best = best_threshold(lambda least: Counts.of(own[own["score"] >= least], calls[name]).f_score())
            return max(best, LOWEST_SCORE)  # Lower scores were not kept.

        enough = calls.index[calls >= _LEAST_CALLS]
        return np.array([choose(name) if name in enough else DEFAULT_THRESHOLD for name in clips.classes])

    def measure(self, clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray) -> Metrics:
        """A window holds many calls, so the scores of windows are not among those shown."""
        metrics = measure(self.predictions(clips, scores, thresholds))
        for name in _WINDOW_SCORES:
            for part in (
                metrics,
                metrics["intervals"],
                metrics["mean"],
                metrics["sd"],
                *metrics["folds"].values(),
            ):
                part.pop(name)  # type: ignore[attr-defined]
        matcher, ranked = _matcher(clips), detections_of(clips, thresholds)
        detections = ranked[ranked["passed"]]
        seconds = float(clips.weights * ~clips.table["silent"] @ clips.table["seconds"])
        events = event_metrics(matcher, clips.classes, detections, ranked, seconds)
        events["errors"] = box_errors(matched := matcher.match(detections), matcher.calls)
        return with_event_headline(metrics, events, unit_counts(clips.table, matcher.calls, matched))

    def baselines(self, clips: ClipSet, survey: Survey, folds: Folds) -> dict[str, float]:
        """The F1 of boxes of each class's usual length, laid end to end through all the audio."""
        tested = clips.take(np.flatnonzero(folds.fold != ""))
        matcher, windows = _matcher(tested), tested.table
        counts = np.array([len(matcher.calls), 0.0, 0.0])
        lengths = class_lengths(matcher.calls).reindex(matcher.calls["label"].unique())
        for name, length in lengths.fillna(windows["call_seconds"].median()).items():
            first = np.ceil((windows["start"] + windows["before"]).to_numpy() / length).astype(int)
            each = np.maximum(
                np.ceil((windows["end"] - windows["after"]).to_numpy() / length).astype(int) - first, 0
            )
            places = np.arange(each.sum()) + np.repeat(first - (np.cumsum(each) - each), each)
            boxes = windows[["path", "weight"]].iloc[np.repeat(np.arange(len(windows)), each)]
            boxes = boxes.assign(label=name, start=places * length, end=(places + 1) * length, score=1.0)
            counts += Counts.of(matcher.match(boxes.drop_duplicates(["path", "start"])), 0)
        return {"majority": float(f_score(counts))} if counts[1] else {}


def with_found(clips: ClipSet, found: np.ndarray) -> ClipSet:
    """`found` are the calls of these windows, as `FOUND`, each with its `window`'s position."""
    found = found[np.argsort(found["window"], kind="stable")]
    each = np.split(found, np.searchsorted(found["window"], np.arange(1, len(clips))))
    return replace(clips, table=clips.table.assign(found=pd.Series(each, dtype=object)))


def detections_of(clips: ClipSet, thresholds: np.ndarray | float = 0.0) -> pd.DataFrame:
    """The windows' calls, each once, with its window's `row` and whether it `passed` that row's threshold."""
    found = np.concatenate([np.zeros(0, FOUND), *clips.table["found"]])
    found["window"] = np.repeat(np.arange(len(clips)), clips.table["found"].map(len))
    by_path = (
        pd.Series(found["window"])
        .groupby(clips.table["path"].to_numpy()[found["window"].astype(int)])
        .indices
    )
    table = pd.DataFrame(
        np.concatenate([found[:0], *(without_repeats(found[own]) for own in by_path.values())])
    )
    rows, labels = (table.pop(name).to_numpy(int) for name in ("window", "label"))
    return table.assign(
        **{name: clips.table[name].to_numpy()[rows] for name in ("file", "path", "weight")},
        label=np.array(clips.classes, object)[labels],
        row=rows,
        passed=table["score"] >= np.broadcast_to(thresholds, clips.targets.shape)[rows, labels],
    )


def tested_calls(clips: ClipSet, thresholds: np.ndarray) -> TestedCalls:
    matcher = _matcher(clips)
    return TestedCalls(
        matcher.calls, matcher.match(detections_of(clips, thresholds)).sort_values(["file", "start"])
    )


def _matcher(clips: ClipSet) -> Matcher:
    assert clips.annotations
    return Matcher(clips.calls(), clips.annotations, clips.table["call_seconds"].median())

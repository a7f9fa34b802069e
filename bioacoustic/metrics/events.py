"""Detections scored against annotated calls.

A detection finds a call if they have the same recording and class, and their overlap is at least half of the
time that the two cover (an IoU of 0.5). Higher scores are matched first, and each call only once.

Detections are a table with `path`, `start`, `end`, `label`, `score` and `weight`. The weight is how many false
alarms one stands for, where the background was sampled.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bioacoustic.data.clips import IGNORE, Annotations
from bioacoustic.data.spans import Spans
from bioacoustic.metrics.intervals import (
    blocks_of,
    bootstrap_draws,
    finite_or_none,
    mean_and_sd,
    percentile_interval,
    widened_to_wilson,
)
from bioacoustic.metrics.types import ClassEventMetrics, EventMetrics, Interval, Metrics, Rates

HALF_OVERLAP, ANY_OVERLAP = 0.5, 0.0
POINT_TOLERANCE = 0.25
"""A point label is found by a detection that comes within this many seconds of it."""
POINT_REACH = 1.0
"""A point has no length to overlap by half. Instead, the detection's middle must be this near, in seconds."""
LOWEST_SCORE = 0.05
"""Average precision ranks the events found at this threshold."""
DETECTION_COLUMNS = ["path", "start", "end", "label", "score", "weight"]


def f_score(counts: ArrayLike, beta: float = 1.0) -> np.ndarray:
    """F1, or with a `beta` of 2, the score in which recall counts twice as much as precision.

    The last axis holds the fields of `Counts`. The score is NaN where there is no call and no detection.
    """
    calls, found, false_alarms = np.moveaxis(np.asarray(counts, float), -1, 0)
    with np.errstate(invalid="ignore"):
        return (1 + beta**2) * found / (beta**2 * calls + found + false_alarms)


class Counts(NamedTuple):
    calls: int
    found: int
    false_alarms: float

    @classmethod
    def of(cls, matched: pd.DataFrame, calls: int) -> "Counts":
        found = matched["found"].to_numpy()
        return cls(calls, int(found.sum()), float(matched["weight"].to_numpy()[~found].sum()))

    def f_score(self, beta: float = 1.0) -> float:
        return float(f_score(self, beta)) if self.found else 0.0

    def rates(self) -> Rates:
        return Rates(
            precision=self.found / (self.found + self.false_alarms) if self.found else 0.0,
            recall=self.found / self.calls if self.found else 0.0,
            f1=self.f_score(),
            found=self.found,
            false_alarms=round(self.false_alarms),
        )


class Matcher:
    """Matches detections to `calls`, which are some or all of those in `annotations`.

    With a call detector's `call_seconds`, a point label must be met within about that, if that is nearer than usual.
    """

    def __init__(
        self, calls: pd.DataFrame, annotations: Annotations, call_seconds: float | None = None
    ) -> None:
        events, recordings = annotations.events, annotations.recordings
        self.calls = calls
        self._reach = min(POINT_REACH, call_seconds or np.inf)
        tolerance = min(POINT_TOLERANCE, self._reach / 2)
        self._calls = _spans(calls, ["path", "label"], tolerance)
        self._ignored = _spans(events[events["label"] == IGNORE], "path", tolerance)
        self._annotated = _spans(events[events["label"] != IGNORE], "path", tolerance)
        self._partly = set(recordings["path"][recordings["partly"]])
        self._times = calls[["start", "end"]].to_numpy(float)

    def match(self, detections: pd.DataFrame, min_iou: float = HALF_OVERLAP) -> pd.DataFrame:
        """The detections in annotated audio, with a column `found`. Where it is false, that is a false alarm.

        Where it is true, `call` is the position of the call in `calls`.
        """
        spans, scores = detections[["start", "end"]].to_numpy(float), detections["score"].to_numpy(float)
        call, judged = np.full(len(detections), -1), np.zeros(len(detections), bool)
        free = np.ones(len(self.calls), bool)
        for (path, label), rows in detections.groupby(["path", "label"]).indices.items():
            calls = self._calls.get((path, label), _NO_SPANS)
            touching = rows[calls.touch(*spans[rows].T)]
            for row in touching[np.argsort(-scores[touching], kind="stable")]:
                near = calls.touching(*spans[row])
                near = near[free[near]]
                if len(near) and (iou := self._iou(near, *spans[row])).max() >= min_iou - 1e-9:
                    call[row] = near[iou.argmax()]
                    free[call[row]] = False
            judged[rows] = (call[rows] >= 0) | self._is_annotated(path, *spans[rows].T)
        return detections.assign(found=call >= 0, call=call)[judged]

    def _iou(self, calls: np.ndarray, start: float, end: float) -> np.ndarray:
        """Intersection over union. For a point label it falls with the distance, to a half at the reach."""
        first, last = self._times[calls].T
        shared = np.minimum(last, end) - np.maximum(first, start)
        nearness = self._reach / (self._reach + np.abs(first - (start + end) / 2))
        return np.where(first == last, nearness, shared / (np.maximum(last, end) - np.minimum(first, start)))

    def _is_annotated(self, path: str, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        known, middle = ~self._ignored.get(path, _NO_SPANS).touch(start, end), (start + end) / 2
        if path in self._partly:
            known &= self._annotated.get(path, _NO_SPANS).touch(middle, middle)
        return known


_NO_SPANS = Spans(np.zeros(0), np.zeros(0))


def _spans(events: pd.DataFrame, keys: str | list[str], tolerance: float) -> dict[object, Spans]:
    start, end = events[["start", "end"]].to_numpy(float).T
    start, end = start - tolerance * (start == end), end + tolerance * (start == end)
    return {key: Spans(start[rows], end[rows], rows) for key, rows in events.groupby(keys).indices.items()}


def covered_seconds(spans: pd.DataFrame) -> float:
    """How much audio lies inside these spans. One with a `weight` counts that many times."""
    spans = spans.astype({"start": float, "end": float}).sort_values("start")
    reached = spans.groupby("path")["end"].cummax().groupby(spans["path"]).shift(fill_value=0)
    lengths = (spans["end"] - np.maximum(spans["start"], reached)).clip(lower=0)
    return float((lengths * spans.get("weight", 1)).sum())


def precision_and_recall(matched: pd.DataFrame, calls: int) -> tuple[np.ndarray, np.ndarray]:
    """At each score, from the highest down."""
    ranked = matched.sort_values("score", ascending=False, kind="stable")
    hits = np.cumsum(ranked["found"].to_numpy())
    detected = np.cumsum(np.where(ranked["found"], 1, ranked["weight"]))
    # Detections with equal scores make one step of the curve.
    steps = np.flatnonzero(np.diff(ranked["score"].to_numpy(float), append=-np.inf))
    return (hits / detected)[steps], hits[steps] / max(calls, 1)


def average_precision(matched: pd.DataFrame, calls: int) -> float:
    precision, recall = precision_and_recall(matched, calls)
    return float(np.diff(recall, prepend=0) @ precision)


def event_metrics(
    matcher: Matcher, classes: list[str], detections: pd.DataFrame, ranked: pd.DataFrame, seconds: float
) -> EventMetrics:
    """Metrics per class and pooled, of the detections at the thresholds and those `ranked` at `LOWEST_SCORE`."""
    half, touching = matcher.match(detections), matcher.match(detections, ANY_OVERLAP)
    ranked, calls = matcher.match(ranked), matcher.calls["label"].value_counts()
    precisions = {
        name: average_precision(ranked[ranked["label"] == name], calls[name])
        for name in classes
        if name in calls
    }

    def pooled(names: list[str]) -> ClassEventMetrics:
        total = sum(int(calls.get(name, 0)) for name in names)
        own, loose = (table[table["label"].isin(names)] for table in (half, touching))
        counts, known = Counts.of(own, total), [precisions[name] for name in names if name in precisions]
        return {
            **counts.rates(),
            "average_precision": float(np.mean(known)) if known else None,
            "false_alarms_per_hour": counts.false_alarms * 3600 / seconds if seconds else 0.0,
            "calls": total,
            "missed": total - counts.found,
            "any_overlap": Counts.of(loose, total).rates(),
            "time_flagged": min(covered_seconds(loose) / seconds, 1.0) if seconds else 0.0,
        }

    return {
        **pooled(classes),
        "min_iou": HALF_OVERLAP,
        "hours": seconds / 3600,
        "per_class": {name: pooled([name]) for name in classes},
    }


def unit_counts(pieces: pd.DataFrame, calls: pd.DataFrame, matched: pd.DataFrame) -> pd.DataFrame:
    """For each piece of audio, its `unit`, its `fold` and the fields of `Counts`. Calls name their `row`."""
    found, rows = matched["found"].to_numpy(), matched["row"].to_numpy(int)
    return pieces.filter(["unit", "fold"]).assign(
        calls=np.bincount(calls["row"], minlength=len(pieces)),
        found=np.bincount(rows, found, len(pieces)),
        false_alarms=np.bincount(rows, matched["weight"].to_numpy(float) * ~found, len(pieces)),
    )


def with_event_headline(metrics: Metrics, events: EventMetrics, counts: pd.DataFrame) -> Metrics:
    """Window metrics, with the F1 of calls added as their headline.

    `counts` has a row for each piece of audio: the fields of `Counts`, its `unit` and, with folds, its `fold`.
    """
    columns = list(Counts._fields)
    by_unit = counts.groupby("unit")[columns].sum().to_numpy(float)
    interval = rate_intervals(by_unit)["f1"]
    by_fold = {}
    if metrics["folds"]:
        totals = counts.groupby("fold")[columns].sum()
        by_fold = dict(zip(totals.index, map(finite_or_none, f_score(totals)), strict=True))
    mean, sd = mean_and_sd(by_fold.values())
    return {
        **metrics,
        "headline": "event_f1",
        "event_f1": events["f1"],
        "events": events,
        "events_by_unit": by_unit.tolist(),
        "intervals": {**metrics["intervals"], "event_f1": interval},
        "mean": {**metrics["mean"], "event_f1": mean},
        "sd": {**metrics["sd"], "event_f1": sd},
        "folds": {name: {"event_f1": by_fold[name], **scores} for name, scores in metrics["folds"].items()},
    }


def rate_intervals(by_unit: np.ndarray) -> dict[str, Interval]:
    """95% intervals of `precision`, `recall` and `f1`, by resampling units. None is narrower than Wilson's."""
    blocks = by_block(by_unit)
    drawn = bootstrap_draws(len(blocks)) @ blocks
    calls, found, false_alarms = drawn.T
    with np.errstate(invalid="ignore"):
        rates = found / (found + false_alarms), found / calls, f_score(drawn)
    calls, found, false_alarms = by_unit.sum(axis=0)

    def widened(interval: Interval, trials: float) -> Interval:
        return widened_to_wilson(interval, found / trials, round(trials)) if trials else interval

    precision, recall, f1 = map(percentile_interval, rates)
    # F1 follows from the share of found calls among all calls and false alarms, which is a proportion.
    share = widened(f1 and [edge / (2 - edge) for edge in f1], calls + false_alarms)
    return {
        "precision": widened(precision, found + false_alarms),
        "recall": widened(recall, calls),
        "f1": share and [2 * edge / (1 + edge) for edge in share],
    }


def by_block(by_unit: np.ndarray) -> np.ndarray:
    """Counts `[units, 3]`, summed within each of the blocks that `blocks_of` makes."""
    return pd.DataFrame(by_unit).groupby(blocks_of(np.arange(len(by_unit)))).sum().to_numpy()

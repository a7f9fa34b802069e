"""Detections scored against annotations.

A detection finds a call if they have the same recording and class and overlap in time. Detections choose
in order of score, and each takes the free call whose middle is nearest its own, so a call is found once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic import console
from bioacoustic.data.clips import IGNORE

POINT_TOLERANCE = 0.25
"""A point label is found by a detection that comes within this many seconds of it."""
LOWEST_SCORE = 0.05
"""Average precision ranks the events found at this threshold."""


@dataclass(frozen=True)
class Tally:
    """The judged detections of one class."""

    calls: int
    scores: np.ndarray
    found: np.ndarray
    """Whether each detection found a call. The others are false alarms."""
    weights: np.ndarray
    """How many false alarms each stands for, where background was sampled."""

    @property
    def hits(self) -> int:
        return int(self.found.sum())

    @property
    def false_alarms(self) -> float:
        return float(self.weights[~self.found].sum())

    @property
    def f2(self) -> float:
        """Like F1, with recall counting twice as much as precision."""
        return 5 * self.hits / (4 * self.calls + self.hits + self.false_alarms) if self.hits else 0.0

    @property
    def average_precision(self) -> float:
        order = np.argsort(-self.scores, kind="stable")
        hits = np.cumsum(self.found[order])
        claimed = np.cumsum(np.where(self.found, 1, self.weights)[order])
        # Detections with equal scores come in together.
        steps = np.flatnonzero(np.diff(self.scores[order], append=-np.inf))
        return float(np.diff(hits[steps], prepend=0) @ (hits / claimed)[steps] / max(self.calls, 1))


class Referee:
    """Judges detections of one class. `events` has `path`, `start`, `end` and `label`."""

    def __init__(self, events: pd.DataFrame, label: str, partly: bool) -> None:
        self._partly = partly
        self._calls = _spans(events[events["label"] == label])
        self._ignored = _spans(events[events["label"] == IGNORE])
        self._heard = _spans(events[events["label"] != IGNORE])

    def tally(self, detections: Mapping[str, np.ndarray]) -> Tally:
        """`detections` has, for each recording's path, rows of start, end, score and weight."""
        judged = []
        for path, rows in detections.items():
            calls = self._calls.get(path, _NO_SPANS)
            free = np.ones(len(calls), bool)
            for start, end, score, weight in rows[np.argsort(-rows[:, 2], kind="stable")].tolist():
                touched = np.flatnonzero(free & _overlap(calls, start, end))
                if len(touched):
                    free[touched[np.abs(calls[touched].sum(axis=1) - start - end).argmin()]] = False
                if len(touched) or self._is_known(path, start, end):
                    judged.append((score, len(touched), weight))
        scores, found, weights = np.reshape(judged, (-1, 3)).T
        return Tally(sum(map(len, self._calls.values())), scores, found > 0, weights)

    def _is_known(self, path: str, start: float, end: float) -> bool:
        """Whether the annotations say what is in this stretch."""
        middle = (start + end) / 2
        if self._partly and not _overlap(self._heard.get(path, _NO_SPANS), middle, middle).any():
            return False
        return not _overlap(self._ignored.get(path, _NO_SPANS), start, end).any()


_NO_SPANS = np.empty((0, 2))


def _spans(events: pd.DataFrame) -> dict[str, np.ndarray]:
    spans = events[["start", "end"]].to_numpy(float)
    spans = spans + np.outer(spans[:, 0] == spans[:, 1], [-POINT_TOLERANCE, POINT_TOLERANCE])
    return {path: spans[rows] for path, rows in events.groupby("path").indices.items()}


def _overlap(spans: np.ndarray, start: float, end: float) -> np.ndarray:
    return (spans[:, 0] < end) & (spans[:, 1] > start)


def annotated_seconds(events: pd.DataFrame) -> float:
    """How much audio lies inside calls and marked background."""
    total = 0.0
    for _, own in events[events["label"] != IGNORE].sort_values("start").groupby("path"):
        reached = own["end"].cummax().shift(fill_value=0)
        total += (own["end"] - np.maximum(own["start"], reached)).clip(lower=0).sum()
    return float(total)


def _rates(calls: int, hits: int, false_alarms: float) -> dict[str, float]:
    return {
        "precision": hits / (hits + false_alarms) if hits else 0.0,
        "recall": hits / calls if hits else 0.0,
        "f1": 2 * hits / (calls + hits + false_alarms) if hits else 0.0,
    }


def event_metrics(
    decided: Mapping[str, Tally], ranked: Mapping[str, Tally], seconds: float
) -> dict[str, Any]:
    """Metrics per class and pooled, from tallies at the threshold and at `LOWEST_SCORE`."""

    def pooled(names: list[str]) -> dict[str, Any]:
        calls = sum(decided[name].calls for name in names)
        hits = sum(decided[name].hits for name in names)
        false_alarms = sum(decided[name].false_alarms for name in names)
        precisions = [ranked[name].average_precision for name in names if ranked[name].calls]
        return _rates(calls, hits, false_alarms) | {
            "average_precision": float(np.mean(precisions)) if precisions else None,
            "false_alarms_per_hour": false_alarms * 3600 / seconds if seconds else 0.0,
            "calls": calls,
            "found": hits,
            "missed": calls - hits,
            "false_alarms": round(false_alarms),
        }

    return pooled(list(decided)) | {
        "hours": seconds / 3600,
        "per_class": {name: pooled([name]) for name in decided},
    }


def show_event_metrics(metrics: Mapping[str, Any]) -> None:
    counts = {"calls": "calls", "found": "found", "missed": "missed", "false_alarms": "false alarms"}
    rates = {
        "precision": "precision",
        "recall": "recall",
        "f1": "F1",
        "average_precision": "average precision",
    }
    lines = list(metrics["per_class"].items())
    console.show_table(
        ["class", *counts.values(), "per hour", *rates.values()],
        [
            [
                name,
                *(line[key] for key in counts),
                f"{line['false_alarms_per_hour']:.1f}",
                *("-" if line[key] is None else f"{line[key]:.2f}" for key in rates),
            ]
            for name, line in (lines if len(lines) == 1 else [*lines, ("all", metrics)])
        ],
    )

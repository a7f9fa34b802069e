"""Each class's detections, with their verdicts and their hours of effort."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bioacoustic.data.results.effort import NOT_SURVEYED, Effort
from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.verdicts import drawn_calls, read_verdicts, unused_notes, verdicts_of
from bioacoustic.errors import listing
from bioacoustic.reporting.summary.rules import MODEL, Rule
from bioacoustic.reviewing.estimates import PrecisionEstimate

_SAID = ["", "yes", "no", "unsure"]
_UNHEARD, _YES, _NO, _UNSURE = range(len(_SAID))


@dataclass(frozen=True)
class Calls:
    """One class's detections that reach its threshold, and the confirmed calls that do not."""

    rule: Rule
    estimate: PrecisionEstimate | None
    recording: np.ndarray
    hour: np.ndarray
    """The row of `Effort.hours`, or `NO_TIME` or `NOT_SURVEYED`."""
    repeated: np.ndarray
    score: np.ndarray
    """NaN for a call that only a listener found."""
    verdict: np.ndarray

    @property
    def confirmed(self) -> np.ndarray:
        return self.verdict == _YES

    @property
    def rejected(self) -> np.ndarray:
        return self.verdict == _NO

    @property
    def unheard(self) -> np.ndarray:
        return self.verdict == _UNHEARD

    @property
    def accepted(self) -> np.ndarray:
        return self.confirmed if self.rule.only_confirmed else ~self.rejected

    @property
    def in_effort(self) -> np.ndarray:
        """Counts are of the very sound that effort is of."""
        return (self.hour != NOT_SURVEYED) & ~self.repeated

    def count(self, groups: np.ndarray, size: int, which: np.ndarray | None = None) -> np.ndarray:
        """The calls in each group, given each detection's group or -1."""
        which = self.accepted if which is None else which
        return np.bincount(groups[which & self.in_effort & (groups >= 0)], minlength=size)

    def corrected(self, groups: np.ndarray, size: int) -> np.ndarray:
        """The estimated true calls in each group, and the ends of the 95% interval. NaN with no estimate."""
        if self.estimate is None:
            return np.full((size, 3), np.nan)
        by_listener = np.isnan(self.score)
        found = ~by_listener & self.in_effort & (groups >= 0)
        threshold = max(self.rule.threshold, self.estimate.scores[0])
        estimated = self.estimate.true_calls_by(groups[found], self.score[found], threshold, size)
        estimated = estimated + self.count(groups, size, by_listener)[:, None]
        # What was heard is certain, whatever the sample says.
        fewest, most = (
            self.count(groups, size, which)[:, None] for which in (self.confirmed, ~self.rejected)
        )
        return estimated.clip(fewest, most)


def read_calls(
    results: Results, effort: Effort, rules: Mapping[str, Rule], estimates: Mapping[str, PrecisionEstimate]
) -> tuple[dict[str, Calls], list[str]]:
    """The calls of each class that has a rule, and notes about the calls and verdicts that are not among them."""
    notes: list[str] = []
    verdicts = read_verdicts(results, notes=notes)
    notes += unused_notes(verdicts)
    verdicts = verdicts[verdicts["recording"] >= 0]
    thresholds = pd.Series(
        {label: rule.threshold for label, rule in rules.items() if rule.source != MODEL}, dtype=float
    )

    def needed(candidates: pd.DataFrame) -> pd.Series:
        # A verdict on a weak candidate must stay with it, and not pass to a detection beside it.
        reached = candidates["score"] >= candidates["label"].map(thresholds).astype(float)
        return reached | candidates["recording"].isin(verdicts["recording"])

    detections = results.detections(needed, brief=True)
    said = verdicts_of(detections, verdicts).cat.set_categories(_SAID).cat.codes.to_numpy()
    added = drawn_calls(verdicts, detections)
    labels = pd.Index(list(rules), object)
    if unsearched := sorted(
        {*detections["label"].cat.categories, *added["label"]} - set(results.about["thresholds"])
    ):
        notes.append(f"Not searched for, so these have no tables: {listing(unsearched, 5)}.")
    reported = np.append(detections.pop("reported"), np.zeros(len(added), bool))

    def column(name: str) -> np.ndarray:
        own = detections.pop(name).to_numpy()
        return np.append(own, added[name].to_numpy(own.dtype)) if len(added) else own

    del detections["end"]
    recording = column("recording")
    hour, repeated = effort.place(recording, column("start"))
    named = detections.pop("label").cat
    label = labels.get_indexer(named.categories).astype(np.int32)[named.codes]
    label = np.append(label, labels.get_indexer(added["label"]).astype(np.int32))
    score = np.append(detections.pop("score").to_numpy(), np.full(len(added), np.nan))
    said = np.append(said, np.full(len(added), _YES, said.dtype))

    order = np.argsort(label, kind="stable")
    edges = np.cumsum(np.bincount(label + 1, minlength=len(labels) + 1))
    calls = {}
    for place, (name, rule) in enumerate(rules.items()):
        rows = order[edges[place] : edges[place + 1]]
        # `detections.csv` has rounded scores, and all of its rows reach the model's threshold.
        reached = reported[rows] if rule.source == MODEL else score[rows] >= rule.threshold
        kept = reached | (said[rows] == _YES)
        scores, rows = np.where(reached, score[rows], np.nan)[kept], rows[kept]
        calls[name] = Calls(
            rule, estimates.get(name), recording[rows], hour[rows], repeated[rows], scores, said[rows]
        )
    return calls, notes

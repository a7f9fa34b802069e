"""What a random sample of verdicts says about all of a class's detections."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.large_csv import return_memory
from bioacoustic.data.results.verdict_matching import matched_verdicts, said
from bioacoustic.data.results.verdicts import read_verdicts
from bioacoustic.errors import counted
from bioacoustic.reviewing.sample import band_of, lots, sample_order, score_bands
from bioacoustic.reviewing.stratified import stratified_total

FEWEST_VERDICTS = 20
_FEWEST_ABOVE = 5
_FEWEST_KEPT = 10
_THRESHOLDS = 50

Estimate = tuple[float, float, float]
"""A value, and the ends of its 95% interval."""


@dataclass(frozen=True)
class PrecisionEstimate:
    """One class's precision. `unsure` counts as no call, so this is the share that a listener would confirm."""

    label: str
    scores: np.ndarray
    """Of all the stored detections, lowest first."""
    sample_scores: np.ndarray
    sample_verdicts: np.ndarray
    threshold: float | None = None
    """The one that the results were written with."""

    def precision(self, threshold: float) -> Estimate:
        """The share of calls among the stored detections that score at least this. NaN if there are none."""
        count = self.detections(threshold)
        value, low, high = (end / count if count else np.nan for end in self.calls_above(threshold))
        return value, low, high

    def detections(self, threshold: float) -> int:
        return len(self.scores) - int(np.searchsorted(self.scores, self._stored(threshold)))

    def calls_above(self, threshold: float) -> Estimate:
        """The number of calls among the stored detections that score at least this."""
        _, sizes, heard, confirmed = self._strata(threshold)
        value, low, high = map(float, stratified_total(sizes, sizes, heard, confirmed))
        return value, low, high

    def true_calls(self, scores: ArrayLike, threshold: float | None = None) -> Estimate:
        """The number of calls among some of the detections, such as one site's. See `true_calls_by`."""
        scores = np.asarray(scores)
        value, low, high = self.true_calls_by(np.zeros(len(scores), int), scores, threshold, 1)[0].tolist()
        return value, low, high

    def true_calls_by(
        self, groups: np.ndarray, scores: ArrayLike, threshold: float | None = None, count: int | None = None
    ) -> np.ndarray:
        """The value, low and high for each of `count` groups of detections, which are numbered from 0.

        `threshold` is the one that the detections were chosen by. Default: their lowest score. This takes the
        precision at a given score to be the same in every group.
        """
        scores = self._stored(scores)
        count = int(groups.max(initial=-1)) + 1 if count is None else count
        if not len(scores):
            return np.zeros((count, 3))
        edges, sizes, heard, confirmed = self._strata(scores.min() if threshold is None else threshold)
        cells = np.asarray(groups, np.int64) * len(edges) + band_of(scores, edges)
        counts = np.bincount(cells, minlength=count * len(edges)).reshape(count, len(edges))
        distinct, places = np.unique(counts, axis=0, return_inverse=True)
        totals = stratified_total(distinct, np.maximum(sizes, distinct), heard, confirmed)
        return np.column_stack(totals)[places.ravel()]

    def threshold_for(self, precision: float, assured: bool = False) -> float | None:
        """The lowest threshold whose estimate reaches this precision, or with `assured` whose whole interval does."""
        curve = self.curve[self.curve["detections"] >= min(_FEWEST_KEPT, len(self.scores))]
        reached = curve[curve["low" if assured else "precision"] >= precision]
        return float(reached["threshold"].iloc[0]) if len(reached) else None

    @cached_property
    def curve(self) -> pd.DataFrame:
        """`detections`, `heard`, `precision`, `low` and `high` at each `threshold` that has a few verdicts above it."""
        low, high = float(self.scores[0]), float(self.scores[-1])
        digits = 2 - int(np.floor(np.log10(max(high - low, 1e-4))))
        steps = np.floor(np.linspace(low, high, _THRESHOLDS + 1) * 10**digits + 1e-3) / 10**digits
        own = [] if self.threshold is None or not low <= self.threshold <= high else [self.threshold]
        table = pd.DataFrame({"threshold": np.unique([*steps, *own])})
        table["detections"] = [self.detections(step) for step in table["threshold"]]
        table["heard"] = [(self.sample_scores >= self._stored(step)).sum() for step in table["threshold"]]
        table = table[
            (table["heard"] >= np.minimum(table["detections"], _FEWEST_ABOVE)) & (table["heard"] > 0)
        ]
        strata = np.zeros((3, len(table), len(self._edges)))
        for row, step in enumerate(table["threshold"]):
            edges, *counts = self._strata(step)
            strata[:, row, : len(edges)] = counts
        shares = np.array(stratified_total(strata[0], *strata)) / table["detections"].to_numpy()
        return table.assign(precision=shares[0], low=shares[1], high=shares[2]).reset_index(drop=True)

    def methods(self, threshold: float | None = None) -> str:
        """A paragraph for a paper. The default threshold is that of the results."""
        threshold = self.usual_threshold if threshold is None else threshold
        yes, no, unsure = (int((self.sample_verdicts == name).sum()) for name in ("yes", "no", "unsure"))
        scored = counted(len(self.scores), "detection")
        scored += f" with scores from {self.scores[0]:.3g} to {self.scores[-1]:.3g}"
        outcome = f"Of these, {yes:,} were confirmed and {no:,} rejected" + (
            f"; {unsure:,} were uncertain and counted as false." if unsure else "."
        )
        text = (
            f"To estimate precision for {self.label}, {scored} were divided into "
            f"{counted(len(self._edges), 'band')} of score, and a stratified random sample of "
            f"{len(self.sample_scores):,} was drawn and reviewed. {outcome} Each band was weighted by its number of "
            "detections. Intervals are 95% score intervals for a stratified sample, "
            "with a finite-population correction."
        )
        if len(self.sample_scores) == len(self.scores):
            text = f"For {self.label}, all {scored} were reviewed. {outcome}"
        if not (count := self.detections(threshold)):
            return text
        (value, low, high), calls = self.precision(threshold), self.calls_above(threshold)
        return (
            f"{text} At a threshold of {threshold:.4g}, precision was {value:.2f} ({low:.2f}–{high:.2f}), so an "
            f"estimated {calls[0]:,.0f} ({calls[1]:,.0f}–{calls[2]:,.0f}) of {counted(count, 'detection')} were "
            "true calls. Calls that were not detected are not counted."
        )

    @property
    def usual_threshold(self) -> float:
        """That of the results, or else their lowest score."""
        return float(self.scores[0]) if self.threshold is None else self.threshold

    @cached_property
    def _edges(self) -> np.ndarray:
        return score_bands(self.scores, self.threshold)

    def _stored(self, scores: ArrayLike) -> np.ndarray:
        """In the precision of the stored scores, so that a score of 0.7 reaches a threshold of 0.7."""
        return np.asarray(scores, self.scores.dtype)

    def _strata(self, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The lowest score, size, verdicts and confirmed calls of each band from this threshold up."""
        lowest = self._stored(threshold)
        above = self.sample_scores >= lowest
        edges = np.append(lowest, self._edges[self._edges > lowest])
        if not above.any():  # Too high for the sample: the best detection that was heard stands in.
            above = np.arange(len(above)) == self.sample_scores.argmax()
        # A band with no verdict joins the one below it, or the lowest joins the one above.
        edges = np.append(lowest, edges[np.unique(band_of(self.sample_scores[above], edges))[1:]])
        sizes = np.diff(np.searchsorted(self.scores, edges), append=len(self.scores))
        bands = band_of(self.sample_scores[above], edges)
        heard, confirmed = np.bincount(bands), np.bincount(bands, self.sample_verdicts[above] == "yes")
        if self.sample_scores.max() < lowest:
            sizes = sizes + (sizes == 1)  # That one verdict must not pass for a full count.
        return edges, sizes, heard, confirmed


def precision_estimates(results: Results) -> dict[str, PrecisionEstimate]:
    """An estimate for each class whose random sample, under the present scores, has enough verdicts."""
    verdicts = read_verdicts(results)
    if verdicts.empty:
        return {}
    sampled = verdicts["label"][verdicts["chosen"] == "random"].unique()
    # A class with no sample has an estimate only if all was heard. More candidates than verdicts rule that out.
    detections = results.detections(
        lambda part: part["label"].isin(sampled) | _first_few(part["label"], verdicts), brief=True
    )
    detections = detections[detections["label"].isin(verdicts["label"])]
    recordings = results.recordings()
    return_memory()
    estimates = {}
    for label, given in verdicts.groupby("label"):
        own = detections[detections["label"] == label]
        if len(own) and (len(given) >= len(own) or (given["chosen"] == "random").any()):
            threshold, scores = results.about["thresholds"].get(label), own["score"].to_numpy()
            order = sample_order(scores, lots(own, recordings), threshold)
            estimates[label] = estimate_of(
                label, scores, order, given, matched_verdicts(own, given), threshold
            )
    return {label: estimate for label, estimate in estimates.items() if estimate}


def _first_few(labels: pd.Series, verdicts: pd.DataFrame) -> pd.Series:
    """Marks the first rows of each class: one more than it has verdicts."""
    most = labels.map(verdicts["label"].value_counts()).astype(float)
    return labels.groupby(labels, observed=True).cumcount() <= most


def estimate_of(
    label: str,
    scores: np.ndarray,
    order: np.ndarray,
    verdicts: pd.DataFrame,
    matched: np.ndarray,
    threshold: float | None,
) -> PrecisionEstimate | None:
    """None unless the sample was begun on purpose, or every detection has a verdict."""
    words = said(verdicts, matched)
    sample = order[: sample_size(order, words)]
    if len(sample) < len(order) and not (verdicts["chosen"].iloc[matched[sample]] == "random").any():
        return None
    return estimate_from(label, scores, order, words, threshold)


def sample_size(order: np.ndarray, words: np.ndarray | pd.Categorical) -> int:
    """The sample ends at the first detection in the order that has no verdict.

    A verdict that was given in another way counts once the order reaches it, and no sooner. So hearing the best
    first neither biases the sample nor has to be repeated.
    """
    unheard = np.asarray(words == "")[order]
    return int(unheard.argmax()) if unheard.any() else len(order)


def estimate_from(
    label: str,
    scores: np.ndarray,
    order: np.ndarray,
    words: np.ndarray | pd.Categorical,
    threshold: float | None,
) -> PrecisionEstimate | None:
    """`words` are each detection's verdict or "". None if too few of the sample have been heard."""
    sample = order[: sample_size(order, words)]
    if not len(scores) or len(sample) < min(FEWEST_VERDICTS, len(scores)):
        return None
    return PrecisionEstimate(label, np.sort(scores), scores[sample], np.asarray(words[sample]), threshold)

"""Scores computed from counts per unit, so that they are cheap to recompute with the units reweighted.

Every function takes `draws`, `[draws, blocks]`: how many times each block of units counts. A row of ones
gives the plain score, random counts give a bootstrap, and leaving one block out gives a jackknife.
"""

import numpy as np

from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.types import ScoreName

MAX_RECALL_STEPS = 100


def class_scores(
    predictions: Predictions, blocks: np.ndarray, draws: np.ndarray
) -> dict[ScoreName, np.ndarray]:
    """Each score as `[draws, classes]`, NaN for a class with no clip; accuracy is `[draws, 1]`."""

    def count(chosen: np.ndarray) -> np.ndarray:
        rows, columns = np.nonzero(chosen)
        return _tally(draws, blocks[rows], columns, predictions.weights[rows], len(predictions.classes))

    hits = count(predictions.targets & predictions.decided)
    labelled, answered = count(predictions.targets), count(predictions.decided)
    scores: dict[ScoreName, np.ndarray] = {
        "precision": np.where(labelled > 0, np.nan_to_num(_ratio(hits, answered)), np.nan),
        "recall": _ratio(hits, labelled),
        "f1": np.where(labelled > 0, _ratio(2 * hits, labelled + answered), np.nan),
    }
    if predictions.multilabel:
        columns = [
            _average_precision(targets, values, predictions.weights, blocks, draws)
            for targets, values in zip(predictions.targets.T.copy(), predictions.scores.T.copy(), strict=True)
        ]
        return {"average_precision": np.stack(columns, axis=1), **scores}
    accuracy = _ratio(hits.sum(axis=1, keepdims=True), labelled.sum(axis=1, keepdims=True))
    return {"accuracy": accuracy, "balanced_accuracy": scores["recall"], **scores}


def macro(scores: np.ndarray) -> np.ndarray:
    """The mean of each draw over the classes that have clips in it."""
    return _ratio(np.nansum(scores, axis=1), np.isfinite(scores).sum(axis=1))


def _average_precision(
    targets: np.ndarray, scores: np.ndarray, weights: np.ndarray, blocks: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    thresholds = np.unique(scores[targets])
    if not len(thresholds):
        return np.full(len(draws), np.nan)
    rows = np.flatnonzero(scores >= thresholds[0])
    targets, weights, blocks = targets[rows], weights[rows], blocks[rows]
    steps = len(thresholds) - np.searchsorted(thresholds, scores[rows], side="right")

    def area(draws: np.ndarray, blocks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        width = steps.max() + 1
        hits = _tally(draws, blocks, steps, weights * targets, width)
        answered = _tally(draws, blocks, steps, weights, width)
        precision = _ratio(hits.cumsum(axis=1), answered.cumsum(axis=1))
        return _ratio(np.nansum(precision * hits, axis=1), hits.sum(axis=1))

    if len(draws) == 1 or len(thresholds) <= MAX_RECALL_STEPS:
        return area(draws, blocks, steps)
    # For speed, resample a curve with fewer steps, then shift it to agree with the full curve's score.
    coarse = steps * MAX_RECALL_STEPS // len(thresholds)
    once, one_block = np.ones((1, 1)), np.zeros(len(rows), int)
    offset = area(once, one_block, steps) - area(once, one_block, coarse)
    return np.clip(area(draws, blocks, coarse) + offset, 0, 1)


def _tally(
    draws: np.ndarray, blocks: np.ndarray, columns: np.ndarray, weights: np.ndarray, width: int
) -> np.ndarray:
    """The weight that falls in each column, `[draws, width]`."""
    totals = np.bincount(blocks * width + columns, weights, minlength=draws.shape[1] * width)
    return draws @ totals.reshape(-1, width)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)

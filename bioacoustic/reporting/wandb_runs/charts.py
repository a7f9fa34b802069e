"""The rows of the tables and charts that W&B shows. Their size is bounded, whatever the data's."""

import numpy as np
import pandas as pd
from scipy import sparse

from bioacoustic.metrics.predictions import Predictions

MAX_PREDICTION_ROWS = 10_000
"""W&B shows no more of a table."""
MAX_PREDICTION_SCORES = 250_000
MAX_CHART_CLASSES = 50
RECALL_STEPS = 100
NO_CLASS = "(none)"
OTHER_CLASSES = "(other classes)"


def prediction_rows(predictions: Predictions) -> pd.DataFrame:
    """Clips with every class's score. Of many clips, or with many classes, a sample."""
    count = min(MAX_PREDICTION_ROWS, max(1, MAX_PREDICTION_SCORES // len(predictions.classes)))
    sample = predictions.select(np.sort(np.random.default_rng(0).permutation(len(predictions))[:count]))
    clips = sample.to_frame()[["file", "start", "end", "label", "predicted", "fold"]]
    clips = clips.assign(score=sample.scores.max(axis=1))
    if (predictions.weights != 1).any():
        clips = clips.assign(weight=sample.weights)
    columns = [f"score_{name}" for name in sample.classes]
    return pd.concat([clips, pd.DataFrame(sample.scores.astype(float).round(6), columns=columns)], axis=1)


def charted_classes(predictions: Predictions) -> np.ndarray:
    """The columns of all classes, or of those with the most mistakes if there are too many."""
    rows, columns = np.nonzero(predictions.targets != predictions.decided)
    mistakes = np.bincount(columns, predictions.weights[rows], len(predictions.classes))
    return np.sort(np.argsort(-mistakes, kind="stable")[:MAX_CHART_CLASSES])


def confusion_rows(predictions: Predictions, shown: np.ndarray) -> pd.DataFrame:
    """The weight of each label and answer. The classes that are not `shown` are pooled."""
    names = [*(predictions.classes[column] for column in shown), OTHER_CLASSES, NO_CLASS]
    places = np.full(len(predictions.classes) + 1, len(shown))
    places[shown], places[-1] = np.arange(len(shown)), len(shown) + 1
    cells, counts = _confusion(predictions).tocoo(), np.zeros((len(names), len(names)))
    np.add.at(counts, (places[cells.row], places[cells.col]), cells.data)
    kept = np.unique(places if predictions.multilabel else places[:-1])
    rows = [(names[label], names[answer], counts[label, answer]) for label in kept for answer in kept]
    return pd.DataFrame(rows, columns=["Actual", "Predicted", "nPredictions"]).round(2)


def _confusion(predictions: Predictions) -> sparse.csr_array:
    """A row is a label and a column an answer. The last of each stands for no class.

    A clip may have several labels and answers. Each missed label is shared among its wrong answers.
    """
    targets, decided, weights = predictions.targets, predictions.decided, predictions.weights
    missed, wrong = targets & ~decided, decided & ~targets
    any_missed, any_wrong, unlabelled = missed.any(axis=1), wrong.any(axis=1), ~targets.any(axis=1)
    labels = sparse.csr_array(np.column_stack([missed, ~any_missed & (any_wrong | unlabelled)]))
    answers = sparse.csr_array(np.column_stack([wrong, ~any_wrong & (any_missed | unlabelled)]))
    shares = weights / np.where(any_missed & any_wrong, wrong.sum(axis=1), 1)
    hits = sparse.csr_array(targets & decided).T @ weights.astype(float)
    return labels.T @ sparse.diags_array(shares) @ answers + sparse.diags_array(np.append(hits, 0))


def precision_recall_rows(predictions: Predictions, shown: np.ndarray) -> pd.DataFrame:
    """For each class that has clips, the best precision at each step of recall or above it."""
    from sklearn.metrics import precision_recall_curve

    steps, scored = np.arange(RECALL_STEPS + 1) / RECALL_STEPS, predictions.weights > 0
    rows = []
    for column in shown:
        if not (targets := predictions.targets[scored, column]).any():
            continue
        precision, recall, _ = precision_recall_curve(
            targets, predictions.scores[scored, column], sample_weight=predictions.weights[scored]
        )
        # Recall falls along the curve. Its last point, with a precision of 1, belongs to no threshold.
        best = np.maximum.accumulate(precision[:-1])[::-1][np.searchsorted(recall[:-1][::-1], steps)]
        rows += [(predictions.classes[column], *point) for point in zip(steps, best.round(4), strict=True)]
    return pd.DataFrame(rows, columns=["class", "recall", "precision"])

"""The clips that a model got wrong: its most confident mistakes, and labels that may be wrong."""

from collections import defaultdict

import numpy as np
import pandas as pd

from bioacoustic.data.clips import joined_labels
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.types import Mistake

MISTAKES_SHOWN = 12
MISTAKES_SEARCHED = 2000
SUSPECTS_LISTED = 50
SUSPECT_MARGIN = 0.8


def worst_mistakes(predictions: Predictions) -> np.ndarray:
    """The rows of the most confident mistakes. Each pair of label and answer gets two places per round."""
    margins = _margins(predictions)
    rows = _without_overlaps(predictions, _mistakes(predictions, margins))
    kinds = pd.DataFrame(_label_and_answer(predictions, rows))
    rounds = kinds.groupby(["label", "predicted"]).cumcount().to_numpy() // 2
    return rows[np.sort(np.argsort(rounds, kind="stable")[:MISTAKES_SHOWN])]


def suspects(predictions: Predictions) -> list[Mistake]:
    """Clips whose label may be wrong: confident mistakes in classes with a recall of at least a half."""
    margins = _margins(predictions)
    labelled = predictions.targets[predictions.weights > 0]
    found = labelled & predictions.decided[predictions.weights > 0]
    low_recall = 2 * found.sum(axis=0) < labelled.sum(axis=0)
    rows = _mistakes(predictions, margins)
    rows = rows[(margins[rows] >= SUSPECT_MARGIN) & ~predictions.targets[rows][:, low_recall].any(axis=1)]
    return describe_rows(predictions, _without_overlaps(predictions, rows)[:SUSPECTS_LISTED])


def describe_rows(predictions: Predictions, rows: np.ndarray) -> list[Mistake]:
    """These rows, which must be mistakes, as JSON values."""
    wrong = predictions.decided[rows] & ~predictions.targets[rows]
    missed = predictions.targets[rows] & ~predictions.decided[rows]
    disputed = np.where(wrong.any(axis=1, keepdims=True), wrong, missed)
    table = predictions.table.iloc[rows][["file", "start", "end"]].assign(
        **_label_and_answer(predictions, rows), score=(predictions.scores[rows] * disputed).max(axis=1)
    )
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _label_and_answer(predictions: Predictions, rows: np.ndarray) -> dict[str, list[str]]:
    return {
        "label": joined_labels(predictions.classes, predictions.targets[rows]),
        "predicted": joined_labels(predictions.classes, predictions.decided[rows]),
    }


def _margins(predictions: Predictions) -> np.ndarray:
    """How far each row's scores are from its labels, up to 1."""
    scores, targets, decided = predictions.scores, predictions.targets, predictions.decided
    if predictions.multilabel:
        return (np.abs(targets - scores) * (targets != decided)).max(axis=1)
    return (scores * decided).sum(axis=1) - (scores * targets).sum(axis=1)


def _mistakes(predictions: Predictions, margins: np.ndarray) -> np.ndarray:
    wrong = (predictions.targets != predictions.decided).any(axis=1) & (predictions.weights > 0)
    rows = np.flatnonzero(wrong)
    return rows[np.argsort(-margins[rows], kind="stable")]


def _without_overlaps(predictions: Predictions, rows: np.ndarray) -> np.ndarray:
    """Leave out each row that overlaps an earlier one in its file, so that a call is listed once."""
    rows = rows[:MISTAKES_SEARCHED]
    clips = predictions.table.iloc[rows][["file", "start", "end"]].round(4)
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    kept = []
    for row, (file, start, end) in zip(rows, clips.itertuples(index=False), strict=True):
        if not any(start < last and first < end for first, last in spans[file]):
            spans[file].append((start, end))
            kept.append(row)
    return np.array(kept, int)

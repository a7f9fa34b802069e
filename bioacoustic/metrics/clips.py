"""The scores of a set of predictions, with their uncertainty."""

import numpy as np

from bioacoustic.errors import InputError
from bioacoustic.metrics.intervals import (
    blocks_of,
    bootstrap_draws,
    finite_or_none,
    mean_and_sd,
    percentile_interval,
    widened_to_wilson,
)
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.types import CalibrationBin, ClassScores, FoldScores, Metrics, ScoreName, Scores
from bioacoustic.metrics.unit_scores import class_scores, macro

SCORE_NAMES: dict[ScoreName, str] = {
    "event_f1": "F1 of calls",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
CALIBRATION_BINS = 10


def measure(predictions: Predictions) -> Metrics:
    """Every score as plain JSON values, with None for what the data cannot tell. See docs/evaluation.md."""
    scored = predictions.scored()
    if not len(scored):
        raise InputError("There is no labelled clip to score.")
    by_class = _observed_scores(scored)
    resampled = _bootstrap(scored)
    folds = _fold_scores(scored)
    over_folds = {name: mean_and_sd(fold[name] for fold in folds.values()) for name in by_class}
    calibration = _calibration(scored)
    intervals = {name: percentile_interval(macro(values)) for name, values in resampled.items()}
    if not scored.multilabel:
        intervals["accuracy"] = widened_to_wilson(
            intervals["accuracy"], by_class["accuracy"][0, 0], len(scored)
        )
    per_class = _per_class(scored, by_class, resampled["recall"])
    if len(tested := [row for row in per_class if row["clips"]]) == 1:
        # With one tested class, the average recall is that class's recall.
        intervals["recall"] = tested[0]["recall_interval"]
        if not scored.multilabel:
            intervals["balanced_accuracy"] = tested[0]["recall_interval"]
    return {
        "headline": headline(scored),
        **_averaged(by_class),
        "intervals": intervals,
        "mean": {name: mean for name, (mean, _) in over_folds.items()},
        "sd": {name: sd for name, (_, sd) in over_folds.items()},
        "folds": folds,
        "multilabel": scored.multilabel,
        "tested": len(scored),
        "units": len(np.unique(scored.units)),
        "calibration_error": sum(b["share"] * abs(b["confidence"] - b["correct"]) for b in calibration),
        "calibration": calibration,
        "per_class": per_class,
        "confusion": None if scored.multilabel else _confusion(scored),
    }


def headline(predictions: Predictions) -> ScoreName:
    return "average_precision" if predictions.multilabel else "accuracy"


def pooled_scores(metrics: Metrics) -> dict[str, float]:
    """The scores that the data can tell, by name."""
    return {name: value for name in score_names(metrics) if (value := metrics[name]) is not None}


def score_names(metrics: Metrics) -> list[ScoreName]:
    """The scores that these metrics hold, the headline first."""
    return [name for name in SCORE_NAMES if name in metrics]


def _observed_scores(predictions: Predictions) -> dict[ScoreName, np.ndarray]:
    return class_scores(predictions, np.zeros(len(predictions), int), np.ones((1, 1)))


def _averaged(by_class: dict[ScoreName, np.ndarray]) -> Scores:
    scores: Scores = {}
    for name, values in by_class.items():
        scores[name] = finite_or_none(macro(values)[0])
    return scores


def _fold_scores(predictions: Predictions) -> dict[str, FoldScores]:
    if "fold" not in predictions.table:
        return {}
    rows_by_fold = predictions.table.groupby("fold").indices
    return {
        str(fold): {**_averaged(_observed_scores(predictions.select(rows))), "clips": len(rows)}
        for fold, rows in sorted(rows_by_fold.items(), key=lambda item: (len(str(item[0])), item[0]))
    }


def _bootstrap(predictions: Predictions) -> dict[ScoreName, np.ndarray]:
    blocks = blocks_of(predictions.units)
    return class_scores(predictions, blocks, bootstrap_draws(blocks.max() + 1))


def _per_class(
    predictions: Predictions, by_class: dict[ScoreName, np.ndarray], resampled_recall: np.ndarray
) -> list[ClassScores]:
    rows = []
    for column, label in enumerate(predictions.classes):
        members = predictions.units[predictions.targets[:, column]]
        units = len(np.unique(members))
        interval = percentile_interval(resampled_recall[:, column]) if units > 1 else None
        row: ClassScores = {
            "class": label,
            "clips": len(members),
            "units": units,
            "precision": finite_or_none(by_class["precision"][0, column]),
            "recall": finite_or_none(by_class["recall"][0, column]),
            "f1": finite_or_none(by_class["f1"][0, column]),
            "recall_interval": widened_to_wilson(interval, by_class["recall"][0, column], len(members)),
        }
        if predictions.multilabel:
            row["average_precision"] = finite_or_none(by_class["average_precision"][0, column])
        rows.append(row)
    return rows


def _confusion(predictions: Predictions) -> list[list[int]]:
    """Clip counts; a row is a label and a column an answer."""
    counts = np.zeros((len(predictions.classes),) * 2, int)
    np.add.at(counts, (predictions.targets.argmax(axis=1), predictions.decided.argmax(axis=1)), 1)
    return counts.tolist()


def _calibration(predictions: Predictions) -> list[CalibrationBin]:
    """How often scores of each size are right: the answer's score, or every score when multilabel."""
    judged = np.ones_like(predictions.decided) if predictions.multilabel else predictions.decided
    confidence, correct = predictions.scores[judged], predictions.targets[judged]
    weights = np.repeat(predictions.weights, judged.sum(axis=1))
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    totals, confidences, hits = (np.bincount(bins, weights * values) for values in (1, confidence, correct))
    return [
        {
            "confidence": float(confidences[index] / totals[index]),
            "correct": float(hits[index] / totals[index]),
            "share": float(totals[index] / totals.sum()),
        }
        for index in np.flatnonzero(totals)
    ]

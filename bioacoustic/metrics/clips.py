"""The scores of a set of predictions, with their uncertainty."""

from typing import Any

import numpy as np

from bioacoustic.errors import InputError
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.unit_scores import blocks_of, class_scores, macro

SCORE_NAMES = {
    "event_f1": "F1 of calls",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
BOOTSTRAP_DRAWS = 1000
CALIBRATION_BINS = 10


def measure(predictions: Predictions) -> dict[str, Any]:
    """Every score as plain JSON values, with None for what the data cannot tell. See docs/evaluation.md."""
    scored = predictions.scored()
    if not len(scored):
        raise InputError("There is no labelled clip to score.")
    by_class = _plain_scores(scored)
    resampled = _bootstrap(scored)
    folds = _fold_scores(scored)
    over_folds = {
        name: [fold[name] for fold in folds.values() if fold[name] is not None] for name in by_class
    }
    calibration = _calibration(scored)
    intervals = {name: percentile_interval(macro(values)) for name, values in resampled.items()}
    if not scored.multilabel:
        intervals["accuracy"] = _at_least_binomial(
            intervals["accuracy"], by_class["accuracy"][0, 0], len(scored)
        )
    per_class = _per_class(scored, by_class, resampled["recall"])
    if len(tested := [row for row in per_class if row["clips"]]) == 1:  # Its recall is also the average.
        for name in intervals.keys() & {"recall", "balanced_accuracy"}:
            intervals[name] = tested[0]["recall_interval"]
    return {
        "headline": headline(scored),
        **_averaged(by_class),
        "intervals": intervals,
        "mean": {name: float(np.mean(values)) if values else None for name, values in over_folds.items()},
        "sd": {
            name: float(np.std(values, ddof=1)) if len(values) > 1 else None
            for name, values in over_folds.items()
        },
        "folds": folds,
        "multilabel": scored.multilabel,
        "tested": len(scored),
        "units": len(np.unique(scored.units)),
        "calibration_error": sum(b["share"] * abs(b["confidence"] - b["correct"]) for b in calibration),
        "calibration": calibration,
        "per_class": per_class,
        "confusion": None if scored.multilabel else _confusion(scored),
    }


def headline(predictions: Predictions) -> str:
    return "average_precision" if predictions.multilabel else "accuracy"


def score_names(metrics: dict[str, Any]) -> list[str]:
    """The scores that these metrics hold, the headline first."""
    return [name for name in SCORE_NAMES if name in metrics]


def _plain_scores(predictions: Predictions) -> dict[str, np.ndarray]:
    return class_scores(predictions, np.zeros(len(predictions), int), np.ones((1, 1)))


def _averaged(by_class: dict[str, np.ndarray]) -> dict[str, float | None]:
    return {name: _number(macro(values)[0]) for name, values in by_class.items()}


def _fold_scores(predictions: Predictions) -> dict[str, dict[str, Any]]:
    if "fold" not in predictions.table:
        return {}
    rows_by_fold = predictions.table.groupby("fold").indices
    return {
        str(fold): {**_averaged(_plain_scores(predictions.select(rows))), "clips": len(rows)}
        for fold, rows in sorted(rows_by_fold.items(), key=lambda item: (len(str(item[0])), item[0]))
    }


def _bootstrap(predictions: Predictions) -> dict[str, np.ndarray]:
    blocks = blocks_of(predictions.units)
    return class_scores(predictions, blocks, bootstrap_draws(blocks.max() + 1))


def bootstrap_draws(count: int) -> np.ndarray:
    """How often each of `count` blocks is drawn, `[draws, count]`. One block says nothing of how they vary."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size=BOOTSTRAP_DRAWS)
    return draws.astype(float) if count > 1 else np.empty((0, 1))


def percentile_interval(resampled: np.ndarray) -> list[float] | None:
    values = resampled[np.isfinite(resampled)]
    return np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None


def _at_least_binomial(interval: list[float] | None, share: float, clips: int) -> list[float] | None:
    """Widen to Wilson's interval. Resampling sees no doubt where a few units happen to agree, as at 100%."""
    if interval is None:
        return None
    spread = 1.959964**2 / clips
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = np.clip((share + spread / 2 + np.array([-half, half])) / (1 + spread), 0, 1).tolist()
    return [min(interval[0], low), max(interval[1], high)]


def _per_class(
    predictions: Predictions, by_class: dict[str, np.ndarray], resampled_recall: np.ndarray
) -> list[dict[str, Any]]:
    names = [name for name in by_class if name not in ("accuracy", "balanced_accuracy")]
    rows = []
    for column, label in enumerate(predictions.classes):
        members = predictions.units[predictions.targets[:, column]]
        units = len(np.unique(members))
        interval = percentile_interval(resampled_recall[:, column]) if units > 1 else None
        rows.append(
            {
                "class": label,
                "clips": len(members),
                "units": units,
                **{name: _number(by_class[name][0, column]) for name in names},
                "recall_interval": _at_least_binomial(interval, by_class["recall"][0, column], len(members)),
            }
        )
    return rows


def _confusion(predictions: Predictions) -> list[list[int]]:
    """Clip counts; a row is a label and a column an answer."""
    counts = np.zeros((len(predictions.classes),) * 2, int)
    np.add.at(counts, (predictions.targets.argmax(axis=1), predictions.decided.argmax(axis=1)), 1)
    return counts.tolist()


def _calibration(predictions: Predictions) -> list[dict[str, float]]:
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


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None

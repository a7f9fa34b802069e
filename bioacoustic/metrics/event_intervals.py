"""A detector's headline, the F1 of its calls, with its uncertainty."""

from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.metrics.clips import bootstrap_draws, percentile_interval
from bioacoustic.metrics.events import EventMetrics
from bioacoustic.metrics.unit_scores import blocks_of

EVENT_F1 = "event_f1"
_COUNTS = ["calls", "found", "false_alarms"]


def with_event_headline(
    metrics: dict[str, Any], events: EventMetrics, counts: pd.DataFrame
) -> dict[str, Any]:
    """`counts` has `calls`, `found` and `false_alarms` for pieces of audio, with their `unit` and maybe `fold`."""
    by_unit = counts.groupby("unit")[_COUNTS].sum().to_numpy(float)
    blocks = by_block(by_unit)
    folds = {}
    if metrics["folds"]:
        folds = {name: float(f1(own[_COUNTS].sum().to_numpy())) for name, own in counts.groupby("fold")}
    known = [value for value in folds.values() if np.isfinite(value)]
    return metrics | {
        "headline": EVENT_F1,
        EVENT_F1: events["f1"],
        "events": events,
        "events_by_unit": by_unit.tolist(),
        "intervals": metrics["intervals"]
        | {EVENT_F1: percentile_interval(f1(bootstrap_draws(len(blocks)) @ blocks))},
        "mean": metrics["mean"] | {EVENT_F1: float(np.mean(known)) if known else None},
        "sd": metrics["sd"] | {EVENT_F1: float(np.std(known, ddof=1)) if len(known) > 1 else None},
        "folds": {
            name: {EVENT_F1: folds[name] if np.isfinite(folds[name]) else None} | scores
            for name, scores in metrics["folds"].items()
        },
    }


def by_block(by_unit: np.ndarray) -> np.ndarray:
    """Counts `[units, 3]`, summed into at most `MAX_BLOCKS` rows."""
    return pd.DataFrame(by_unit).groupby(blocks_of(np.arange(len(by_unit)))).sum().to_numpy()


def f1(counts: np.ndarray) -> np.ndarray:
    """From calls, found and false alarms along the last axis. NaN where there is no call and no detection."""
    with np.errstate(invalid="ignore"):
        return 2 * counts[..., 1] / counts.sum(axis=-1)

"""A class's estimates, as the page and the terminal show them."""

from typing import Any

from bioacoustic.reviewing.estimates import FEWEST_VERDICTS, PrecisionEstimate
from bioacoustic.reviewing.queues import Queues


def precision_report(queues: Queues, threshold: float | None, wanted: float) -> dict[str, Any]:
    """`unused` counts the verdicts that were drawn at random but are not in the sample of these scores."""
    sample = queues.sample()
    drawn = queues.verdicts.index[queues.verdicts["chosen"] == "random"]
    report = {
        "heard": len(sample),
        "needed": min(FEWEST_VERDICTS, len(queues.scores)),
        "unused": len(drawn.difference(queues.matched[sample])),
    }
    if not (estimate := queues.estimate()):
        return report
    reaching = {"estimated": estimate.threshold_for(wanted), "assured": estimate.threshold_for(wanted, True)}
    threshold = estimate.usual_threshold if threshold is None else threshold
    return report | {
        "curve": estimate.curve.to_dict("records"),
        "at": _at(estimate, threshold),
        "reaching": {
            name: None if value is None else _at(estimate, value) for name, value in reaching.items()
        },
        "methods": estimate.methods(threshold),
    }


def _at(estimate: PrecisionEstimate, threshold: float) -> dict[str, Any]:
    count = estimate.detections(threshold)
    return {
        "threshold": threshold,
        "detections": count,
        "precision": estimate.precision(threshold) if count else None,
        "calls": estimate.calls_above(threshold),
    }

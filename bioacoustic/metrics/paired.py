"""Whether two models differ on the same clips by more than the choice of clips explains."""

import numpy as np
from scipy.special import stdtr

from bioacoustic.metrics.clips import headline
from bioacoustic.metrics.events import by_block, f_score
from bioacoustic.metrics.intervals import blocks_of
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.unit_scores import class_scores, macro


def paired_p_value(first: Predictions, second: Predictions) -> float | None:
    """Two-sided, for the difference in the headline score. The rows must be the same clips.

    It is a t-test whose standard error comes from leaving out one unit at a time. For accuracy on
    independent clips, that is the ordinary paired t-test.
    """
    first, second = first.scored(), second.scored()
    blocks = blocks_of(first.units)
    draws = _leaving_one_out(blocks.max() + 1)
    ours, theirs = (macro(class_scores(one, blocks, draws)[headline(one)]) for one in (first, second))
    return _p_value(ours - theirs)


def paired_event_p_value(first: np.ndarray, second: np.ndarray) -> float | None:
    """The same test for the F1 of calls, from two detectors' `events_by_unit`."""
    if not np.array_equal(first[:, 0], second[:, 0]):
        return None
    ours, theirs = by_block(first), by_block(second)
    draws = _leaving_one_out(len(ours))
    return _p_value(f_score(draws @ ours) - f_score(draws @ theirs))


def _leaving_one_out(count: int) -> np.ndarray:
    """Jackknife draws: all blocks, then all but the first, all but the second, and so on."""
    return np.vstack([np.ones(count), 1 - np.eye(count)])


def _p_value(differences: np.ndarray) -> float | None:
    difference, *left_out = differences
    count = len(left_out)
    if not np.isfinite(left_out).all():
        return None
    error = np.sqrt((count - 1) * np.var(left_out))
    if error == 0:
        # The difference is the same in every unit, so t is undefined. Use a sign test.
        return 1.0 if difference == 0 else 2.0 ** (1 - int(count))
    return float(2 * stdtr(count - 1, -abs(difference) / error))

"""Whether two models differ on the same clips by more than the choice of clips explains."""

import numpy as np
from scipy.special import stdtr

from bioacoustic.evaluation.metrics import headline
from bioacoustic.evaluation.predictions import Predictions
from bioacoustic.evaluation.unit_scores import blocks_of, class_scores, macro


def paired_p_value(first: Predictions, second: Predictions) -> float | None:
    """Two-sided, for the difference in the headline score. The rows must be the same clips.

    It is a t-test whose standard error comes from leaving out one unit at a time. For accuracy on
    independent clips, that is the ordinary paired t-test.
    """
    first, second = first.scored(), second.scored()
    blocks = blocks_of(first.units)
    count = blocks.max() + 1
    draws = np.vstack([np.ones(count), 1 - np.eye(count)])
    ours, theirs = (macro(class_scores(one, blocks, draws)[headline(one)]) for one in (first, second))
    difference, *left_out = ours - theirs
    if not np.isfinite(left_out).all():
        return None
    error = np.sqrt((count - 1) * np.var(left_out))
    if error == 0:
        # Equal in every unit, or ahead by the same amount in each, which only a sign test can judge.
        return 1.0 if difference == 0 else 2.0 ** (1 - int(count))
    return float(2 * stdtr(count - 1, -abs(difference) / error))

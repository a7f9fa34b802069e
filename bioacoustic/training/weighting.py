"""How much each training clip counts."""

import numpy as np

from bioacoustic.data.stratify import with_background


def clip_weights(targets: np.ndarray, groups: np.ndarray, balance: str) -> np.ndarray:
    """Weights with a mean of 1. Background, which has no label, is balanced as one more class."""
    weights = np.zeros(len(targets))
    members = with_background(targets)
    for inside in members.T:
        if balance == "groups":
            _, group, sizes = np.unique(groups[inside], return_inverse=True, return_counts=True)
            weights[inside] += 1 / (sizes[group] * len(sizes))
        else:
            weights[inside] += 1 / max(inside.sum(), 1) if balance == "classes" else 1
    weights /= members.sum(axis=1)
    return weights / weights.mean()

"""A total from a stratified sample, with a 95% score interval: Wilson's interval, for several strata."""

import numpy as np

_Z = 1.959964
_STEPS = 40


def stratified_total(
    counts: np.ndarray, sizes: np.ndarray, heard: np.ndarray, confirmed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The calls among `counts` detections of each stratum, and the interval's ends. Strata are the last axis.

    A stratum has `sizes` detections, of which `heard` were drawn and `confirmed` were calls. A total is in the
    interval if the estimate lies within 1.96 standard errors of it. The error is that of the likeliest shares with
    this total, so it does not vanish where all of a stratum's verdicts agree.
    """
    heard, sizes = np.maximum(heard, 1), np.maximum(sizes, 1)
    share = confirmed / heard
    spread = np.maximum(sizes - heard, 0) / heard / np.maximum(sizes - 1, 1)
    # The counted detections also differ by chance from their stratum, unless they are all of it.
    chance = _Z * np.sqrt(
        (counts * share * (1 - share) * (sizes - counts) / np.maximum(sizes - 1, 1)).sum(axis=-1)
    )
    total = (counts * share).sum(axis=-1)
    below, above = (np.hypot(_margin(counts, spread, part), chance) for part in (share, 1 - share))
    return total, np.maximum(total - below, 0), np.minimum(total + above, counts.sum(axis=-1))


def _margin(counts: np.ndarray, spread: np.ndarray, share: np.ndarray) -> np.ndarray:
    """How far below its estimate the total may be, by bisection on the log of a Lagrange multiplier."""
    pull = counts * spread
    low, high = np.full(pull.shape[:-1], -25.0), np.full(pull.shape[:-1], 25.0)
    for _ in range(_STEPS):
        middle = (low + high) / 2
        force = np.exp(middle)[..., None] * pull
        # The root in [0, 1] of: share - likeliest = force * likeliest * (1 - likeliest).
        root = np.sqrt(np.maximum((1 + force) ** 2 - 4 * force * share, 0))
        likeliest = np.minimum(2 * share / (1 + force + root), share)
        margin = (counts * (share - likeliest)).sum(axis=-1)
        # By that equation, the variance is the margin over the multiplier.
        beyond = margin * np.exp(middle) > _Z**2
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return margin

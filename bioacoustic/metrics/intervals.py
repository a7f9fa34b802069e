"""How much a score varies: bootstrap and Wilson intervals, and the spread over folds."""

from collections.abc import Iterable

import numpy as np

from bioacoustic.metrics.types import Interval

BOOTSTRAP_DRAWS = 1000
MAX_BLOCKS = 1000
_Z_95 = 1.959964


def blocks_of(units: np.ndarray) -> np.ndarray:
    """Each row's block, numbered from 0. A block is one unit, or above `MAX_BLOCKS` a random set of units.

    Pooling units at random bounds the cost of resampling, and does not change a score's variance.
    """
    names, numbers = np.unique(units, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[numbers] % MAX_BLOCKS


def bootstrap_draws(count: int) -> np.ndarray:
    """How often each of `count` blocks is drawn, `[draws, count]`. A single block gives no draws."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size=BOOTSTRAP_DRAWS)
    return draws.astype(float) if count > 1 else np.empty((0, 1))


def percentile_interval(resampled: np.ndarray) -> Interval:
    values = resampled[np.isfinite(resampled)]
    return np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None


def wilson_interval(share: float, trials: int) -> list[float]:
    spread = _Z_95**2 / trials
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return np.clip((share + spread / 2 + np.array([-half, half])) / (1 + spread), 0, 1).tolist()


def widened_to_wilson(interval: Interval, share: float, trials: int) -> Interval:
    """A bootstrap interval is too narrow when a few units happen to agree. At 100% it has no width."""
    if interval is None:
        return None
    low, high = wilson_interval(share, trials)
    return [min(interval[0], low), max(interval[1], high)]


def mean_and_sd(scores: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The mean and sample standard deviation of the scores that are not None."""
    known = [score for score in scores if score is not None]
    return float(np.mean(known)) if known else None, float(np.std(known, ddof=1)) if len(known) > 1 else None


def finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None

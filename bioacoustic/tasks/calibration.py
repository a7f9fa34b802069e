"""Turning held-out logits into probabilities that mean what they say."""

import numpy as np
import scipy  # Its submodules load on first use, and scoring needs none.

RARE = 4
"""A class is rare if the commonest has this many times its clips."""
_LEAST_RECALL_GAIN = 0.2
_BALANCE = 0.75
"""At 1, a rare class weighs as much as a common one, and one more of its clips costs dozens of false answers."""
_LOG_SCALE = (-5.0, 5.0)


def temperature_scaling(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, sizes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's scale and offset, for a softmax.

    `sizes` are the classes' numbers of training clips, if each class is to count equally.
    """
    logits, classes = logits.astype(float), targets.shape[1]
    shift = np.zeros(classes) if sizes is None else _rare_class_shift(logits, targets, sizes)
    scale = _inverse_temperature(logits + shift, targets, weights)
    return np.full(classes, scale), scale * shift


def platt_scaling(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's scale and offset, for a sigmoid."""
    pairs = [
        _platt(own, positive, weights)
        for own, positive in zip(logits.T.astype(float), targets.T, strict=True)
    ]
    scale, offset = np.array(pairs).T
    return scale, offset


def _rare_class_shift(logits: np.ndarray, targets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What to add to each class's logit so that rare classes are predicted as readily as common ones.

    Weights alone do not do that: a model fits a rare class's few clips, and scores its new clips too low.
    The shift is proportional to the logarithm of a class's rarity, so only one number is fitted.
    """
    rare = (sizes > 0) & (sizes * RARE <= sizes.max())
    rarity, of_rare = np.log(sizes.max() / sizes.clip(min=1)) * rare, targets[:, rare].any(axis=1)
    if not of_rare.any():
        return np.zeros(len(sizes))
    weights = targets @ (1 / targets.sum(axis=0).clip(min=1) ** _BALANCE)
    spread = logits.std() or 1.0

    def loss(pair: np.ndarray) -> float:
        adjusted = pair[0] * logits / spread + pair[1] * rarity
        fit = -weights @ (targets * scipy.special.log_softmax(adjusted, axis=1)).sum(axis=1) / weights.sum()
        return fit + 1e-3 * pair[0] ** 2  # The penalty keeps the answer finite when no clip is wrong.

    scale, shift = scipy.optimize.minimize(loss, [1.0, 0.0], bounds=[(0.1, None), (0, None)]).x
    shifts = rarity * shift * spread / scale
    before, after = (own.argmax(axis=1) == targets.argmax(axis=1) for own in (logits, logits + shifts))
    gains = weights * (after.astype(float) - before)
    # A few clips give a noisy shift, so it is kept only where the rare classes clearly need it.
    return shifts * (gains.sum() > 0 and gains[of_rare].sum() >= _LEAST_RECALL_GAIN * weights[of_rare].sum())


def _inverse_temperature(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The targets are softened by one mistake, so that a few clips that are all right do not give scores of 1."""
    if not weights.any():
        return 1.0
    doubt = 1 / (len(targets) + 2)
    answers = logits == logits.max(axis=1, keepdims=True)
    runners_up = np.where(answers, -np.inf, logits).argmax(axis=1)
    soft = (1 - doubt) * targets + doubt * np.eye(targets.shape[1])[runners_up]

    def loss(log_scale: float) -> float:
        return -weights @ (soft * scipy.special.log_softmax(np.exp(log_scale) * logits, axis=1)).sum(axis=1)

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=_LOG_SCALE, method="bounded").x))


def _platt(logits: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The targets are softened, as in Platt's paper."""
    hits, misses = weights[positive].sum(), weights[~positive].sum()
    if not hits or not misses:
        return 1.0, 0.0
    soft = np.where(positive, (hits + 1) / (hits + 2), 1 / (misses + 2))

    def loss(pair: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = pair[0] * logits + pair[1]
        errors = weights * (scipy.special.expit(scaled) - soft)
        return weights @ (np.logaddexp(0, scaled) - soft * scaled), np.array([errors @ logits, errors.sum()])

    scale, offset = scipy.optimize.minimize(
        loss, [1.0, 0.0], jac=True, bounds=[np.exp(_LOG_SCALE), (None, None)]
    ).x
    return float(scale), float(offset)

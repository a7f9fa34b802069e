"""Turning held-out logits into probabilities that mean what they say."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

_LOG_SHARPNESS = (-5.0, 5.0)


def calibrate(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's sharpness and offset. Neither changes the order of a class's scores."""
    classes = targets.shape[1]
    logits = logits.astype(float)
    if multilabel:
        pairs = [_platt(logits[:, column], targets[:, column], weights) for column in range(classes)]
        return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])
    return np.full(classes, _sharpness(logits, targets, weights)), np.zeros(classes)


def _sharpness(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Temperature scaling. One imagined mistake keeps a faultless few from promising certainty."""
    if not weights.any():
        return 1.0
    doubt = 1 / (len(targets) + 2)
    answers = logits == logits.max(axis=1, keepdims=True)
    runners_up = np.where(answers, -np.inf, logits).argmax(axis=1)
    soft = (1 - doubt) * targets + doubt * np.eye(targets.shape[1])[runners_up]

    def loss(log_sharpness: float) -> float:
        return -weights @ (soft * log_softmax(np.exp(log_sharpness) * logits, axis=1)).sum(axis=1)

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SHARPNESS, method="bounded").x))


def _platt(logits: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Platt scaling, with his softened targets."""
    hits, misses = weights[positive].sum(), weights[~positive].sum()
    if not hits or not misses:
        return 1.0, 0.0
    soft = np.where(positive, (hits + 1) / (hits + 2), 1 / (misses + 2))

    def loss(pair: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = pair[0] * logits + pair[1]
        errors = weights * (expit(scaled) - soft)
        return weights @ (np.logaddexp(0, scaled) - soft * scaled), np.array([errors @ logits, errors.sum()])

    sharpness, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=[np.exp(_LOG_SHARPNESS), (None, None)]).x
    return float(sharpness), float(offset)

"""The steps of fitting that take no gradient: `adapt` before gradient descent, and `finish` after it.

Both read a fold's training rows only.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bioacoustic.data.readers.call_scale import has_bounds
from bioacoustic.models.call_network import CallNetwork
from bioacoustic.models.network import Network
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.training.estimators import EstimatorFitter
from bioacoustic.training.features import in_batches
from bioacoustic.training.fold import Choices, Fold
from bioacoustic.training.held_out_calls import searched_windows
from bioacoustic.training.networks import seeded
from bioacoustic.training.scoring import BATCH_WINDOWS, clip_logits


def adapt(network: Network, fold: Fold) -> None:
    """Fit what learns without labels, such as scalers and the autoencoder."""
    rows = fold.validation_split[0] if network.has_gradients else fold.counted(fold.train)
    windows = np.random.default_rng(fold.recipe.seed).permutation(fold.features.windows_of(rows))
    batches = in_batches(windows, BATCH_WINDOWS)
    with seeded(fold.recipe.seed):
        network.adapt(lambda: (fold.features.streams(batch, network.device) for batch in batches))


def finish(network: Network, fold: Fold) -> Choices:
    """Choose on held-out rows, fit the estimator if there is one, and calibrate."""
    if isinstance(network, CallNetwork):
        return _finish_calls(network, fold)
    if isinstance(network.classifier, Estimator):
        fitter = EstimatorFitter(network, fold)

        def logits(train: np.ndarray, held: np.ndarray, setting: dict[str, Any]) -> np.ndarray:
            fitter.fit(train, setting)
            return fitter.logits(held)

        choices = fold.choices or _choose(fold, network.classifier.stages, logits)
        fitter.fit(fold.train, choices.setting)
    else:
        choices = fold.choices or _choose(
            fold, [[{}]], lambda _, held, __: clip_logits(network, fold.features, held)
        )
    network.scale.copy_(torch.tensor(choices.scale))
    network.offset.copy_(torch.tensor(choices.offset))
    return choices


def _finish_calls(network: CallNetwork, fold: Fold) -> Choices:
    """A call's score needs no calibration. With no rows held out, the thresholds are the default.

    Those that suit the training rows would be too high, since a network scores the calls that it knows higher.
    """
    clips = fold.dataset.clips
    calls = clips.take(fold.train).calls()
    network.learned_bounds.copy_(
        torch.tensor([has_bounds(calls[calls["label"] == name]) for name in clips.classes])
    )
    if fold.choices:
        return fold.choices
    held = searched_windows(network, fold, fold.validation_split[1])
    thresholds = fold.dataset.task.choose_thresholds(held, np.zeros(held.targets.shape))
    return Choices({}, network.scale.tolist(), network.offset.tolist(), thresholds.tolist())


def _choose(
    fold: Fold,
    stages: list[list[dict[str, Any]]],
    held_out_logits: Callable[[np.ndarray, np.ndarray, dict[str, Any]], np.ndarray],
) -> Choices:
    """The setting whose calibrated scores have the least squared error, with its calibration and thresholds."""
    clips, task = fold.dataset.clips, fold.dataset.task
    held = clips.take(np.concatenate([np.zeros(0, int), *(held for _, held in fold.splits)]))
    sizes = None if fold.recipe.train.balance == "none" else clips.targets[fold.train].sum(axis=0)
    _, units = np.unique(held.table["unit"], return_inverse=True)

    def trial(setting: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each unit's error, the scale, the offset and the scores."""
        parts = [held_out_logits(*split, setting) for split in fold.splits]
        logits = np.concatenate([np.zeros((0, len(clips.classes))), *parts])
        scale, offset = task.calibrate(logits, held, sizes)
        scores = task.probabilities(torch.from_numpy(logits * scale + offset)).numpy()
        errors = np.bincount(units, held.weights * np.square(scores - held.targets).sum(axis=1))
        return errors, scale, offset, scores

    chosen = {key: value for stage in stages for key, value in stage[0].items()}
    best = None
    for stage in stages:
        settings = [chosen | changes for changes in stage]
        trials = [best if best and setting == chosen else trial(setting) for setting in settings]
        place = one_standard_error_rule(np.array([errors for errors, *_ in trials]))
        chosen, best = settings[place], trials[place]
    _, scale, offset, scores = trials[place]
    return Choices(chosen, scale.tolist(), offset.tolist(), task.choose_thresholds(held, scores).tolist())


def one_standard_error_rule(errors: np.ndarray) -> int:
    """The first row of `[settings, units]` whose total is within a standard error of the lowest."""
    behind = errors - errors[errors.sum(axis=1).argmin()]
    deviations = behind - behind.sum(axis=1, keepdims=True) / max(errors.shape[1], 1)
    return int(np.argmax(behind.sum(axis=1) <= np.linalg.norm(deviations, axis=1)))

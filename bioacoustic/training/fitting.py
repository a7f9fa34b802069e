"""The one fitting path: without labels, by gradient, as an estimator, then calibration.

It is given training rows and nothing else, so nothing here can see a test fold.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bioacoustic.data.stratify import inner_folds, validation_split
from bioacoustic.errors import InputError
from bioacoustic.models.network import Network
from bioacoustic.pipeline.augmentations import Augmenter
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.pipeline.padding import Streams
from bioacoustic.tasks.calibration import calibrate
from bioacoustic.tasks.thresholds import DEFAULT_THRESHOLD, choose_thresholds
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.features import in_batches

BATCH_WINDOWS = 64
BACKGROUND_PER_CALL = 4
LEAST_BACKGROUND = 400

Split = tuple[np.ndarray, np.ndarray]


@dataclass
class Choices:
    """What was decided on held-out training rows. The final model, which holds none out, is told them."""

    epochs: list[int]
    """For each round of hard negatives."""
    setting: dict[str, Any] = field(default_factory=dict)
    scale: list[float] = field(default_factory=list)
    offset: list[float] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)


class Fitting:
    def __init__(self, experiment: Experiment, checkpoints: Path) -> None:
        self.experiment, self.checkpoints = experiment, checkpoints
        self.clips, self.recipe, self.features = experiment.clips, experiment.recipe, experiment.features
        self.network: Network = copy.deepcopy(experiment.blank)
        self.choices = Choices([self.recipe.train.epochs] * (self.recipe.train.hard_negative_rounds + 1))
        self.curves: dict[str, list[float]] = {}
        self._embeddings: Tensor | None = None
        self._augmented: list[tuple[Tensor, Tensor]] = []

    def fit(self, rows: np.ndarray, choices: Choices | None = None) -> None:
        torch.manual_seed(self.recipe.seed)
        estimator = isinstance(self.network.parts[-1], Estimator)
        splits = [] if choices else self._splits(rows)
        self.choices = choices or self.choices
        train, validation = splits[0] if splits and self.network.has_gradients else (rows, rows[:0])

        self.network.adapt(lambda: self._shuffled(self._counted(train)))
        if self.network.has_gradients:
            self._with_hard_negatives(
                train, lambda rows, turn: self._descend(rows, validation, turn), not estimator
            )
        if estimator:
            self._embed_once(rows, splits)
        if not choices:
            self._choose(rows, splits)
        if estimator:
            self._estimate(rows, self.choices.setting)
        self.network.scale.copy_(torch.tensor(self.choices.scale))
        self.network.offset.copy_(torch.tensor(self.choices.offset))
        self._embeddings, self._augmented = None, []

    def _splits(self, rows: np.ndarray) -> list[Split]:
        """Training rows divided as the outer folds are, with groups and copies whole."""
        folds = self.experiment.folds
        targets, units, seed = self.clips.targets[rows], folds.units[rows], self.recipe.seed
        if (given := folds.validation[rows]).any() and not given.all():
            splits = [(np.flatnonzero(~given), np.flatnonzero(given))]
        elif self.network.has_gradients:
            splits = [validation_split(targets, units, folds.validation_share, seed)]
        else:
            splits = inner_folds(targets, units, self.recipe.split.inner_folds, seed)
        return [(rows[train], rows[held]) for train, held in splits if len(self._counted(rows[held]))]

    def _counted(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.clips.weights[rows] > 0]

    def _shuffled(self, rows: np.ndarray) -> Iterator[Streams]:
        windows = np.random.default_rng(self.recipe.seed).permutation(self.features.windows_of(rows))
        return (self.features.streams(batch) for batch in in_batches(windows, BATCH_WINDOWS))

    def _descend(self, train: np.ndarray, validation: np.ndarray, turn: int) -> None:
        from bioacoustic.training.gradient import train_by_gradient  # Lightning takes seconds to import.

        validation = self._counted(validation)
        epochs = self.recipe.train.epochs if len(validation) else self.choices.epochs[turn]
        checkpoint = self.checkpoints.with_name(f"{self.checkpoints.name}-{turn}.checkpoint")
        self.curves, self.choices.epochs[turn] = train_by_gradient(
            self.network, self.experiment, train, validation, epochs, checkpoint
        )

    def _with_hard_negatives(
        self, rows: np.ndarray, fit: Callable[[np.ndarray, int], None], mine: bool = True
    ) -> None:
        """Fit on the calls and some background; add the background that scores highest; fit again."""
        rows = self._counted(rows)
        labelled = self.clips.targets[rows].any(axis=1)
        rounds = self.recipe.train.hard_negative_rounds * mine
        background = np.random.default_rng(self.recipe.seed).permutation(rows[~labelled])
        first = max(BACKGROUND_PER_CALL * labelled.sum(), LEAST_BACKGROUND) if rounds else len(background)
        unused = background[first:]
        for turn in range(rounds + 1):
            fit(np.setdiff1d(rows, unused), turn)
            if turn == rounds or not len(unused):
                return
            unused = unused[np.argsort(-self.logits(unused).max(axis=1), kind="stable")][first // 2 :]

    def _embed_once(self, rows: np.ndarray, splits: list[Split]) -> None:
        """Nothing before the estimator changes any more, so its many fits can share their inputs."""
        torch.manual_seed(self.recipe.seed)  # A resumed fit may have skipped the epochs that drew from it.
        windows = self.features.windows_of(rows)
        self._places = np.zeros(len(self.features.owners), int)
        self._places[windows] = np.arange(len(windows))
        self._embeddings = self.embed(windows)
        augment = Augmenter(self.recipe.augment, self.network.context).to(self.network.device)
        # Augmentations borrow from the batch, so a batch keeps to one inner fold.
        part = np.zeros(len(windows), int)
        for number, (_, held) in enumerate(splits, 1):
            part[self._places[self.features.windows_of(held)]] = number
        for _ in range(self.recipe.train.augmented_copies if self.recipe.augment else 0):
            shuffled = torch.randperm(len(windows)).numpy()
            picks = [
                batch
                for number in np.unique(part)
                for batch in in_batches(shuffled[part[shuffled] == number], BATCH_WINDOWS)
            ]
            order, embeddings, targets = np.concatenate(picks), [], []
            for batch in (windows[pick] for pick in picks):
                labels = torch.tensor(
                    self.clips.targets[self.features.owners[batch]], device=self.network.device
                )
                with torch.no_grad():
                    waves, labels = augment(
                        self.features.waves(batch).to(self.network.device), labels.float()
                    )
                    embeddings.append(self.network.embed(self.network.forward_frozen(waves)).cpu())
                targets.append(labels.cpu() >= 0.5)
            self._augmented.append(
                (torch.cat(embeddings)[order.argsort()], torch.cat(targets)[order.argsort()])
            )

    def _estimate(self, rows: np.ndarray, setting: dict[str, Any]) -> None:
        estimator = self.network.parts[-1]
        assert isinstance(estimator, Estimator)

        def fit(rows: np.ndarray, _: int) -> None:
            windows, weights = self.experiment.weighted_windows(rows)
            owners, places, copies = (
                self.features.owners[windows],
                self._places[windows],
                1 + len(self._augmented),
            )
            features, targets = self.embed(windows).numpy(), self.clips.targets[owners]
            if self._augmented:
                features = np.concatenate([features, *(values[places] for values, _ in self._augmented)])
                targets = np.concatenate([targets, *(labels[places] for _, labels in self._augmented)])
            groups = np.tile(self.experiment.data.groups[owners], copies)
            estimator.scale_and_fit(
                Examples(features, targets, np.tile(weights / copies, copies), groups), setting
            )

        self._with_hard_negatives(rows, fit)

    def _choose(self, rows: np.ndarray, splits: list[Split]) -> None:
        """Pick the estimator's setting, the calibration and the thresholds, from held-out scores."""
        classes, multilabel = len(self.clips.classes), self.clips.multilabel
        held = np.concatenate([np.zeros(0, int), *(held for _, held in splits)])
        targets, weights = self.clips.targets[held], self.clips.weights[held]
        _, units = np.unique(self.experiment.folds.units[held], return_inverse=True)
        sizes = None if self.recipe.train.balance == "none" else self.clips.targets[rows].sum(axis=0)
        trials, errors = [], []
        for setting in getattr(self.network.parts[-1], "candidates", [{}]):
            parts = [np.zeros((0, classes), np.float32)]
            for train, validation in splits:
                if self._embeddings is not None:
                    self._estimate(train, setting)
                parts.append(self.logits(validation))
            logits = np.concatenate(parts)
            scale, offset = calibrate(logits, targets, weights, multilabel, sizes)
            scores = self.network.probabilities(torch.from_numpy(logits * scale + offset)).numpy()
            errors.append(np.bincount(units, weights * np.square(scores - targets).sum(axis=1)))
            trials.append((setting, scale, offset, scores))
        setting, scale, offset, scores = trials[first_good_enough(np.array(errors))]
        thresholds = np.full(classes, DEFAULT_THRESHOLD)
        if multilabel and len(held):
            thresholds = choose_thresholds(self.clips.take(held), scores)
        self.choices = Choices(
            self.choices.epochs, setting, scale.tolist(), offset.tolist(), thresholds.tolist()
        )

    @torch.no_grad()
    def embed(self, windows: np.ndarray) -> Tensor:
        if self._embeddings is not None:
            return self._embeddings[self._places[windows]]
        embeddings = torch.empty(len(windows), self.network.contexts["classifier"].width)
        for places in in_batches(np.argsort(self.features.sizes[windows], kind="stable"), BATCH_WINDOWS):
            embeddings[places] = self.network.embed(self.features.streams(windows[places])).cpu()
        return embeddings

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Each clip's logits, pooled over its windows and not yet calibrated."""
        embeddings = self.embed(self.features.windows_of(rows)).split(4 * BATCH_WINDOWS)
        logits = torch.cat([self.network.classify(part.to(self.network.device)).cpu() for part in embeddings])
        if not logits.isfinite().all():
            raise InputError("The fitted model gives NaN or infinite scores. Lower train.learning_rate.")
        return self.network.pool(logits, self.features.counts[rows].tolist()).numpy()


def first_good_enough(errors: np.ndarray) -> int:
    """The first row of `[settings, units]` within a standard error of the best: a search follows no luck."""
    behind = errors - errors[errors.sum(axis=1).argmin()]
    spread = (
        np.square(behind - behind.sum(axis=1, keepdims=True) / max(errors.shape[1], 1)).sum(axis=1) ** 0.5
    )
    return int(np.argmax(behind.sum(axis=1) <= spread))

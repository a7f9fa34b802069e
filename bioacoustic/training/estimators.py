"""Fitting a network's estimator, as often as its settings and the inner folds need."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bioacoustic.models.network import Network
from bioacoustic.pipeline.augmentations import Augmenter
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.training.features import in_batches
from bioacoustic.training.fold import Fold
from bioacoustic.training.hard_negatives import hard_negative_rounds
from bioacoustic.training.networks import seeded
from bioacoustic.training.scoring import BATCH_WINDOWS, embed_windows, pooled_logits


class EstimatorFitter:
    """Nothing before the estimator changes any more, so the fold's training rows are embedded once."""

    def __init__(self, network: Network, fold: Fold) -> None:
        self.network, self.fold, self.features = network, fold, fold.features
        windows = self.features.windows_of(fold.train)
        self._places = np.zeros(len(self.features.owners), int)
        self._places[windows] = np.arange(len(windows))
        self._embeddings = embed_windows(network, self.features, windows)
        copies = fold.recipe.train.augmented_copies if fold.recipe.augment else 0
        with seeded(fold.recipe.seed):
            self._augmented = [self._augmented_copy(windows) for _ in range(copies)]

    def fit(self, rows: np.ndarray, setting: dict[str, Any]) -> None:
        estimator = self.network.classifier
        assert isinstance(estimator, Estimator)
        for chosen in hard_negative_rounds(self.fold, rows, self.logits):
            estimator.scale_and_fit(self._examples(chosen), setting)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        embeddings = self._embeddings[self._places[self.features.windows_of(rows)]]
        return pooled_logits(self.network, embeddings, self.features.counts[rows])

    def _examples(self, rows: np.ndarray) -> Examples:
        windows, weights = self.fold.weighted_windows(rows)
        owners, places, copies = (
            self.features.owners[windows],
            self._places[windows],
            1 + len(self._augmented),
        )
        embeddings, targets = self._embeddings[places].numpy(), self.fold.dataset.clips.targets[owners]
        if self._augmented:
            embeddings = np.concatenate([embeddings, *(values[places] for values, _ in self._augmented)])
            targets = np.concatenate([targets, *(labels[places] for _, labels in self._augmented)])
        groups = self.fold.dataset.groups[owners]
        return Examples(embeddings, targets, np.tile(weights / copies, copies), np.tile(groups, copies))

    @torch.no_grad()
    def _augmented_copy(self, windows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Embeddings and targets of the windows after one pass through the augmentations."""
        network, features, device = self.network, self.features, self.network.device
        augment = Augmenter(self.fold.recipe.augment, network.context).to(device)
        # Augmentations borrow from the batch, so a batch keeps to one inner fold.
        part = np.zeros(len(windows), int)
        for number, (_, held) in enumerate(self.fold.splits, 1):
            part[self._places[features.windows_of(held)]] = number
        shuffled = torch.randperm(len(windows)).numpy()
        batches = [
            batch
            for number in np.unique(part)
            for batch in in_batches(shuffled[part[shuffled] == number], BATCH_WINDOWS)
        ]
        embeddings, targets = [], []
        for batch in (windows[places] for places in batches):
            labels = torch.tensor(self.fold.dataset.clips.targets[features.owners[batch]], device=device)
            waves, labels = augment(features.waves(batch).to(device), labels.float())
            embeddings.append(network.embed(network.forward_frozen(waves)).cpu())
            targets.append(labels.cpu() >= 0.5)
        order = np.concatenate(batches).argsort()
        return torch.cat(embeddings)[order], torch.cat(targets)[order]

"""One fold's training and validation windows, as Lightning batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from bioacoustic.pipeline.padding import Padded, Streams
from bioacoustic.prefetch import prefetched
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.features import in_batches

SORTED_TOGETHER = 4
"""Batches whose windows are sorted by length: little padding, yet every batch is still mixed."""


class Batch(NamedTuple):
    streams: Streams
    waves: Padded | None
    """In place of `streams`, when the audio is to be augmented."""
    targets: Tensor
    weights: Tensor


@dataclass
class _Batches(Dataset):
    experiment: Experiment
    picks: Sequence[np.ndarray]
    windows: np.ndarray
    weights: np.ndarray
    as_waves: bool

    def __len__(self) -> int:
        return len(self.picks)

    def __getitem__(self, index: int) -> Batch:
        features, picks = self.experiment.features, self.picks[index]
        windows = self.windows[picks]
        return Batch(
            [] if self.as_waves else features.streams(windows),
            features.waves(windows) if self.as_waves else None,
            torch.tensor(self.experiment.clips.targets[features.owners[windows]], dtype=torch.float32),
            torch.tensor(self.weights[picks] / self.weights.mean(), dtype=torch.float32),
        )


class FoldDataModule(lightning.LightningDataModule):
    """Serves the `train` and `validation` rows of one of k folds. It is never told the test rows."""

    def __init__(self, experiment: Experiment, train: np.ndarray, validation: np.ndarray) -> None:
        super().__init__()
        self.experiment, self.train, self.validation = experiment, train, validation
        self.first_epoch = 0

    def train_dataloader(self) -> DataLoader:
        epoch = self.first_epoch + (self.trainer.current_epoch if self.trainer else 0)
        recipe, (windows, weights) = self.experiment.recipe, self.experiment.weighted_windows(self.train)
        random = np.random.default_rng([recipe.seed, epoch])
        size, sizes = recipe.train.batch_size, self.experiment.features.sizes[windows]
        pools = in_batches(random.permutation(len(windows)), size * SORTED_TOGETHER)
        batches = [
            batch
            for pool in pools
            for batch in in_batches(pool[np.argsort(sizes[pool], kind="stable")], size)
        ]
        if size > 1 and len(batches) > 1 and len(batches[-1]) == 1:  # Batch norm needs two rows.
            batches[-2:] = [np.concatenate(batches[-2:])]
        picks = [batches[place] for place in random.permutation(len(batches))]
        return _loader(
            _Batches(self.experiment, self._own_share(picks), windows, weights, bool(recipe.augment))
        )

    def val_dataloader(self) -> DataLoader:
        windows, weights = self.experiment.weighted_windows(self.validation)
        order = np.argsort(self.experiment.features.sizes[windows], kind="stable")
        picks = in_batches(order, self.experiment.recipe.train.batch_size)
        return _loader(_Batches(self.experiment, picks, windows, weights, False))

    def _own_share(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        """This process's batches, when several train together. All must take the same number of steps."""
        rank, processes = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return [batches[(first + rank) % len(batches)] for first in range(0, len(batches), processes)]


class PrefetchingLoader(DataLoader):
    """A thread, not worker processes: the features are in this process's memory."""

    def __iter__(self) -> Any:
        return prefetched(super().__iter__())


def _loader(batches: _Batches) -> DataLoader:
    # A CPU has no core to spare for loading, and Apple's GPUs take work from one thread only.
    loader = PrefetchingLoader if batches.experiment.blank.device.type == "cuda" else DataLoader
    # Its own generator, so that starting an epoch draws nothing from the one that dropout uses.
    return loader(batches, batch_size=None, collate_fn=lambda batch: batch, generator=torch.Generator())

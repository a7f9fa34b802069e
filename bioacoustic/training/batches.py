"""Windows as batches for a DataLoader."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from bioacoustic.pipeline.padding import Padded, Streams
from bioacoustic.prefetch import prefetched
from bioacoustic.training.features import in_batches
from bioacoustic.training.fold import Fold

SORTED_TOGETHER = 4
"""Batches whose windows are sorted by length: little padding, yet every batch is still mixed."""


class Batch(NamedTuple):
    """A row for each window."""

    streams: Streams
    """The frozen prefix's output."""
    waves: Padded | None
    """In place of `streams`, when the audio is augmented or the cache is off."""
    targets: Tensor
    weights: Tensor
    """Their mean over an epoch is 1."""
    clips: Tensor
    """Each window's row of the clip table."""


@dataclass
class _Windows(Dataset):
    """Indexed by a whole batch of positions at once."""

    fold: Fold
    windows: np.ndarray
    weights: np.ndarray
    as_waves: bool

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, positions: np.ndarray) -> Batch:
        features, windows = self.fold.features, self.windows[positions]
        return Batch(
            [] if self.as_waves else features.streams(windows, torch.device("cpu")),
            features.waves(windows) if self.as_waves else None,
            torch.tensor(self.fold.dataset.clips.targets[features.owners[windows]], dtype=torch.float32),
            torch.tensor(self.weights[positions], dtype=torch.float32),
            torch.tensor(features.owners[windows]),
        )


class OwnShare(DistributedSampler):
    """Each process's share of an epoch. As a DistributedSampler, Lightning keeps it and tells it the epoch."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        alone = not (distributed.is_available() and distributed.is_initialized())
        super().__init__(dataset, 1 if alone else None, 0 if alone else None, seed=seed)


class _ShuffledBatches(OwnShare):
    def __init__(self, windows: _Windows) -> None:
        super().__init__(windows, windows.fold.recipe.seed)
        self.sizes = windows.fold.features.sizes[windows.windows]
        self.batch_size = windows.fold.recipe.train.batch_size

    def _batches(self) -> list[np.ndarray]:
        random, size = np.random.default_rng([self.seed, self.epoch]), self.batch_size
        batches = [
            batch
            for pool in in_batches(random.permutation(len(self.sizes)), size * SORTED_TOGETHER)
            for batch in in_batches(pool[np.argsort(self.sizes[pool], kind="stable")], size)
        ]
        if size > 1 and len(batches) > 1 and len(batches[-1]) == 1:  # Batch norm needs two rows.
            batches[-2:] = [np.concatenate(batches[-2:])]
        order = random.permutation(len(batches))
        # Every process must take the same number of steps.
        return [
            batches[order[(first + self.rank) % len(order)]]
            for first in range(0, len(order), self.num_replicas)
        ]

    def __iter__(self) -> Iterator[Any]:
        yield from self._batches()

    def __len__(self) -> int:
        return len(self._batches())


class EveryProcess(DistributedSampler):
    """Batches that every process gets all of, so that scores are exact."""

    def __init__(self, dataset: Dataset, batches: list[np.ndarray]) -> None:
        super().__init__(dataset, num_replicas=1, rank=0, shuffle=False)
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


class PrefetchingLoader(DataLoader):
    """A thread, not worker processes: the features are in this process's memory."""

    def __iter__(self) -> Any:
        return prefetched(super().__iter__())


def training_loader(fold: Fold, rows: np.ndarray) -> DataLoader:
    windows = _windows(fold, rows, bool(fold.recipe.augment))
    return data_loader(fold, windows, _ShuffledBatches(windows))


def scoring_loader(fold: Fold, rows: np.ndarray) -> DataLoader:
    """The clips in the order given, in batches that divide none."""
    windows = _windows(fold, rows, False)
    counts = fold.features.counts[rows]
    firsts = np.cumsum(counts) - counts
    _, leading = np.unique(firsts // fold.recipe.train.batch_size, return_index=True)
    return data_loader(
        fold, windows, EveryProcess(windows, np.split(np.arange(counts.sum()), firsts[leading[1:]]))
    )


def _windows(fold: Fold, rows: np.ndarray, augmented: bool) -> _Windows:
    windows, weights = fold.weighted_windows(rows)
    return _Windows(fold, windows, weights / weights.mean(), augmented or not fold.recipe.train.cache)


def data_loader(fold: Fold, windows: Dataset, sampler: DistributedSampler) -> DataLoader:
    # A CPU has no core to spare for loading, and Apple's GPUs take work from one thread only.
    loader = PrefetchingLoader if fold.features.embedder.device.type == "cuda" else DataLoader
    # Its own generator, so that starting an epoch draws nothing from the one that dropout uses.
    return loader(windows, None, sampler=sampler, collate_fn=_unchanged, generator=torch.Generator())


def _unchanged(batch: Any) -> Any:
    return batch

"""One fold's rows: those to train on, those held out among them, and those to test."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bioacoustic.config.recipe import Recipe
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.stratify import inner_folds, validation_split
from bioacoustic.training.dataset import Dataset
from bioacoustic.training.features import Features
from bioacoustic.training.weighting import clip_weights

Split = tuple[np.ndarray, np.ndarray]
"""Rows to train on, and rows to hold out."""


@dataclass(frozen=True)
class Choices:
    """What was decided on held-out training rows."""

    setting: dict[str, Any]
    """The estimator's."""
    scale: list[float]
    offset: list[float]
    thresholds: list[float]
    epochs: list[int] = field(default_factory=list)
    """The best epoch of each round of hard negatives."""


@dataclass(frozen=True)
class Fold:
    recipe: Recipe
    """With the audio settings of `dataset`."""
    dataset: Dataset
    features: Features
    name: str | None
    """None for the final model, which has no test rows."""
    choices: Choices | None = None
    """The final model is given these, and then holds nothing out."""

    @property
    def train(self) -> np.ndarray:
        """Every row that the fold may learn from."""
        folds = self.dataset.folds
        return folds.final if self.name is None else folds.train(self.name)

    @property
    def test(self) -> np.ndarray:
        return np.zeros(0, int) if self.name is None else self.dataset.folds.test(self.name)

    @cached_property
    def splits(self) -> list[Split]:
        """`train` divided again, with groups and copies whole: once for gradient descent, else into inner folds."""
        if self.choices:
            return []
        rows, folds, seed = self.train, self.dataset.folds, self.recipe.seed
        targets, units = self.dataset.clips.targets[rows], folds.units[rows]
        if (given := folds.validation[rows]).any() and not given.all():
            splits = [(np.flatnonzero(~given), np.flatnonzero(given))]
        elif self.features.embedder.has_gradients:
            share = folds.validation_share
            splits = [validation_split(targets, units, share, seed)] if share else []
        else:
            splits = inner_folds(targets, units, self.recipe.split.inner_folds, seed)
        return [(rows[train], rows[held]) for train, held in splits if len(self.counted(rows[held]))]

    @property
    def validation_split(self) -> Split:
        """The counted rows for gradient descent, and those that validate it."""
        train, validation = self.splits[0] if self.splits else (self.train, self.train[:0])
        return self.counted(train), self.counted(validation)

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """Without a detector's windows that hold only part of a call."""
        return rows[self.dataset.clips.weights[rows] > 0]

    def weighted_windows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These clips' windows and their weights. A long clip counts no more than a short one."""
        targets, groups = self.dataset.clips.targets[rows], self.dataset.groups[rows]
        weights, counts = clip_weights(targets, groups, self.recipe.train.balance), self.features.counts[rows]
        return self.features.windows_of(rows), np.repeat(weights / counts, counts)


def tested_clips(dataset: Dataset, name: str) -> ClipSet:
    """A fold's test clips, with the columns `fold`, and `row` for their place in the dataset."""
    rows = dataset.folds.test(name)
    clips = dataset.clips.take(rows)
    return replace(clips, table=clips.table.assign(fold=name, row=rows))

"""A recipe met with its data: the clips, the folds, an unfitted network and its features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from bioacoustic import console, registry
from bioacoustic.config.recipe import Recipe
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.dataset import Dataset
from bioacoustic.data.splits import Folds
from bioacoustic.errors import InputError
from bioacoustic.models.devices import choose_device
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.training.features import MEMORY_BYTES, Features
from bioacoustic.training.weighting import clip_weights

LAPTOP_GB = 4


@dataclass
class Experiment:
    recipe: Recipe
    """With the rate, band and window that were chosen from the data."""
    data: Dataset

    @classmethod
    def prepare(cls, recipe: Recipe) -> "Experiment":
        choose_device(recipe.train.device)
        experiment = cls.on_data(recipe)
        experiment._check_size()
        return experiment

    @classmethod
    def on_data(cls, recipe: Recipe) -> "Experiment":
        """Refuses only faults of the data and the split."""
        data = Dataset.load(recipe.data, recipe.split)
        return cls(recipe.model_copy(update={"data": data.settings}), data)

    def on(self, data: Dataset) -> "Experiment":
        """The same recipe on a fold's own version of the data."""
        if data.settings == self.data.settings:
            return self
        return Experiment(self.recipe.model_copy(update={"data": data.settings}), data)

    @property
    def clips(self) -> ClipSet:
        return self.data.clips

    @property
    def folds(self) -> Folds:
        return self.data.folds

    @property
    def set_aside(self) -> ClipSet | None:
        return self.data.holdout

    @property
    def fingerprint(self) -> dict[str, str]:
        return self.data.fingerprint

    def __getstate__(self) -> dict[str, Any]:
        # A worker builds the same network from the seed, and finds the features in the cache.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def blank(self) -> Network:
        """The network before any fitting. Every fold starts from a copy."""
        torch.manual_seed(self.recipe.seed)
        context = audio_context(self.recipe.data, len(self.clips.classes), self.clips.multilabel)
        return Network(self.recipe.pipeline, context).to(choose_device(self.recipe.train.device))

    @cached_property
    def features(self) -> Features:
        return Features(
            self.blank,
            self.data.reader,
            self.data.survey.table["seconds"].to_numpy(),
            self.recipe.train.cache,
        )

    def weighted_windows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These clips' windows and their weights. A long clip counts no more than a short one."""
        weights = clip_weights(self.clips.targets[rows], self.data.groups[rows], self.recipe.train.balance)
        counts = self.features.counts[rows]
        return self.features.windows_of(rows), np.repeat(weights / counts, counts)

    def _check_size(self) -> None:
        """Say now if an estimator would take hours, or more memory than a laptop has."""
        name = self.recipe.classifier["name"]
        estimator = registry.lookup("classifier", name).cls
        if not issubclass(estimator, Estimator):
            return
        limit = estimator.most_windows
        windows = int(np.ceil(self.data.survey.table["seconds"] / self.recipe.data.window - 1e-6).sum())
        windows *= 1 + self.recipe.train.augmented_copies * bool(self.recipe.augment)
        if limit and windows > limit:
            raise InputError(
                f"classifier.name: '{name}' takes at most {limit:,} windows, and the data have {windows:,}. "
                "Use ridge, logistic or dense, which scale."
            )
        # The embeddings and an estimator's own copy, beside the features in memory and the program.
        size = 4 * windows * self.blank.contexts["classifier"].width
        if (gigabytes := (2 * size + min(size, MEMORY_BYTES)) / 1e9 + 1.5) > LAPTOP_GB:
            console.note(
                f"Note: '{name}' holds every window's embedding, and will need about {gigabytes:.0f} GB of "
                "memory. classifier=dense takes them a batch at a time."
            )

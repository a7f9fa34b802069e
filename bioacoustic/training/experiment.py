"""A recipe met with its data: the clips, the folds, an unfitted network and its features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from bioacoustic import console, registry
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.defaults import choose_audio_settings
from bioacoustic.data.inputs.load import load_clips
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.splits import Folds, make_folds
from bioacoustic.data.stratify import validation_split
from bioacoustic.data.survey import Survey, usable
from bioacoustic.errors import InputError
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.pipeline.network import Network, audio_context, choose_device
from bioacoustic.recipe import Recipe
from bioacoustic.settings import SplitSettings
from bioacoustic.storage import digest
from bioacoustic.training.features import MEMORY_BYTES, Features
from bioacoustic.training.weighting import clip_weights

LAPTOP_GB = 4


@dataclass(frozen=True)
class SetAside:
    clips: ClipSet
    """All the clips, of which `rows` were set aside."""
    rows: np.ndarray
    units: np.ndarray

    @classmethod
    def draw(cls, clips: ClipSet, survey: Survey, split: SplitSettings) -> "SetAside":
        """Whole units, with every class left to train on."""
        assert split.set_aside
        units = make_folds(clips, survey.copies, split).units
        _, rows = validation_split(clips.targets, units, split.set_aside, split.seed)
        if not clips.weights[rows].any():
            raise InputError("Nothing can be set aside: every group or recording is needed to train on.")
        return cls(clips, rows, units[rows])


@dataclass
class Experiment:
    recipe: Recipe
    """With the rate, band and window that were chosen from the data."""
    clips: ClipSet
    reader: ClipReader
    survey: Survey
    folds: Folds
    set_aside: SetAside | None = None

    @classmethod
    def prepare(cls, recipe: Recipe) -> "Experiment":
        choose_device(recipe.train.device)
        experiment = cls.on_data(recipe)
        experiment._check_size()
        return experiment

    @classmethod
    def on_data(cls, recipe: Recipe) -> "Experiment":
        """Refuses only faults of the data and the split."""
        clips, data = load_clips(recipe.data)
        clips, reader, survey = usable(clips, data)
        aside = SetAside.draw(clips, survey, recipe.split) if recipe.split.set_aside else None
        if aside:
            kept = np.setdiff1d(np.arange(len(clips)), aside.rows)
            note = f"{len(aside.rows):,} of {len(clips):,} clips were set aside, and are not in this run."
            clips, survey = replace(clips.select(kept), notes=[*clips.notes, note]), survey.select(kept)
            reader.keep(kept)
        recipe = recipe.model_copy(update={"data": choose_audio_settings(data, survey)})
        return cls(recipe, clips, reader, survey, make_folds(clips, survey.copies, recipe.split), aside)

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
            self.blank, self.reader, self.survey.table["seconds"].to_numpy(), self.recipe.train.cache
        )

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each clip's group, or failing that for its recording."""
        return pd.factorize(self.clips.table["group"])[0] if "group" in self.clips.table else self.folds.units

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Names for the labelled audio and for its division into folds, whatever the order of the rows."""
        keys = self.reader.keys()
        return {
            "data": digest(sorted(zip(keys, self.clips.table["label"], strict=True))),
            "folds": digest(sorted(zip(keys, self.folds.fold.tolist(), strict=True))),
        }

    def weighted_windows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These clips' windows and their weights. A long clip counts no more than a short one."""
        weights = clip_weights(self.clips.targets[rows], self.groups[rows], self.recipe.train.balance)
        counts = self.features.counts[rows]
        return self.features.windows_of(rows), np.repeat(weights / counts, counts)

    def _check_size(self) -> None:
        """Say now if an estimator would take hours, or more memory than a laptop has."""
        name = self.recipe.classifier["name"]
        estimator = registry.lookup("classifier", name).cls
        if not issubclass(estimator, Estimator):
            return
        limit = estimator.most_windows
        windows = int(np.ceil(self.survey.table["seconds"] / self.recipe.data.window - 1e-6).sum())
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

"""The LightningDataModule: one fold of a recipe's data."""

from typing import Any

import lightning
import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, Subset

from bioacoustic.config.recipe import Recipe
from bioacoustic.errors import InputError, listing
from bioacoustic.models.devices import choose_device
from bioacoustic.training.batches import scoring_loader, training_loader
from bioacoustic.training.call_batches import crop_loader, window_loader
from bioacoustic.training.dataset import load_dataset, with_settings
from bioacoustic.training.features import Features
from bioacoustic.training.fold import Fold
from bioacoustic.training.networks import initial_network


class KFoldDataModule(lightning.LightningDataModule):
    """Reads the recipe's data and serves one fold: its position from 0, its name, or None for all the data.

    The folds are `fit`'s. Validation clips come from the training folds. `predict` gets the test clips.
    The frozen prefix's features are computed here, or read from the cache.
    """

    def __init__(self, recipe: Recipe, fold: int | str | Fold | None = 0) -> None:
        super().__init__()
        self.fold = fold if isinstance(fold, Fold) else _load_fold(recipe, fold)
        self.train_rows, self.val_rows = self.fold.validation_split
        self.test_rows = self.fold.test

    @property
    def recipe(self) -> Recipe:
        """With the rate, band and window that were chosen from this fold's training clips."""
        return self.fold.recipe

    @property
    def classes(self) -> list[str]:
        return self.fold.dataset.clips.classes

    @property
    def fold_names(self) -> list[str]:
        return self.fold.dataset.folds.names

    @property
    def clips(self) -> pd.DataFrame:
        """`file`, `start`, `end` and `label` of every clip. `train_rows`, `val_rows` and `test_rows` index it."""
        return self.fold.dataset.clips.table.filter(["file", "start", "end", "label", "group"])

    def train_dataloader(self) -> DataLoader:
        loader = crop_loader if self.fold.dataset.task.keeps_time else training_loader
        return self._for_trainer(loader(self.fold, self.train_rows))

    def val_dataloader(self) -> Any:
        if not len(self.val_rows):
            return []
        longest = np.maximum.reduceat(self.fold.features.sizes, self.fold.features.firsts)
        rows = self.val_rows[np.argsort(longest[self.val_rows], kind="stable")]
        return self._for_trainer(self._scoring_loader(rows))

    def test_dataloader(self) -> DataLoader:
        return self._scoring_loader(self._tested_rows())

    def predict_dataloader(self) -> DataLoader:
        return scoring_loader(self.fold, self._tested_rows())

    def _tested_rows(self) -> np.ndarray:
        if not len(self.test_rows):
            raise InputError("With fold=None there are no test clips. Give KFoldDataModule a fold.")
        return self.test_rows

    def _scoring_loader(self, rows: np.ndarray) -> DataLoader:
        return (window_loader if self.fold.dataset.task.keeps_time else scoring_loader)(self.fold, rows)

    def _for_trainer(self, loader: DataLoader) -> DataLoader:
        """With `overfit_batches`, Lightning replaces the sampler, so the batches are drawn beforehand."""
        if not getattr(self.trainer, "overfit_batches", 0):
            return loader
        return DataLoader(Subset(loader.dataset, list(loader.sampler)), None, collate_fn=loader.collate_fn)


def _load_fold(recipe: Recipe, fold: int | str | None) -> Fold:
    if not isinstance(recipe, Recipe):
        raise InputError(f"KFoldDataModule takes the result of load_recipe, not {recipe!r:.80}.")
    dataset, name = load_dataset(recipe), None
    if fold is not None:
        names = dataset.folds.names
        if fold not in (*names, *range(len(names))):
            raise InputError(
                f"fold should be a position from 0 to {len(names) - 1}, or one of the names "
                f"{listing(map(repr, names))}, but is {fold!r}."
            )
        name = fold if isinstance(fold, str) else names[fold]
        dataset = dataset.for_fold(name)
    recipe = with_settings(recipe, dataset)
    network = initial_network(recipe, dataset.clips.classes).to(choose_device(recipe.train.device))
    return Fold(recipe, dataset, Features(network, dataset, recipe.train.cache), name)

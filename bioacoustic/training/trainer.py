"""The Trainer that `fit` builds from a recipe's `train` section."""

import gc
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch import callbacks as stock
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from bioacoustic import console, registry
from bioacoustic.config.settings import TrainSettings
from bioacoustic.errors import InputError
from bioacoustic.models.network import Network
from bioacoustic.training.callbacks import (
    KeepBest,
    RelativeEarlyStopping,
    SaveLast,
    SeedEachEpoch,
    ShowProgress,
    SlimCheckpoints,
    StopIfDiverged,
)
from bioacoustic.training.datamodule import KFoldDataModule
from bioacoustic.training.fold import Choices, Fold
from bioacoustic.training.hard_negatives import hard_negative_rounds
from bioacoustic.training.module import RecipeModule
from bioacoustic.training.processes import launched_by_torchrun
from bioacoustic.training.scoring import clip_logits

GPU_WINDOWS_PER_CHECKPOINT = 50_000

Curves = dict[str, list[float]]


def train_with_lightning(
    fold: Fold, checkpoints: Path, callbacks: Callable[[], list[Any]], loggers: list[Any], test: bool
) -> tuple[Network, Choices, Curves]:
    """Fit the fold, or go on from `checkpoints`. With `test`, callbacks and loggers also see its test."""
    data = KFoldDataModule(fold.recipe, fold)
    module = RecipeModule(fold.recipe, data)
    module.strict_loading, module.schedule_epochs = False, fold.recipe.train.epochs
    device, best_epochs = fold.features.embedder.device, list[int]()

    def logits(rows: np.ndarray) -> np.ndarray:
        return clip_logits(module.to(device).eval().network, fold.features, rows)

    # An estimator takes its own rounds of hard negatives.
    rounds = [data.train_rows] if module.stand_in else hard_negative_rounds(fold, data.train_rows, logits)
    for turn, data.train_rows in enumerate(rounds):
        gc.collect()  # The last Trainer and its optimizer refer to each other, and may hold gigabytes.
        epochs = _epochs(fold, turn)
        folder = checkpoints.with_name(f"{checkpoints.name}-{turn}").resolve()
        last = folder / "last.ckpt"
        with _quiet(), console.progress("Epochs, at most", epochs) as bar:
            trainer = _trainer(module, data, folder, epochs, callbacks(), loggers, bar)
            trainer.fit(module.train(), data, ckpt_path=last if last.is_file() else None, weights_only=True)
        if module.diverged:
            raise InputError(
                f"Training diverged: the loss is not finite in epoch {len(module.curves['train_loss'])}. "
                f"Lower train.learning_rate, which is {module.learning_rate:g}."
            )
        keeps_best = any(isinstance(callback, KeepBest) for callback in trainer.checkpoint_callbacks)
        losses = module.curves.get("val_loss" if keeps_best else "train_loss", [0.0])
        best_epochs.append(int(np.argmin(losses)) + 1 if keeps_best else min(len(losses), epochs))
    if test and len(data.test_rows):
        with _quiet():
            trainer.test(module, data, verbose=False)
    assert module.choices
    module.to(device).eval().zero_grad()
    if not module.network.has_gradients:
        return module.network, module.choices, {}
    return module.network, replace(module.choices, epochs=best_epochs), module.curves


def file_loggers(names: list[str], folder: Path, fold: str) -> list[Any]:
    kinds: dict[str, Any] = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}
    return [kinds[name](folder / name, fold) for name in dict.fromkeys(names)]


def _epochs(fold: Fold, turn: int) -> int:
    """The final model trains for as long as the folds did."""
    chosen = fold.choices.epochs if fold.choices else []
    return chosen[min(turn, len(chosen) - 1)] if chosen else fold.recipe.train.epochs


def _trainer(
    module: RecipeModule,
    data: KFoldDataModule,
    folder: Path,
    epochs: int,
    given: list[Any],
    loggers: list[Any],
    bar: console.Bar,
) -> lightning.Trainer:
    train, device = module.recipe.train, data.fold.features.embedder.device.type
    if not module.network.has_gradients:
        train = train.model_copy(update={"devices": 1, "nodes": 1, "patience": None})
    callbacks = [SeedEachEpoch(module.recipe.seed), *_recipe_callbacks(module), *given]
    if not len(data.val_rows):  # As for the final model, which trains for as long as the folds did.
        callbacks = [each for each in callbacks if not str(getattr(each, "monitor", "")).startswith("val_")]
    averages = any(
        isinstance(each, stock.StochasticWeightAveraging | stock.WeightAveraging) for each in callbacks
    )
    callbacks.append(StopIfDiverged())
    if train.patience and len(data.val_rows) and not averages and not train.fast_dev_run:
        callbacks += [RelativeEarlyStopping(train.patience), KeepBest(folder)]
    callbacks.append(SaveLast(folder, _epochs_per_checkpoint(data, device)))
    if loggers and not any(isinstance(each, stock.LearningRateMonitor) for each in callbacks):
        callbacks.append(stock.LearningRateMonitor("epoch"))
    if train.processes == 1:
        callbacks.append(ShowProgress(bar))
    # Naming the environment keeps Lightning from taking a SLURM job's tasks for its own processes.
    elastic = train.processes > 1 and launched_by_torchrun()
    return lightning.Trainer(
        accelerator=device,
        devices=train.devices,
        num_nodes=train.nodes,
        strategy=_strategy(train, device),
        plugins=[
            TorchElasticEnvironment() if elastic else LightningEnvironment(),
            SlimCheckpoints(folder, module),
        ],
        precision=_precision(train, device),
        gradient_clip_val=train.gradient_clip_val,
        accumulate_grad_batches=train.accumulate_grad_batches,
        fast_dev_run=train.fast_dev_run,
        max_epochs=epochs,
        num_sanity_val_steps=0,
        callbacks=callbacks,
        logger=loggers or False,
        enable_autolog_hparams=False,  # They hold the paths of this computer.
        enable_progress_bar=any(isinstance(each, stock.ProgressBar) for each in callbacks),
        enable_model_summary=any(isinstance(each, stock.ModelSummary) for each in callbacks),
    )


def _epochs_per_checkpoint(data: KFoldDataModule, device: str) -> int:
    """On a GPU, a short epoch takes far less time than writing its checkpoint."""
    windows = data.fold.features.counts[data.train_rows].sum()
    return 1 if device == "cpu" else math.ceil(GPU_WINDOWS_PER_CHECKPOINT / windows)


def _recipe_callbacks(module: RecipeModule) -> list[Any]:
    made = [
        registry.create("callback", spec, module.network.context) for spec in module.recipe.train.callbacks
    ]
    return [each if isinstance(each, lightning.Callback) else each.create() for each in made]


def _strategy(train: TrainSettings, device: str) -> Any:
    if train.processes == 1:
        return "auto"
    backend = "nccl" if device == "cuda" and torch.distributed.is_nccl_available() else "gloo"
    # Plain DDP would run the user's whole script again in each process.
    return DDPStrategy(
        process_group_backend=backend, start_method="popen" if launched_by_torchrun() else "spawn"
    )


def _precision(train: TrainSettings, device: str) -> Any:
    if train.precision != "auto":
        return train.precision
    return "bf16-mixed" if device == "cuda" and torch.cuda.is_bf16_supported(False) else 32


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning's banners and tips are about choices that `fit` makes, not the user."""
    before = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except MisconfigurationException as error:
        raise InputError(f"Lightning refuses these train settings: {error}") from error
    except torch.multiprocessing.ProcessExitedException as error:
        raise InputError(
            "train.devices: a process died. If memory ran out, use fewer. "
            '(A Python script must start its work under `if __name__ == "__main__":`.)'
        ) from error
    except SystemExit as stop:  # Lightning turns Ctrl-C into this.
        raise KeyboardInterrupt from stop
    finally:
        logging.disable(before)

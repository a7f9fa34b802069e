"""Running Lightning's Trainer: quietly, with a progress bar, and so that it can be resumed."""

import copy
import gc
import io
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment

from bioacoustic import console
from bioacoustic.config.settings import TrainSettings
from bioacoustic.models.network import Network
from bioacoustic.storage import write_bytes
from bioacoustic.training.datamodule import FoldDataModule
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.learner import Curves, Learner
from bioacoustic.training.ranks import tell_helpers

CHECKPOINT_SECONDS = 30.0


def train_by_gradient(
    network: Network,
    experiment: Experiment,
    train: np.ndarray,
    validation: np.ndarray,
    epochs: int,
    checkpoint: Path,
) -> tuple[Curves, int]:
    """Train `network` in place and leave it at its best epoch. Gives the curves and that epoch."""
    gc.collect()  # The last Trainer and its optimiser refer to each other, and may hold gigabytes.
    device = network.device
    progress = torch.load(checkpoint, "cpu", weights_only=True) if checkpoint.is_file() else None
    descent = _Descent(train, validation, epochs, checkpoint, progress)
    tell_helpers(descent.help, experiment)
    learner = descent.run(network, experiment)
    network.load_state_dict(learner.best_state, strict=False)
    network.to(device).eval().zero_grad()
    return {name: curve for name, curve in learner.curves.items() if curve}, learner.best_epoch


@dataclass(frozen=True)
class _Descent:
    """What every rank must agree on."""

    train: np.ndarray
    validation: np.ndarray
    epochs: int
    checkpoint: Path
    progress: dict[str, Any] | None

    def help(self, experiment: Experiment) -> None:
        # DDP starts by copying the first rank's weights and buffers over these.
        self.run(copy.deepcopy(experiment.blank), experiment)

    def run(self, network: Network, experiment: Experiment) -> Learner:
        settings, kind = experiment.recipe.train, network.device.type
        learner = Learner(network, experiment.recipe)
        if self.progress:
            learner.resume(self.progress)
        data = FoldDataModule(experiment, self.train, self.validation)
        data.first_epoch = learner.epochs_done
        left = self.epochs - learner.epochs_done
        if left <= 0 or learner.out_of_patience:
            return learner
        with _quiet(), console.progress("Epochs, at most", left) as bar:
            trainer = lightning.Trainer(
                accelerator=kind,
                devices=settings.devices,
                num_nodes=settings.nodes,
                strategy="ddp" if settings.processes > 1 else "auto",
                plugins=_Ranks(settings),
                precision="bf16-mixed" if kind == "cuda" and torch.cuda.is_bf16_supported(False) else 32,
                max_epochs=left,
                limit_val_batches=None if len(self.validation) else 0,
                reload_dataloaders_every_n_epochs=1,
                use_distributed_sampler=False,
                num_sanity_val_steps=0,
                callbacks=[_Progress(bar, self.checkpoint)],
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            trainer.fit(learner.train(), datamodule=data)
        return learner


class _Ranks(LightningEnvironment):
    """The ranks are running already. This also keeps Lightning from taking a SLURM job's tasks for ranks."""

    creates_processes_externally = True

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        rank = torch.distributed.get_rank() if settings.processes > 1 else 0
        self._node, self._local = divmod(rank, settings.devices)

    def node_rank(self) -> int:
        return self._node

    def local_rank(self) -> int:
        return self._local


class _Progress(Checkpoint):
    """Lightning calls a checkpoint callback last, when the module has closed its epoch."""

    def __init__(self, bar: console.Bar, path: Path) -> None:
        self.bar, self.path, self.saved_at = bar, path, time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.bar.advance(1 / trainer.num_training_batches)

    def on_train_epoch_end(self, trainer: lightning.Trainer, learner: Any) -> None:
        if trainer.is_global_zero and time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            content = io.BytesIO()
            torch.save(learner.progress(), content)
            write_bytes(self.path, content.getvalue())
            self.saved_at = time.monotonic()


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning's banners and tips are about choices that this function makes, not the user."""
    before = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SystemExit as stop:  # Lightning turns Ctrl-C into this.
        raise KeyboardInterrupt from stop
    finally:
        logging.disable(before)

"""The callbacks and the checkpoint writer that `fit` gives its Trainer."""

import io
import sys
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from bioacoustic import console
from bioacoustic.storage import write_bytes

LEAST_GAIN = 0.01


class RelativeEarlyStopping(EarlyStopping):
    """Waits for a 1% lower validation loss, by watching its logarithm."""

    def __init__(self, patience: int) -> None:
        super().__init__("log_val_loss", LEAST_GAIN, patience)

    def on_validation_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        loss = trainer.callback_metrics["val_loss"].clamp(min=1e-30)
        module.log(self.monitor, loss.log(), logger=False, sync_dist=True)

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if self.wait_count >= self.patience:  # A fit that was killed just after it had stopped.
            trainer.should_stop = True


class StopIfDiverged(EarlyStopping):
    """Like the next class, it has its own name so that a user can add Lightning's callback beside it."""

    def __init__(self) -> None:
        super().__init__("train_loss", patience=sys.maxsize, check_finite=True)


class SaveLast(ModelCheckpoint):
    def __init__(self, folder: Path, every_n_epochs: int = 1) -> None:
        super().__init__(
            folder,
            "last",
            every_n_epochs=every_n_epochs,
            save_on_train_epoch_end=True,
            enable_version_counter=False,
        )


class KeepBest(ModelCheckpoint):
    """Ends the fit with the weights of the epoch that had the lowest validation loss."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder,
            "best",
            "val_loss",
            save_weights_only=True,
            save_on_train_epoch_end=True,
            enable_version_counter=False,
        )
        self.path = folder / "best.ckpt"

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"dirpath": self.dirpath})  # The run folder may have been moved.

    def on_fit_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if not module.diverged:
            curves = module.curves
            module.load_state_dict(
                torch.load(self.path, "cpu", weights_only=True)["state_dict"], strict=False
            )
            module.curves = curves
        trainer.strategy.barrier()  # The first process may soon delete the file.


class SeedEachEpoch(lightning.Callback):
    """Checkpoints hold no random state, so this is what makes a resumed fit draw the same numbers."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)))


class ShowProgress(lightning.Callback):
    def __init__(self, bar: console.Bar) -> None:
        self.bar = bar

    def on_train_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        self.bar.advance(trainer.current_epoch)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.bar.advance(1 / trainer.num_training_batches)


class SlimCheckpoints(TorchCheckpointIO):
    """Checkpoints in `folder` leave out the frozen weights, which may be most of them."""

    def __init__(self, folder: Path, module: lightning.LightningModule) -> None:
        self.folder = folder
        self.frozen = {name for name, weight in module.named_parameters() if not weight.requires_grad}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path).parent != self.folder:
            return super().save_checkpoint(checkpoint, path, storage_options)
        state = {name: value for name, value in checkpoint["state_dict"].items() if name not in self.frozen}
        torch.save(checkpoint | {"state_dict": state}, content := io.BytesIO())
        write_bytes(Path(path), content.getvalue())

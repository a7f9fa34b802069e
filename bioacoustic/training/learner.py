"""The LightningModule that trains every recipe's gradient-trained parts."""

import math
from typing import Any

import lightning
import torch
import torchmetrics
from torch import Tensor, nn

from bioacoustic import registry
from bioacoustic.config.recipe import Recipe
from bioacoustic.errors import InputError
from bioacoustic.models.network import Network
from bioacoustic.pipeline.augmentations import Augmenter
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.training.datamodule import Batch

PLATEAU_EPOCHS = 4
LEAST_GAIN = 0.01

Curves = dict[str, list[float]]


class Learner(lightning.LightningModule):
    """The learning rate, the best epoch and when to stop all follow from `curves`, so a resumed fit agrees."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.loss = registry.create("loss", recipe.train.loss, network.context)
        self.augment = Augmenter(recipe.augment, network.context)
        context = network.contexts["classifier"]
        # An estimator gives no gradient, so what comes before it is trained through a linear layer.
        self.probe = (
            nn.Linear(context.width, context.classes) if isinstance(network.parts[-1], Estimator) else None
        )
        # NaN must come through, to be reported. The "disable" strategy would also drop the weights.
        self.means = nn.ModuleDict(
            {
                f"{part}_{kind}": torchmetrics.MeanMetric(nan_strategy=math.nan)
                for part in ("train", "val")
                for kind in ("loss", "accuracy")
            }
        )
        self.curves: Curves = {name: [] for name in self.means}
        self.best_state: dict[str, Tensor] = {}
        self.optimizer_state: dict[str, Any] | None = None

    @property
    def epochs_done(self) -> int:
        return len(self.curves["train_loss"])

    @property
    def best_epoch(self) -> int:
        """Counted from 1. The last, unless early stopping is on."""
        losses = self.curves["val_loss"]
        return losses.index(min(losses)) + 1 if losses and self.recipe.train.patience else self.epochs_done

    @property
    def out_of_patience(self) -> bool:
        return _stalls(self.curves["val_loss"])[-1] >= (self.recipe.train.patience or math.inf)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        train = self.recipe.train
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(
            parameters, train.learning_rate, weight_decay=train.weight_decay, fused=True
        )
        if self.optimizer_state:
            optimizer.load_state_dict(self.optimizer_state)
        return optimizer

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(hash((self.recipe.seed, self.epochs_done, self.global_rank)))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.recipe.train.learning_rate * self._rate_factor()

    def _rate_factor(self) -> float:
        train = self.recipe.train
        if train.schedule == "cosine":
            return (1 + math.cos(math.pi * self.epochs_done / train.epochs)) / 2
        stalls = _stalls(self.curves["val_loss"] or self.curves["train_loss"])
        plateaus = sum(stalled > 0 and stalled % PLATEAU_EPOCHS == 0 for stalled in stalls)
        return 0.5**plateaus if train.schedule == "plateau" else 1.0

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if batch.waves is None:
            return batch
        waves, targets = self.augment(batch.waves, batch.targets)
        return Batch(self.network.forward_frozen(waves), None, targets, batch.weights)

    def training_step(self, batch: Batch) -> Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Batch) -> None:
        self._step(batch, "val")

    def _step(self, batch: Batch, part: str) -> Tensor:
        logits = (self.probe or self.network.classify)(self.network.embed(batch.streams)).float()
        losses = self.loss(logits, batch.targets)
        if self.network.context.multilabel:
            right = ((logits > 0) == (batch.targets > 0.5)).all(1)
        else:
            right = logits.argmax(1) == batch.targets.argmax(1)
        self.means[f"{part}_loss"].update(losses.detach(), batch.weights)  # type: ignore[operator]
        self.means[f"{part}_accuracy"].update(right.float(), batch.weights)  # type: ignore[operator]
        return (losses * batch.weights).mean()

    def on_train_epoch_end(self) -> None:
        for name, mean in self.means.items():
            assert isinstance(mean, torchmetrics.Metric)
            if mean.update_called:
                self.curves[name].append(float(mean.compute()))
                mean.reset()
        if not all(math.isfinite(curve[-1]) for curve in self.curves.values() if curve):
            self.trainer.should_stop = True
            if not self.trainer.is_global_zero:  # The user is told once.
                return
            raise InputError(
                f"Training diverged: the loss is not finite in epoch {self.epochs_done}. "
                f"Lower train.learning_rate, which is {self.recipe.train.learning_rate:g}."
            )
        if self.best_epoch == self.epochs_done:
            self.best_state = {name: value.clone() for name, value in self._changing(self.network).items()}
        self.trainer.should_stop = self.out_of_patience

    @staticmethod
    def _changing(module: nn.Module) -> dict[str, Tensor]:
        """The state without its frozen weights, which may be most of it."""
        frozen = {name for name, weight in module.named_parameters() if not weight.requires_grad}
        return {name: value for name, value in module.state_dict().items() if name not in frozen}

    def progress(self) -> dict[str, Any]:
        """All that is needed to go on from the end of this epoch."""
        optimizer = self.trainer.optimizers[0].state_dict()
        return {
            "state": self._changing(self),
            "best": self.best_state,
            "curves": self.curves,
            "optimizer": optimizer,
        }

    def resume(self, progress: dict[str, Any]) -> None:
        self.load_state_dict(progress["state"], strict=False)
        self.best_state, self.curves = progress["best"], progress["curves"]
        self.optimizer_state = progress["optimizer"]


def _stalls(losses: list[float]) -> list[int]:
    """After each epoch, how many have passed since the loss last fell by a share worth having."""
    stalls, best = [0], math.inf
    for loss in losses:
        improved = loss < best * (1 - LEAST_GAIN)
        best = loss if improved else best
        stalls.append(0 if improved else stalls[-1] + 1)
    return stalls

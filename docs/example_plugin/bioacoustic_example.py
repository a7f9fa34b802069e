"""An example plugin. Install its folder with pip, or name this file with --plugin."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.optim.lr_scheduler import LinearLR

from bioacoustic import (
    Augmentation,
    Callback,
    Context,
    Estimator,
    Examples,
    Head,
    Loss,
    Optimizer,
    Scheduler,
    register,
    time_mask,
)


@register("soft_max")
class SoftMax(Head):
    """Each feature's mean over time, weighted towards its peaks. A high `scale` gives the maximum."""

    def __init__(self, context: Context, scale: PositiveFloat = 1.0) -> None:
        super().__init__(context)
        self.scale = scale

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        real = time_mask(lengths, sequence.shape[1])[..., None]
        weights = torch.where(real, self.scale * sequence, -torch.inf).softmax(1)
        return (weights * sequence).sum(1)


@register("centroid")
class Centroid(Estimator):
    """Answers with the class whose mean embedding is nearest."""

    centres: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)

    def fit(self, examples: Examples, **setting: Any) -> None:
        weights = examples.targets.T * examples.weights
        self.keep(centres=weights @ examples.features / weights.sum(1, keepdims=True).clip(min=1e-9))

    def decide(self, features: Tensor) -> Tensor:
        return -(features[:, None] - self.centres).square().mean(2)


@register("hiss")
class Hiss(Augmentation):
    """Adds white noise, up to `level` times the clip's peak."""

    def __init__(self, context: Context, level: PositiveFloat = 0.1) -> None:
        super().__init__(context)
        self.level = level

    def forward(self, waves: Tensor, lengths: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        peaks = waves.abs().amax(1, keepdim=True)
        noise = torch.randn_like(waves) * torch.rand_like(peaks) * peaks * self.level
        return waves + noise * time_mask(lengths, waves.shape[1]), lengths, targets


@register("brier")
class Brier(Loss):
    """The squared error of the probabilities."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.multilabel = context.multilabel

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        probabilities = logits.sigmoid() if self.multilabel else logits.softmax(1)
        return (probabilities - targets).square().sum(1)


@register("rmsprop")
class RmsProp(Optimizer):
    """RMSprop, which averages squared gradients with the decay `alpha`."""

    def __init__(self, context: Context, alpha: PositiveFloat = 0.99) -> None:
        self.alpha = alpha

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(groups, alpha=self.alpha)


@register("linear")
class Linear(Scheduler):
    """The learning rate falls in a straight line, to zero after the last epoch."""

    def create(self, optimizer: torch.optim.Optimizer, epochs: int) -> LinearLR:
        return LinearLR(optimizer, start_factor=1.0, end_factor=0.0, total_iters=epochs)


@register("stop_at_loss")
class StopAtLoss(Callback):
    """Stops training once an epoch's training loss is under `loss`."""

    def __init__(self, context: Context, loss: PositiveFloat = 0.05) -> None:
        self.loss = loss

    def create(self) -> Any:
        # Imported here, so that `predict` and `detect` do not wait for Lightning to load.
        import lightning

        target = self.loss

        class Stop(lightning.Callback):
            def on_train_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
                if trainer.callback_metrics["train_loss"] < target:
                    trainer.should_stop = True

        return Stop()

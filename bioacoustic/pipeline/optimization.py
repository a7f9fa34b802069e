"""Optimizers and learning-rate schedulers."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch.optim import lr_scheduler

from bioacoustic.config.settings import Dropout, Fraction
from bioacoustic.pipeline.base import Context, Optimizer, Scheduler
from bioacoustic.registry import register


@register("adamw")
class AdamW(Optimizer):
    """Adam, with decoupled weight decay."""

    def __init__(self, context: Context, betas: tuple[Dropout, Dropout] = (0.9, 0.999)) -> None:
        self.betas = betas

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, betas=self.betas, fused=True)


@register("sgd")
class Sgd(Optimizer):
    """Stochastic gradient descent with momentum. It needs a larger learning rate than Adam."""

    def __init__(self, context: Context, momentum: Dropout = 0.9) -> None:
        self.momentum = momentum

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, momentum=self.momentum)


@register("constant")
class Constant(Scheduler):
    """The learning rate stays as it is."""

    def create(self, optimizer: torch.optim.Optimizer, epochs: int) -> None:
        return None


@register("cosine")
class Cosine(Scheduler):
    """The learning rate falls along half a cosine, to zero after the last epoch."""

    def create(self, optimizer: torch.optim.Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
        return lr_scheduler.CosineAnnealingLR(optimizer, epochs)


@register("plateau")
class Plateau(Scheduler):
    """Multiplies the learning rate by `factor` after `epochs` without a 1% lower loss."""

    def __init__(self, context: Context, factor: Fraction = 0.5, epochs: PositiveInt = 4) -> None:
        self.factor, self.epochs = factor, epochs

    def create(self, optimizer: torch.optim.Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
        return lr_scheduler.ReduceLROnPlateau(optimizer, "min", self.factor, self.epochs - 1, threshold=0.01)


@register("step")
class Step(Scheduler):
    """Multiplies the learning rate by `factor` every `epochs`."""

    def __init__(
        self, context: Context, factor: Annotated[float, Field(gt=0, le=1)] = 0.1, epochs: PositiveInt = 10
    ) -> None:
        self.factor, self.epochs = factor, epochs

    def create(self, optimizer: torch.optim.Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
        return lr_scheduler.StepLR(optimizer, self.epochs, self.factor)

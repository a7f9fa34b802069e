"""An example plugin. Install its folder with pip, or name this file with --plugin."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bioacoustic import Augmentation, Context, Estimator, Examples, Head, Loss, register, time_mask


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

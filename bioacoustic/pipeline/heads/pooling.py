"""Heads that summarise a sequence without regard to its order."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from bioacoustic.config.settings import Units
from bioacoustic.pipeline.base import Batches, Context, Head
from bioacoustic.pipeline.padding import time_mask
from bioacoustic.pipeline.scaling import DAMPING, Scaler, sample_steps
from bioacoustic.registry import register

Statistic = Literal["mean", "max", "sd"]


def summarise(sequence: Tensor, lengths: Tensor, statistic: Statistic) -> Tensor:
    real = time_mask(lengths, sequence.shape[1])[..., None]
    if statistic == "max":
        return torch.where(real, sequence, -torch.inf).amax(1)
    mean = (sequence * real).sum(1) / lengths[:, None]
    if statistic == "mean":
        return mean
    return (summarise((sequence - mean[:, None]).square(), lengths, "mean") + 1e-8).sqrt()


def attend(sequence: Tensor, lengths: Tensor, energies: Tensor) -> Tensor:
    """Weighted means of the real steps, one for each column of `energies [batch, steps, heads]`."""
    real = time_mask(lengths, sequence.shape[1])[..., None]
    weights = torch.where(real, energies, -torch.inf).softmax(1)
    return (weights.transpose(1, 2) @ sequence).flatten(1)


@register("pool")
class Pool(Head):
    """The `statistics` of each feature over time, joined. Nothing is learnt, so the result is cached."""

    def __init__(
        self,
        context: Context,
        statistics: Annotated[tuple[Statistic, ...], Field(min_length=1)] = ("mean", "max"),
    ) -> None:
        super().__init__(context)
        self.statistics = statistics

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        return torch.cat([summarise(sequence, lengths, statistic) for statistic in self.statistics], dim=1)


@register("attention")
class Attention(Head):
    """Means over time, weighted by a small network with `units` hidden units: one for each of `heads`."""

    def __init__(
        self, context: Context, units: Units = 64, heads: Annotated[int, Field(ge=1, le=64)] = 2
    ) -> None:
        super().__init__(context)
        self.scaler = Scaler(context.width)
        self.energy = nn.Sequential(nn.Linear(context.width, units), nn.Tanh(), nn.Linear(units, heads))

    def adapt(self, batches: Batches) -> None:
        self.scaler.fit(sample_steps(batches), DAMPING)

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        sequence = self.scaler(sequence)
        return attend(sequence, lengths, self.energy(sequence))

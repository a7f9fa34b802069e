"""Standardising features inside the fold."""

import torch
from torch import Tensor, nn

from bioacoustic.pipeline.base import Batches
from bioacoustic.pipeline.padding import time_mask

DAMPING = 0.1
"""The `damping` for features after a ReLU, many of which are nearly always zero."""


class Scaler(nn.Module):
    """Standardises the last axis, by statistics of the training folds."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, rows: Tensor, damping: float = 0.0) -> None:
        """`damping` adds that share of the mean standard deviation to each feature's own."""
        sd, mean = torch.std_mean(rows, dim=0, correction=0)
        self.mean.copy_(mean)
        # A feature that barely moves in training must not explode when it does later.
        self.scale.copy_((sd + damping * sd.mean()).clamp(min=1e-3 * float(sd.mean()) or 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale


def sample_steps(batches: Batches, most_values: int = 20_000_000) -> Tensor:
    """Real steps of the training folds, `[steps, width]`: all of them, or as many as the limit allows."""
    rows, values = [], 0
    for (batch,) in batches():
        steps = batch.values.transpose(1, 2)
        rows.append(steps[time_mask(batch.lengths, steps.shape[1])])
        values += rows[-1].numel()
        if values > most_values:
            break
    return torch.cat(rows)

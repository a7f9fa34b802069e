"""Muon (Jordan et al., 2024): momentum whose matrices are made orthogonal before each step."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bioacoustic.pipeline.base import Context, Optimizer
from bioacoustic.registry import register

_LEAST_SIDE = 20
"""Smaller matrices, such as a first convolution's, are left to AdamW."""


@register("muon")
class Muon(Optimizer):
    """Muon for the matrices before the classifier, at `factor` times the learning rate, and AdamW for the rest.

    A small network that trains from scratch needs fewer steps with it.
    """

    def __init__(self, context: Context, factor: PositiveFloat = 7.0) -> None:
        self.factor = factor

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return _MuonAndAdamW([group | {"factor": self.factor} for group in groups])


class _MuonAndAdamW(torch.optim.AdamW):
    """Torch's own Muon takes no convolutions, and computes in bfloat16, which many CPUs lack."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and group["name"] != "classifier" and _is_matrix(weight):
                    self._step_matrix(weight, group["lr"] * group["factor"], group["weight_decay"])
                    gradients[weight], weight.grad = weight.grad, None  # So that AdamW passes it over.
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _step_matrix(self, weight: Tensor, rate: float, decay: float) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW expects a `step` when it loads a checkpoint.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.1), 0.9).flatten(1)
        rows, columns = ahead.shape
        update = _orthogonal(ahead.T).T * (rows / columns) ** 0.5 if rows > columns else _orthogonal(ahead)
        weight.mul_(1 - rate * decay).sub_(update.reshape_as(weight), alpha=rate)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _LEAST_SIDE


def _orthogonal(wide: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring the singular values near 1."""
    wide = wide / (wide.norm() + 1e-7)
    for _ in range(4):
        square = wide @ wide.T
        wide = torch.addmm(
            wide, torch.addmm(square, square, square, beta=-4.775, alpha=2.0315), wide, beta=3.4445
        )
    return wide

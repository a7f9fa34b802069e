"""Training batch norms on a batch of one."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def allow_single_values(module: nn.Module) -> None:
    """Make each batch norm use its running statistics when it gets one value a channel, which has no variance.

    That happens with a batch of one, and when a window is the only one of its length in its batch.
    """
    for norm in module.modules():
        if isinstance(norm, _BatchNorm) and _pause not in norm._forward_pre_hooks.values():
            norm.register_forward_pre_hook(_pause)
            norm.register_forward_hook(_resume, always_call=True)


def _pause(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    if norm.training and inputs and inputs[0].numel() == norm.num_features:
        norm.training, norm.paused = False, True


def _resume(norm: Any, *_: Any) -> None:
    if getattr(norm, "paused", False):
        norm.training, norm.paused = True, False

"""What the checks of all slots share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bioacoustic.errors import first_line
from bioacoustic.pipeline.base import Context

TOLERANCE = 1e-3

_OUTPUTS = {
    "frontend": ("(features [batch, bands, frames], lengths [batch])", (3, 1)),
    "encoder": ("(sequence [batch, steps, width], lengths [batch])", (3, 1)),
    "head": ("one tensor, [batch, width]", (2,)),
    "frame head": ("one tensor, [batch, steps, width]", (3,)),
    "classifier": ("one tensor of logits, [batch, classes]", (2,)),
    "augmentation": ("(waves [batch, samples], lengths [batch], targets [batch, classes])", (2, 1, 2)),
    "loss": ("one tensor with a loss for each row, [batch], not their mean", (1,)),
}

Build = Callable[[Context], Any]


class BrokenRule(Exception):
    """Its message is the end of a sentence about the component."""


class Unsupported(BrokenRule):
    """The component cannot be built for this context, or cannot take one full window of it."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BrokenRule(otherwise)


@contextmanager
def errors_as(kind: type[BrokenRule], when: str, advice: str = "") -> Iterator[None]:
    """Report an error that the component raises as a broken rule."""
    try:
        yield
    except BrokenRule:
        raise
    except Exception as error:
        raise kind(f"raised an error {when} ({first_line(error)}). {advice}".strip()) from error


def close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool(
        (ours - theirs).abs().max() <= TOLERANCE * ours.abs().max() + 1e-6
    )


def checked_forward(part: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`forward`'s outputs, after checking their form."""
    wanted, axes = _OUTPUTS["frame head" if part.slot == "head" and part.keeps_time else part.slot]
    given = [tensor.clone() for tensor in inputs]
    output = part(*given)
    outputs = output if isinstance(output, tuple) and len(axes) > 1 else (output,)
    shapes = [list(item.shape) if isinstance(item, Tensor) else type(item).__name__ for item in outputs]
    require(
        tuple(item.ndim if isinstance(item, Tensor) else None for item in outputs) == axes
        and all(len(item) == len(inputs[0]) for item in outputs),
        f"must give {wanted}. For input of shape {list(inputs[0].shape)} it gave {', '.join(map(str, shapes))}.",
    )
    require(
        all(item.isfinite().all() for item in outputs),
        "gave NaN or infinite values. A row may be silent or short: guard each log, division and square root.",
    )
    require(
        all(map(torch.equal, given, inputs)),
        "changed its input in place, and others use that input too. Write x = x * 2, not x *= 2.",
    )
    if len(axes) > 1:
        lengths, steps = outputs[1], outputs[0].shape[2 if part.slot == "frontend" else 1]
        require(
            not lengths.is_floating_point() and lengths.min() >= 1 and lengths.max() <= steps,
            f"must give {wanted}, where lengths count each row's real steps: whole numbers from 1 to the "
            f"{steps} that it gave. It gave {lengths.tolist()}.",
        )
    return outputs

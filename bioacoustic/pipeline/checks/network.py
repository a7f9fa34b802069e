"""The rules for front ends, encoders, heads and classifiers."""

import copy
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bioacoustic.pipeline.base import Component, Context
from bioacoustic.pipeline.checks.inputs import example_targets, mixed_batch, padded_batches
from bioacoustic.pipeline.checks.rules import (
    BrokenRule,
    Build,
    Unsupported,
    checked_forward,
    close,
    errors_as,
    require,
)
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.pipeline.padding import Padded, full, unpad


def check_step(build: Build, context: Context) -> None:
    part, batch = build(context), mixed_batch(context)
    with errors_as(Unsupported, "on a full window"), torch.no_grad():
        part(*_inputs(part, full(batch.values[:1].clone())))
    _fit(part, batch, context)
    first = checked_forward(part, *_inputs(part, batch))[0]
    if part.slot == "classifier":
        require(
            first.shape[1] == context.classes,
            f"must give context.classes = {context.classes} logits a row, but gave {first.shape[1]}.",
        )
    require(
        first.requires_grad or not any(weight.requires_grad for weight in part.parameters()),
        "has parameters to train, but no gradient reaches them. Freeze them with requires_grad_(False).",
    )
    with torch.no_grad():
        output = part.step(batch)
        require(
            close(output.values, copy.deepcopy(part).step(batch).values),
            "gives two answers for one input. Use randomness only while self.training is true.",
        )
        require(
            close(output.values, part.learning_part(part.frozen_part(batch)).values),
            "gives other values by frozen_part then learning_part than by forward. Call those two in forward.",
        )
        _check_padding(part, batch, output)
        for other in padded_batches(context):
            _check_padding(part, other, part.step(other), first_row=1)
        require(
            close(output.values, _reloaded(part, build, context).step(batch).values),
            "gives other values after saving and loading. Keep everything random or fitted in parameters or "
            "buffers (register_buffer, or keep in an Estimator), or write it in save_files.",
        )


def _inputs(part: Component, batch: Padded) -> tuple[Tensor, ...]:
    """The batch as the arguments of `forward`."""
    values, lengths = batch
    return {
        "frontend": (values.flatten(1), lengths),
        "encoder": (values, lengths),
        "head": (values.transpose(1, 2), lengths),
        "classifier": (values[..., 0],),
    }[part.slot]


def _fit(part: Component, batch: Padded, context: Context) -> None:
    """Bring the component into a state like the one after training."""
    with torch.no_grad():
        # A bias that starts at zero leaves padding at zero, which hides a missing mask until it is trained.
        for weight in part.parameters():
            if weight.requires_grad and not weight.any():
                weight.uniform_(0, 0.2)
        streams = part.frozen_part(batch) if part.adapts else None
    if streams is not None:
        part.adapt(lambda: iter([streams]))
    if isinstance(part, Estimator):
        targets = example_targets(20 * context.classes, context)
        centres = torch.randn(context.classes, context.width)
        features = torch.randn(len(targets), context.width) + targets @ centres
        examples = Examples(
            features.numpy(), targets.bool().numpy(), np.ones(len(targets)), np.arange(len(targets))
        )
        part.scale_and_fit(examples, part.candidates[0])
    part.eval()


def _check_padding(part: Component, batch: Padded, output: Padded, first_row: int = 0) -> None:
    for row, together in list(zip(unpad(batch), unpad(output), strict=True))[first_row:]:
        length = row.shape[-1]
        advice = "A clip may be that short: pad the input to the least that the layers need."
        with errors_as(BrokenRule, f"on a row of length {length}", advice):
            (alone,) = unpad(part.step(full(row[None])))
        require(
            len(alone) == len(together),
            f"gives {len(together)} features for one length of input and {len(alone)} for another. "
            "Only the time axis may vary.",
        )
        require(
            alone.numel() and alone.isfinite().all(),
            f"gives no steps, or NaN or infinite values, for a row of length {length}. {advice}",
        )
        require(
            close(alone, together),
            f"gives a row of length {length} other values alone than in a batch padded to "
            f"{batch.values.shape[-1]}. A clip's score must not depend on its batch: take no statistics across "
            "rows, and after each layer leave out what lies past each length, with time_mask(lengths, steps).",
        )


def _reloaded(part: Component, build: Build, context: Context) -> Component:
    state = {name: value.contiguous().clone() for name, value in part.state_dict().items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        part.save_files(Path(folder, part.slot))
        loaded = build(replace(context, saved=Path(folder, part.slot)))
    try:
        loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    except RuntimeError as error:
        raise BrokenRule(
            f"cannot load what it saved. Create every parameter and buffer in __init__, at full size. {error}"
        ) from error
    return loaded

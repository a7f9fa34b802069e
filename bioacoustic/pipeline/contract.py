"""What every component of a slot must do, as a check that its author can run."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bioacoustic import registry
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError
from bioacoustic.pipeline.base import Component, Context, Signal
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.pipeline.padding import Padded, full, pad, time_mask, unpad
from bioacoustic.pipeline.specs import check_fit

CONTEXT = Context(sample_rate=16_000, window=16_000, low_hz=0, high_hz=8000, classes=3, width=32, steps=64)
TOLERANCE = 1e-3

_ROW_SHARES = (1.0, 0.61, 0.13, 0.8)
_GIVES = {
    "frontend": ("(features [batch, bands, frames], lengths [batch])", (3, 1)),
    "encoder": ("(sequence [batch, steps, width], lengths [batch])", (3, 1)),
    "head": ("one tensor, [batch, width]", (2,)),
    "classifier": ("one tensor of logits, [batch, classes]", (2,)),
    "augmentation": ("(waves [batch, samples], lengths [batch], targets [batch, classes])", (2, 1, 2)),
    "loss": ("one tensor with a loss for each row, [batch], not their mean", (1,)),
}

Build = Callable[[Context], Any]


class _Broken(Exception):
    """A rule was broken."""


def check_component(
    component: type | str, name: str | None = None, /, context: Context = CONTEXT, **arguments: Any
) -> None:
    """Run a slot's contract on random input: shapes, padding invariance, and saving and loading.

    Give a registered class, or a slot and a name, then the arguments as a recipe would. `context` sets the
    sample rate, window and input size. Raises InputError with the rule that was broken and how to keep it.
    """
    entry = _entry(component, name)
    spec = registry.resolve(entry.slot, {"name": entry.name, **arguments})
    if entry.slot == "frontend" or _signal(entry, spec) == "waveform":
        context = replace(context, width=1, steps=context.window)
    elif entry.slot == "classifier":
        context = replace(context, steps=1)
    sees_labels = entry.slot in ("classifier", "augmentation", "loss")
    for multilabel in (False, True) if sees_labels else (context.multilabel,):
        if rule := broken_rule(entry.slot, spec, replace(context, multilabel=multilabel)):
            raise InputError(f"The {entry.slot} '{entry.name}' {rule}")


def broken_rule(slot: str, spec: registry.Spec, context: Context) -> str | None:
    """The first rule that a component breaks in this context, as the end of a sentence about it."""

    def build(context: Context) -> Any:
        return registry.create(slot, spec, context).eval()

    if slot == "augmentation":
        context = replace(context, width=1, steps=context.window)
    check = {"augmentation": _check_augmentation, "loss": _check_loss}.get(slot, _check_step)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            check(build, context)
    except _Broken as broken:
        return str(broken)
    return None


def _entry(component: type | str, name: str | None) -> registry.Entry:
    if isinstance(component, str):
        if component not in registry.SLOTS:
            raise InputError("Give a class, or a slot and a name, as in check_component('head', 'gru').")
        return registry.lookup(component, name)
    for entry in registry.entries():
        if entry.cls is component:
            return entry
    raise InputError(f'{component.__name__} is not registered. Put @register("its_name") above the class.')


def _signal(entry: registry.Entry, spec: registry.Spec) -> Signal:
    """The input that these arguments can take. It differs only for encoders."""
    if entry.slot != "encoder":
        return "spectrogram"
    try:
        check_fit({"encoder": spec}, "spectrogram")
    except SettingError:
        check_fit({"encoder": spec}, entry.cls.takes or "waveform")
        return "waveform"
    return "spectrogram"


def _require(kept: object, otherwise: str) -> None:
    if not kept:
        raise _Broken(otherwise)


def _same(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool(
        (ours - theirs).abs().max() <= TOLERANCE * ours.abs().max() + 1e-6
    )


def _batch(context: Context) -> Padded:
    """Rows of different lengths and levels. The last is silent."""
    rows = [
        torch.randn(context.width, max(1, round(share * context.steps))) * level
        for share, level in zip(_ROW_SHARES, (0.3, 0.02, 0.1, 0), strict=True)
    ]
    return pad(rows)


def _targets(rows: int, context: Context) -> Tensor:
    return torch.eye(context.classes)[torch.arange(rows) % context.classes]


def _call(part: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`forward`'s outputs, after checking their form."""
    wanted, axes = _GIVES[part.slot]
    given = [tensor.clone() for tensor in inputs]
    output = part(*given)
    outputs = output if isinstance(output, tuple) and len(axes) > 1 else (output,)
    shapes = [list(item.shape) if isinstance(item, Tensor) else type(item).__name__ for item in outputs]
    _require(
        tuple(item.ndim if isinstance(item, Tensor) else None for item in outputs) == axes
        and all(len(item) == len(inputs[0]) for item in outputs),
        f"must give {wanted}. For input of shape {list(inputs[0].shape)} it gave {', '.join(map(str, shapes))}.",
    )
    _require(
        all(item.isfinite().all() for item in outputs),
        "gave NaN or infinite values. A row may be silent or short: guard each log, division and square root.",
    )
    _require(
        all(map(torch.equal, given, inputs)),
        "changed its input in place, and others use that input too. Write x = x * 2, not x *= 2.",
    )
    if len(axes) > 1:
        lengths, steps = outputs[1], outputs[0].shape[2 if part.slot == "frontend" else 1]
        _require(
            not lengths.is_floating_point() and lengths.min() >= 1 and lengths.max() <= steps,
            f"must give {wanted}, where lengths count each row's real steps: whole numbers from 1 to the "
            f"{steps} that it gave. It gave {lengths.tolist()}.",
        )
    return outputs


def _check_step(build: Build, context: Context) -> None:
    part, batch = build(context), _batch(context)
    if part.slot == "classifier":
        batch = full(batch.values)
    _fit(part, batch, context)
    values, lengths = batch
    inputs = {
        "frontend": (values.flatten(1), lengths),
        "encoder": (values, lengths),
        "head": (values.transpose(1, 2), lengths),
        "classifier": (values[..., 0],),
    }[part.slot]
    first = _call(part, *inputs)[0]
    if part.slot == "classifier":
        _require(
            first.shape[1] == context.classes,
            f"must give context.classes = {context.classes} logits a row, but gave {first.shape[1]}.",
        )
    _require(
        first.requires_grad or not any(weight.requires_grad for weight in part.parameters()),
        "has parameters to train, but no gradient reaches them. Freeze them with requires_grad_(False).",
    )
    with torch.no_grad():
        output = part.step(batch)
        _require(
            _same(output.values, copy.deepcopy(part).step(batch).values),
            "gives two answers for one input. Use randomness only while self.training is true.",
        )
        _require(
            _same(output.values, part.learning_part(part.frozen_part(batch)).values),
            "gives other values by frozen_part then learning_part than by forward. Call those two in forward.",
        )
        _check_padding(part, batch, output)
        _require(
            _same(output.values, _reloaded(part, build, context).step(batch).values),
            "gives other values after saving and loading. Keep everything random or fitted in parameters or "
            "buffers (register_buffer, or keep in an Estimator), or write it in save_files.",
        )


def _fit(part: Component, batch: Padded, context: Context) -> None:
    if part.adapts:
        with torch.no_grad():
            streams = part.frozen_part(batch)
        part.adapt(lambda: iter([streams]))
    if isinstance(part, Estimator):
        targets = _targets(20 * context.classes, context)
        features = torch.randn(len(targets), context.width) + targets @ torch.randn(
            context.classes, context.width
        )
        examples = Examples(
            features.numpy(), targets.bool().numpy(), np.ones(len(targets)), np.arange(len(targets))
        )
        part.scale_and_fit(examples, part.candidates[0])
        _require(part.fitted, "kept nothing in fit. Store what it learns with self.keep(name=array).")
    part.eval()


def _check_padding(part: Component, batch: Padded, output: Padded) -> None:
    for row, together in zip(unpad(batch), unpad(output), strict=True):
        (alone,) = unpad(part.step(full(row[None])))
        _require(
            len(alone) == len(together),
            f"gives {len(together)} features for one length of input and {len(alone)} for another. "
            "Only the time axis may vary.",
        )
        _require(
            _same(alone, together),
            f"gives a row of length {row.shape[-1]} other values alone than in a batch padded to "
            f"{batch.values.shape[-1]}. A clip's score must not depend on its batch: take no statistics across "
            "rows, and leave out what lies past each length, with time_mask(lengths, steps).",
        )


def _reloaded(part: Component, build: Build, context: Context) -> Component:
    state = {name: value.contiguous().clone() for name, value in part.state_dict().items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        part.save_files(Path(folder, part.slot))
        loaded = build(replace(context, saved=Path(folder, part.slot)))
    try:
        loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    except RuntimeError as error:
        raise _Broken(
            f"cannot load what it saved. Create every parameter and buffer in __init__, at full size. {error}"
        ) from error
    return loaded


def _check_augmentation(build: Build, context: Context) -> None:
    part, (values, lengths) = build(context).train(), _batch(context)
    inputs = values.flatten(1), lengths, _targets(len(lengths), context)
    for seed in range(8):  # It may act only now and then.
        torch.manual_seed(seed)
        waves, new_lengths, targets = _call(part, *inputs)
        _require(
            targets.shape == inputs[2].shape and targets.min() >= 0 and targets.max() <= 1,
            "must give targets of the shape that came in, from 0 to 1.",
        )
        _require(
            not waves[~time_mask(new_lengths, waves.shape[1])].any(),
            "put sound into the padding. Multiply its waves by time_mask(lengths, waves.shape[1]).",
        )
        torch.manual_seed(seed)
        _require(
            torch.equal(waves, _call(part, *inputs)[0]),
            "gives two answers for one seed. Draw random numbers from torch, not from numpy or random.",
        )


def _check_loss(build: Build, context: Context) -> None:
    part, targets = build(context), _targets(4, context)
    logits = (torch.randn(4, context.classes) * torch.tensor([[1], [1], [1], [200]])).requires_grad_()
    (losses,) = _call(part, logits, targets)
    _require(
        losses.requires_grad and torch.autograd.grad(losses.sum(), logits)[0].isfinite().all(),
        "must have a finite gradient, even for large logits. Use log_softmax or logsigmoid.",
    )
    _require(
        _same(losses[:1], _call(part, logits[:1], targets[:1])[0]),
        "gives a row another loss alone than in a batch. Take no statistics across rows.",
    )
    right, wrong = (_call(part, sign * (6 * targets - 3), targets)[0].sum() for sign in (1, -1))
    _require(right < wrong, "must be lower for right answers than for wrong ones.")

"""The rules for the components that only training uses."""

import io
import math
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.checks.inputs import example_targets, mixed_batch
from bioacoustic.pipeline.checks.rules import BrokenRule, Build, checked_forward, close, errors_as, require
from bioacoustic.pipeline.padding import time_mask

_LEARNING_RATES = {"head": 0.003, "classifier": 0.01}
_OPTIMIZER_STEPS = 20
_EPOCHS = (40, 5, 1)


def check_augmentation(build: Build, context: Context) -> None:
    part, (values, lengths) = build(context).train(), mixed_batch(context)
    inputs = values.flatten(1), lengths, example_targets(len(lengths), context)
    for seed in range(8):  # It may act only now and then.
        torch.manual_seed(seed)
        waves, new_lengths, targets = checked_forward(part, *inputs)
        require(
            targets.shape == inputs[2].shape and targets.min() >= 0 and targets.max() <= 1,
            "must give targets of the shape that came in, from 0 to 1.",
        )
        require(
            not waves[~time_mask(new_lengths, waves.shape[1])].any(),
            "put sound into the padding. Multiply its waves by time_mask(lengths, waves.shape[1]).",
        )
        torch.manual_seed(seed)
        require(
            torch.equal(waves, checked_forward(part, *inputs)[0]),
            "gives two answers for one seed. Draw random numbers from torch, not from numpy or random.",
        )


def check_loss(build: Build, context: Context) -> None:
    part, targets = build(context), example_targets(4, context)
    logits = (torch.randn(4, context.classes) * torch.tensor([[1], [1], [1], [200]])).requires_grad_()
    (losses,) = checked_forward(part, logits, targets)
    require(
        losses.requires_grad and torch.autograd.grad(losses.sum(), logits)[0].isfinite().all(),
        "must have a finite gradient, even for large logits. Use log_softmax or logsigmoid.",
    )
    require(
        close(losses[:1], checked_forward(part, logits[:1], targets[:1])[0]),
        "gives a row another loss alone than in a batch. Take no statistics across rows.",
    )
    right, wrong = (checked_forward(part, sign * (6 * targets - 3), targets)[0].sum() for sign in (1, -1))
    require(right < wrong, "must be lower for right answers than for wrong ones.")


def check_optimizer(build: Build, context: Context) -> None:
    layers, inputs = _layers(), torch.randn(16, 4)
    optimizer = build(context).create(_groups(layers))
    require(
        isinstance(optimizer, torch.optim.Optimizer),
        f"must give a torch.optim.Optimizer from create, but gave {type(optimizer).__name__}.",
    )
    rates = {weight: group.get("lr") for group in optimizer.param_groups for weight in group["params"]}
    require(
        all(
            rates.get(w) == rate for slot, rate in _LEARNING_RATES.items() for w in layers[slot].parameters()
        ),
        "must train every group's params at that group's lr. Pass the groups on as they are.",
    )

    def losses() -> torch.Tensor:
        return torch.stack([layer(inputs).square().mean() for layer in layers.values()])

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = losses().sum()
        loss.backward()
        return loss

    before = losses()
    for _ in range(_OPTIMIZER_STEPS):
        optimizer.step(closure=closure)
    require(
        (losses() < before).all(),
        "must lower the loss of a linear layer. Its step must call the closure, and then move every group.",
    )
    build(context).create(_groups(_layers())).load_state_dict(_saved_state(optimizer))


def check_scheduler(build: Build, context: Context) -> None:
    def start(epochs: int) -> tuple[torch.optim.Optimizer, Any]:
        optimizer = torch.optim.SGD(_groups(_layers()))
        return optimizer, build(context).create(optimizer, epochs)

    for epochs in _EPOCHS:
        optimizer, scheduler = start(epochs)
        if scheduler is None:
            continue
        require(
            isinstance(scheduler, LRScheduler) and scheduler.optimizer is optimizer,
            "must give None or an LRScheduler of the optimizer that create is given.",
        )
        done = epochs // 2
        _rates(scheduler, done)
        resumed_optimizer, resumed = start(epochs)
        resumed_optimizer.load_state_dict(_saved_state(optimizer))
        resumed.load_state_dict(_saved_state(scheduler))
        require(
            _rates(scheduler, epochs - done) == _rates(resumed, epochs - done),
            "gives other learning rates after saving and loading. Keep all that changes in its state_dict.",
        )


def check_callback(build: Build, context: Context) -> None:
    from lightning import Callback

    part = build(context)
    callback = part if isinstance(part, Callback) else part.create()
    require(
        isinstance(callback, Callback),
        f"must give a lightning.Callback from create, but gave {type(callback).__name__}.",
    )
    _saved_state(callback)


def _layers() -> nn.ModuleDict:
    return nn.ModuleDict({slot: nn.Linear(4, 3) for slot in _LEARNING_RATES})


def _groups(layers: nn.ModuleDict) -> list[dict[str, Any]]:
    return [
        {"name": slot, "params": list(layers[slot].parameters()), "lr": rate, "weight_decay": 0.0}
        for slot, rate in _LEARNING_RATES.items()
    ]


def _rates(scheduler: LRScheduler, epochs: int) -> list[float]:
    """The learning rates that each of the next epochs is trained with, while the loss stays level."""
    rates: list[float] = []
    for _ in range(epochs):
        rates += [float(group["lr"]) for group in scheduler.optimizer.param_groups]
        scheduler.optimizer.step()
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step(1.0)
        else:
            scheduler.step()
    require(all(0 <= rate < math.inf for rate in rates), "gave a negative, NaN or infinite learning rate.")
    return rates


def _saved_state(owner: Any) -> Any:
    """The state dict, as it comes back from a checkpoint."""
    file = io.BytesIO()
    advice = "Its state_dict may hold only tensors, numbers, text, lists and dicts."
    with errors_as(BrokenRule, "when its state was saved and loaded", advice):
        torch.save(owner.state_dict(), file)
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)

from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from bioacoustic import (
    Augmentation,
    Callback,
    Classifier,
    Context,
    Encoder,
    Estimator,
    Frontend,
    Head,
    InputError,
    Loss,
    Optimizer,
    Scheduler,
    check_component,
    register,
    registry,
    time_mask,
)
from bioacoustic.pipeline.checks.inputs import trial_lengths
from bioacoustic.pipeline.contract import broken_rule

TRUNK = {"pretrained": False, "stage": 2}
BRANCHES = {
    "a": {"encoder": "identity", "head": "attention"},
    "b": {"frontend": "mfcc", "encoder": "identity", "head": "pool"},
}
VARIANTS = {
    "run": [],  # Its own tests check it, with a run to read.
    "timm": [TRUNK, TRUNK | {"trainable": "last_block", "size": [32, 32]}],
    "parallel": [{"branches": {"a": BRANCHES["a"]}}, {"branches": BRANCHES}],
    "vit": [{"model": "vit_tiny_patch16_224", "pretrained": False, "layer": 1}],
    "lstm": [{}, {"bidirectional": True, "attention": True}],
    "gru": [{}, {"bidirectional": True, "shortcut": True, "project": 8}],
    "mel_pcen": [{}, {"highpass_hz": 300}],
    "mfcc": [{}, {"deltas": True}],
    # These need a model's files, and are checked beside the tests that make them.
    "transformers": [],
    "onnx": [],
    "birdnet": [],
    "perch": [],
}


@pytest.mark.parametrize(
    ("slot", "name", "arguments"),
    [
        (entry.slot, entry.name, arguments)
        for entry in registry.entries()
        if entry.origin == registry.BUILT_IN
        for arguments in VARIANTS.get(entry.name, [{}])
    ],
)
def test_every_built_in_keeps_its_contract(slot, name, arguments):
    check_component(slot, name, **arguments)


def checked(cls, monkeypatch, **arguments):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    check_component(register("faulty")(cls), **arguments)


@pytest.mark.parametrize(
    ("base", "forward", "lesson"),
    [
        (Frontend, lambda waves, lengths: waves[:, None], r"must give \(features"),
        (Frontend, lambda waves, lengths: (waves[:, None].abs().log(), lengths), "silent"),
        (Frontend, lambda waves, lengths: (waves[:, None, ::2], lengths), "real steps"),
        (Frontend, lambda waves, lengths: (waves.mul_(2)[:, None], lengths), "in place"),
        (Encoder, lambda values, lengths: (values.mT - values.mean(), lengths), "alone than in a batch"),
        (Head, lambda sequence, lengths: sequence.mean(1), "time_mask"),
        (Head, lambda sequence, lengths: sequence.flatten(1), "Only the time axis"),
        (Head, lambda sequence, lengths: torch.rand(len(sequence), 4), "two answers"),
        (Classifier, lambda embedding: embedding, "context.classes = 3"),
        (Augmentation, lambda waves, *rest: (waves + 1, *rest), "into the padding"),
        (Augmentation, lambda waves, *rest: (waves * np.random.default_rng().random(), *rest), "from torch"),
        (Loss, lambda logits, targets: (logits - targets).square().mean(), "not their mean"),
        (Loss, lambda logits, targets: (logits * targets).sum(1), "lower for right answers"),
    ],
)
def test_a_fault_is_named_with_its_remedy(base, forward, lesson, monkeypatch):
    with pytest.raises(InputError, match=f"The {base.slot} 'faulty' .*{lesson}"):
        checked(type("Faulty", (base,), {"forward": staticmethod(forward)}), monkeypatch)


def test_state_that_would_not_be_saved_is_found(monkeypatch):
    class Projection(Head):
        def __init__(self, context):
            super().__init__(context)
            self.matrix = torch.randn(context.width, 4)

        def forward(self, sequence, lengths):
            return sequence[:, 0] @ self.matrix

    with pytest.raises(InputError, match="after saving and loading"):
        checked(Projection, monkeypatch)


def test_an_estimator_must_keep_what_it_learns(monkeypatch):
    class Forgetful(Estimator):
        def fit(self, examples):
            self.centre = examples.features.mean(0)

    with pytest.raises(InputError, match=r"self\.keep"):
        checked(Forgetful, monkeypatch)
    with pytest.raises(InputError, match="Head is not registered"):
        check_component(Head)


def strided_cnn(layers, masked):
    """Each layer is `(kind, kernel, stride, padding)`. The lengths that it gives are right."""

    class Strided(Encoder):
        def __init__(self, context):
            super().__init__(context)
            self.first = nn.Conv1d(context.width, 4, 1)
            self.layers = nn.ModuleList(
                nn.Conv1d(4, 4, *sizes) if kind == "conv" else nn.MaxPool1d(*sizes) for kind, *sizes in layers
            )

        def forward(self, features, lengths):
            values = self.first(features).abs() * time_mask(lengths, features.shape[2])[:, None]
            for layer, (_, kernel, stride, padding) in zip(self.layers, layers, strict=True):
                values = layer(nn.functional.pad(values, (0, max(0, kernel - values.shape[2])))).abs()
                lengths = (lengths.clamp(min=kernel) + 2 * padding - kernel) // stride + 1
                if masked:
                    values = values * time_mask(lengths, values.shape[2])[:, None]
            return values.mT, lengths

    return Strided


STRIDED = [
    [("conv", 3, 2, 1)] * 2,
    [("conv", 3, 2, 1)] * 3,
    [("conv", 3, 3, 1)] * 2,
    [("conv", 5, 4, 2)] * 2,
    [("conv", 2, 2, 0), ("conv", 3, 2, 1)],
    [("conv", 3, 3, 0), ("conv", 3, 3, 1)],
    [("conv", 4, 4, 0), ("conv", 3, 4, 1)],
    [("pool", 2, 2, 0), ("conv", 3, 2, 1)],
    [("conv", 3, 2, 1), ("pool", 3, 2, 1)],
    [("pool", 5, 4, 2), ("pool", 3, 4, 1)],
]


@pytest.mark.parametrize("layers", STRIDED, ids=str)
def test_a_strided_cnn_fails_at_every_size_unless_it_is_masked(layers, monkeypatch):
    with pytest.raises(InputError, match="alone than in a batch"):
        checked(strided_cnn(layers, masked=False), monkeypatch)
    context = Context(16_000, 16_000, 0, 8000, classes=3, width=8)
    for steps in (32, 63, 64, 100, 256, 313):  # As `fit` checks it, at the sizes of some data.
        assert "alone than in a batch" in broken_rule(
            "encoder", {"name": "faulty"}, replace(context, steps=steps)
        )
    check_component(register("masked")(strided_cnn(layers, masked=True)))


@pytest.mark.parametrize("steps", [19, 64, 101, 256, 1000, 16_000, 132_300])
def test_the_trial_lengths_have_every_remainder(steps):
    lengths = trial_lengths(steps)
    assert len(lengths) <= 18 and all(0 < length < steps for length in lengths)
    for stride in (*range(2, 11), 12, 16):
        assert {length % stride for length in lengths} == set(range(stride))


@pytest.mark.parametrize(
    ("base", "forward", "lesson"),
    [
        (
            Encoder,
            lambda values, lengths: (nn.functional.avg_pool1d(values, 4).mT, (lengths // 4).clamp(min=1)),
            "length [123] .*may be that short",
        ),
        (
            Head,
            lambda steps, lengths: torch.stack(
                [row[:n].std(0) for row, n in zip(steps, lengths, strict=True)]
            ),
            "NaN",
        ),
        (Classifier, lambda embedding: embedding[:, :3], "context.classes = 1"),
        (Loss, lambda logits, targets: -(logits.log_softmax(1) * targets).sum(1), "lower for right answers"),
        (Head, lambda sequence, lengths: 1 / 0, "on a full window .ZeroDivisionError"),
    ],
)
@pytest.mark.filterwarnings("ignore:std")
def test_a_fault_that_shows_only_at_some_sizes_is_found(base, forward, lesson, monkeypatch):
    with pytest.raises(InputError, match=lesson):
        checked(type("Faulty", (base,), {"forward": staticmethod(forward)}), monkeypatch)


def test_a_missing_mask_is_found_behind_a_bias_that_starts_at_zero(monkeypatch):
    class Normalised(Head):
        def __init__(self, context):
            super().__init__(context)
            self.norm = nn.LayerNorm(context.width)

        def forward(self, sequence, lengths):
            return self.norm(sequence).sum(1) / lengths[:, None]

    with pytest.raises(InputError, match="alone than in a batch"):
        checked(Normalised, monkeypatch)


def test_sizes_that_a_component_is_not_made_for_are_skipped(monkeypatch):
    class Wide(Head):
        def forward(self, sequence, lengths):
            return sequence[:, 0] @ torch.ones(128, 2)

    checked(Wide, monkeypatch)
    with pytest.raises(InputError, match=r"(?s)on a full window.*width=5,"):
        check_component(Wide, context=Context(8000, 8000, 0, 4000, classes=2, width=5, steps=10))


class Forgetful(lr_scheduler.StepLR):
    def state_dict(self):
        return {}


class WithFunction(lightning.Callback):
    def state_dict(self):
        return {"function": lambda: None}


@pytest.mark.parametrize(
    ("base", "create", "lesson"),
    [
        (Optimizer, lambda groups: torch.optim.SGD, "must give a torch.optim.Optimizer"),
        (Optimizer, lambda groups: torch.optim.SGD(groups[:1]), "every group's params"),
        (Optimizer, lambda groups: torch.optim.SGD([group | {"lr": 0.01} for group in groups]), "group's lr"),
        (Optimizer, lambda groups: torch.optim.SGD(groups, maximize=True), "lower the loss"),
        (Scheduler, lambda optimizer, epochs: lambda epoch: 1, "None or an LRScheduler"),
        (
            Scheduler,
            lambda optimizer, epochs: lr_scheduler.LambdaLR(optimizer, lambda n: 1 - n / 10),
            "negative",
        ),
        (
            Scheduler,
            lambda optimizer, epochs: lr_scheduler.StepLR(optimizer, epochs // 3),
            "ZeroDivisionError",
        ),
        (Scheduler, lambda optimizer, epochs: Forgetful(optimizer, 7), "after saving and loading"),
        (Callback, lambda: lightning.Callback, "must give a lightning.Callback"),
        (Callback, WithFunction, "state_dict may hold only"),
    ],
)
def test_a_fault_in_a_training_component_is_named(base, create, lesson, monkeypatch):
    with pytest.raises(InputError, match=f"The {base.slot} 'faulty' .*{lesson}"):
        checked(type("Faulty", (base,), {"create": staticmethod(create)}), monkeypatch)


def test_a_lightning_callback_is_checked_with_or_without_a_context(monkeypatch):
    made = []

    class Plain(lightning.Callback):
        def __init__(self, every: int = 1):
            made.append(every)

    class Informed(lightning.Callback):
        def __init__(self, context):
            made.append(context.sample_rate)

    checked(Plain, monkeypatch, every=7)
    check_component(register("informed")(Informed))
    check_component(register("bare")(type("Bare", (lightning.Callback,), {})))
    assert {7, 16_000} <= set(made)

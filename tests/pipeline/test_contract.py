import numpy as np
import pytest
import torch

from bioacoustic import (
    Augmentation,
    Classifier,
    Encoder,
    Estimator,
    Frontend,
    Head,
    InputError,
    Loss,
    check_component,
    register,
    registry,
)

TRUNK = {"pretrained": False, "stage": 2}
BRANCHES = {
    "a": {"encoder": "identity", "head": "attention"},
    "b": {"frontend": "mfcc", "encoder": "identity", "head": "pool"},
}
VARIANTS = {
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


def checked(cls, monkeypatch):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    check_component(register("faulty")(cls))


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

import pytest
import torch

from bioacoustic import Context, registry
from bioacoustic.pipeline.padding import full, pad

CONTEXT = Context(8000, 8000, 0, 4000, classes=8)
NAMES = [entry.name for entry in registry.entries("augmentation") if entry.origin == registry.BUILT_IN]


def apply(name, batch, **arguments):
    torch.manual_seed(0)
    return registry.create("augmentation", {"name": name, "p": 1, **arguments}, CONTEXT)(*batch, torch.eye(8))


@pytest.mark.parametrize("name", NAMES)
def test_an_augmentation_changes_audio_only_as_often_as_asked_and_leaves_padding_empty(name):
    batch = pad([torch.randn(length) for length in (8000, 5000, 3000, 2000, 1000, 700, 300, 1)])
    waves, lengths, _ = apply(name, batch)
    assert (waves != batch.values).any(1).sum() >= 5
    assert waves.isfinite().all()
    assert not any(row[length:].any() for row, length in zip(waves, lengths, strict=True))
    assert torch.equal(apply(name, batch, p=0)[0], batch.values)


def test_background_is_added_at_the_ratio_asked_for():
    batch = full(torch.randn(8, 8000) * torch.logspace(-3, 0, 8)[:, None])
    added = apply("background", batch, snr_db=(10, 10))[0] - batch.values
    torch.testing.assert_close(
        20 * torch.log10(batch.values.std(1) / added.std(1)), torch.full((8,), 10.0), atol=0.01, rtol=0
    )


def test_mixup_blends_labels_as_it_blends_audio():
    tones = torch.sin(2 * torch.pi * torch.arange(1, 9)[:, None] * 100 * torch.arange(8000) / 8000)
    waves, _, targets = apply("mixup", full(tones))
    torch.testing.assert_close(waves, targets @ tones, atol=1e-3, rtol=0)
    assert (targets.diag() >= 0.5).all()

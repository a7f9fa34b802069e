import numpy as np
import pytest
import torch
from torch import nn

from bioacoustic import Context, InputError, registry
from bioacoustic.pipeline.padding import full


def head(width=6, **arguments):
    torch.manual_seed(0)
    context = Context(8000, 8000, 0, 4000, 2, width=width)
    return registry.create("head", {"name": "band_lstm", "units": 4, "bands": 2} | arguments, context).eval()


def embed(head, sequence):
    return head(sequence, torch.full((len(sequence),), sequence.shape[1]))


@torch.no_grad()
def test_each_band_is_read_by_torchs_bidirectional_lstm_without_its_mean_or_padding():
    ours, sequence, lengths = head(gain=2), torch.randn(3, 9, 6) + 5, [9, 4, 1]
    reference = nn.LSTM(4, 4, bidirectional=True)
    ahead, back = (direction.state_dict() for direction in ours.directions)
    reference.load_state_dict(ahead | {f"{name}_reverse": value for name, value in back.items()})
    for embedding, steps, length in zip(
        ours(sequence, torch.tensor(lengths)), sequence, lengths, strict=True
    ):
        steps, expected = steps[:length], []
        for band in (steps - steps.mean(0)).split(3, dim=1):
            states, _ = reference(ours.project(band))
            expected += [2 * states.mean(0), 2 * states.amax(0)]
        expected += [steps.mean(0), steps.amax(0), steps.std(0, correction=0)]
        np.testing.assert_allclose(embedding, torch.cat(expected), atol=2e-4)


@torch.no_grad()
def test_each_statistic_has_one_scale():
    ours, sequence = head(), torch.randn(200, 9, 6) * torch.arange(1, 7)
    ours.adapt(lambda: ([full(part.transpose(1, 2))] for part in sequence.split(64)))
    pooled = embed(ours, sequence)[:, -18:].view(200, 3, 6)
    for scaled, raw in zip(
        pooled.unbind(1), (sequence.mean(1), sequence.amax(1), sequence.std(1, correction=0)), strict=True
    ):
        expected = (raw - raw.mean(0)) / raw.var(0, correction=0).mean().sqrt()
        np.testing.assert_allclose(scaled, expected, atol=1e-4)


def test_training_learns_an_order_that_pooling_cannot_see():
    ours, classifier = head(), nn.Linear(50, 2)

    def examples(count):
        rising, labels = torch.randn(count, 8, 6).sort(1).values, torch.arange(count) % 2
        return torch.where(labels[:, None, None] == 1, rising.flip(1), rising), labels

    optimizer = torch.optim.Adam([*ours.train().parameters(), *classifier.parameters()], 0.02)
    for sequence, labels in map(examples, [32] * 30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(embed(ours, sequence)), labels).backward()
        optimizer.step()
    sequence, labels = examples(200)
    assert (classifier(embed(ours.eval(), sequence)).argmax(1) == labels).float().mean() > 0.95


def test_training_hides_the_pooled_steps_of_whole_windows():
    hidden = embed(head().train(), torch.randn(1000, 3, 6))[:, -18:] == 0
    assert hidden.all(1).float().mean() == pytest.approx(0.75, abs=0.05)
    assert (hidden.any(1) == hidden.all(1)).all()


def test_bands_must_divide_the_features():
    with pytest.raises(InputError, match=r"bands.*7 features"):
        head(width=7)

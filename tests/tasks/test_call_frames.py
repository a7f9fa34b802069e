import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic import Context, registry
from bioacoustic.pipeline.crops import END, HIGH, LOW, START, Crops
from bioacoustic.tasks.call_frames import Steps, distinct, frame_loss, peaks

CONTEXT = Context(8000, 8000, 0, 4000, classes=2, call_seconds=0.04)
AUGMENTATIONS = [
    entry.name for entry in registry.entries("augmentation") if entry.origin == registry.BUILT_IN
]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), max_size=30))
def test_repeats_are_dropped_as_comparing_every_pair_would(boxes):
    start, length = np.array(boxes, float).reshape(-1, 2).T
    end, score, kept = start + length, np.random.default_rng(0).random(len(start)), []
    for one in np.argsort(-score):
        shared = np.minimum(end[kept], end[one]) - np.maximum(start[kept], start[one])
        if not (shared > np.minimum(length[kept], length[one]) / 2).any():
            kept.append(one)
    assert sorted(distinct(start, end, score)) == sorted(kept)


def test_the_loss_is_least_for_outputs_that_decode_to_the_marked_calls():
    """Two calls of one class overlap, inside a call of another class that is ten times as long."""
    calls = torch.tensor([[[30, 42, 0.2, 0.4, 0], [39, 51, 0.3, 0.5, 0], [4, 124, 0.6, 0.9, 1]]])
    crops = Crops(
        torch.zeros(1, 4, 128), torch.zeros(1, 4, 1), calls, torch.ones(1, 128, dtype=torch.bool), 128
    )
    outputs = torch.zeros(1, 64, 12, requires_grad=True)
    optimizer = torch.optim.Adam([outputs], 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        frame_loss(Steps.of(outputs, 2, 20), crops, 2, 20)[0].backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.99
    _, labels, scores, boxes = peaks(Steps.of(outputs.detach(), 2, 20), torch.tensor([64]), 0.5)
    kept = np.concatenate(
        [
            np.flatnonzero(labels == label)[
                distinct(*boxes[labels == label, :2].numpy().T, scores[labels == label].numpy())
            ]
            for label in (0, 1)
        ]
    )
    assert boxes[kept, :2].numpy() == pytest.approx(calls[0, :, :2].numpy(), abs=1.5)
    assert boxes[kept, 2:].numpy() == pytest.approx(calls[0, :, 2:4].numpy(), abs=0.03)


def test_unknown_frames_teach_nothing():
    known = torch.arange(64)[None] < 32
    crops = Crops(
        torch.zeros(1, 4, 64), torch.zeros(1, 4, 1), torch.tensor([[[4, 14, 0, 1, 0.0]]]), known, 64
    )
    outputs = torch.ones(1, 32, 6, requires_grad=True)
    frame_loss(Steps.of(outputs, 2, 10), crops, 2, 10)[0].backward()
    assert outputs.grad[0, :16, 0].all() and not outputs.grad[0, 16:].any()


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_moves_the_boxes_with_the_sound(name):
    torch.manual_seed(0)
    levels, calls = torch.zeros(8, 65, 256), torch.zeros(8, 1, 5)
    for row in range(8):
        levels[row, 24:41, 110 + row : 131 + row] = 40
        calls[row, 0] = torch.tensor([110 + row, 130 + row, 24 / 64, 40 / 64, row])
    before = Crops(levels, torch.zeros(8, 65, 1), calls, torch.ones(8, 256, dtype=torch.bool), 128)
    after = registry.create("augmentation", {"name": name, "p": 1}, CONTEXT).change_crops(before).middle()
    assert not torch.equal(after.features, before.middle().features) or name == "gain"
    for levels, boxes, known in zip(after.levels, after.calls, after.known, strict=True):
        bands, frames = np.nonzero(levels.numpy() > 22)
        boxes = boxes[boxes[:, -1] >= 0].numpy()
        start, end, low, high = (
            boxes[:, START].min(),
            boxes[:, END].max(),
            boxes[:, LOW].min(),
            boxes[:, HIGH].max(),
        )
        if known.all() and "mask" not in name:
            assert [frames.min(), frames.max()] == pytest.approx([start, end], abs=1.2)
            assert [bands.min(), bands.max()] == pytest.approx([64 * low, 64 * high], abs=1.2)
        assert ((frames >= start - 1) & (frames <= end + 1)).all()


@pytest.mark.parametrize(("second", "mixes"), [([25, 45, 0, 1, 0], False), ([60, 80, 0, 1, 0], True)])
def test_no_call_is_mixed_onto_another_of_its_class(second, mixes):
    torch.manual_seed(0)
    calls = torch.tensor([[[10, 30, 0, 1, 0.0]], [second]]).repeat(8, 1, 1)
    crops = Crops(torch.ones(16, 4, 128), torch.zeros(16, 4, 1), calls, torch.ones(16, 128, dtype=bool), 128)
    mixed = registry.create("augmentation", {"name": "mixup", "p": 1}, CONTEXT).change_crops(crops)
    assert (mixed.calls[:, 1, -1] == 0).any() == mixes

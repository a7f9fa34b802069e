import numpy as np
import pytest
from scipy.special import expit, softmax

from bioacoustic.tasks.calibration import platt_scaling, temperature_scaling
from bioacoustic.training.weighting import clip_weights


def test_overconfident_logits_are_brought_back():
    random = np.random.default_rng(0)
    true = random.normal(0, 2, (4000, 5))
    targets = random.multinomial(1, softmax(true, axis=1)).astype(bool)
    scale, offset = temperature_scaling(4 * true, targets, np.ones(4000))
    assert scale == pytest.approx(0.25, rel=0.1)
    assert not offset.any()


def test_each_label_gets_its_own_slope_and_offset():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1, (8000, 2))
    targets = random.random((8000, 2)) < expit(logits * [3, 1] + [-2, 1])
    scale, offset = platt_scaling(logits, targets, np.ones(8000))
    assert [*scale, *offset] == pytest.approx([3, 1, -2, 1], abs=0.2)


def test_ten_right_answers_do_not_promise_certainty():
    targets = np.eye(2, dtype=bool)[np.arange(10) % 2]
    scale, _ = temperature_scaling(targets * 1.0, targets, np.ones(10))
    assert expit(scale[0]) == pytest.approx(11 / 12, abs=0.01)


def test_weights_even_out_classes_and_then_groups():
    targets, groups = np.eye(2, dtype=bool)[[0, 0, 0, 1]], np.array([0, 0, 1, 0])
    assert clip_weights(targets, groups, "none") == pytest.approx([1, 1, 1, 1])
    assert clip_weights(targets, groups, "classes") == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])
    assert clip_weights(targets, groups, "groups") == pytest.approx([0.5, 0.5, 1, 2])


def test_a_rare_class_that_is_ranked_well_gets_predicted():
    targets = np.arange(406)[:, None] >= np.array([0, 400])
    targets[400:, 0] = False
    margin = np.random.default_rng(0).normal(np.where(targets[:, 1], -0.5, -1), 0.12)
    logits = np.column_stack([-margin, margin])

    def answers(sizes):
        scale, offset = temperature_scaling(logits, targets, np.ones(406), sizes)
        return (logits * scale + offset).argmax(axis=1)

    assert not answers(None).any()
    balanced = answers(np.array([400, 6]))
    assert balanced[400:].sum() >= 5 and balanced[:400].sum() <= 12

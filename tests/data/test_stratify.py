import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.data.stratify import inner_folds, stratified_parts, validation_split, with_background

rows = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 12)), min_size=1, max_size=50)


def multilabel(rows):
    """Each row is (its three labels as bits, its unit)."""
    labels, units = np.array(rows).T
    return (labels[:, None] >> np.arange(3)) % 2 == 1, units


def check(train, held, targets, units):
    assert sorted([*train, *held]) == list(range(len(units)))
    assert not set(units[train]) & set(units[held])
    kinds = with_background(targets)
    np.testing.assert_array_equal(kinds[train].any(axis=0), kinds.any(axis=0))


@given(rows, st.floats(0.01, 0.99), st.integers(0, 9))
def test_validation_keeps_units_whole_and_every_class_in_training(rows, share, seed):
    targets, units = multilabel(rows)
    check(*validation_split(targets, units, share, seed), targets, units)


@given(rows, st.integers(2, 6), st.integers(0, 9))
def test_inner_folds_hold_out_no_clip_twice(rows, count, seed):
    targets, units = multilabel(rows)
    folds = inner_folds(targets, units, count, seed)
    for train, held in folds:
        check(train, held, targets, units)
        assert len(held)
    held = [row for _, rows in folds for row in rows]
    assert len(held) == len(set(held))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(2, 7), st.integers(0, 9))
def test_single_clips_are_spread_evenly_in_every_class(sizes, count, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    parts = stratified_parts(
        np.eye(len(sizes), dtype=bool)[labels], np.arange(len(labels)), [1] * count, seed
    )
    for label in range(len(sizes)):
        assert np.ptp(np.bincount(parts[labels == label], minlength=count)) <= 1


def test_validation_gets_its_share_of_each_class():
    targets = np.eye(2, dtype=bool)[[0] * 400 + [1] * 40]
    _, held = validation_split(targets, np.arange(440), 0.15, 0)
    assert list(targets[held].sum(axis=0)) == pytest.approx([60, 6], abs=1)


def test_validation_is_empty_only_when_nothing_can_be_spared():
    targets = np.eye(2, dtype=bool)[[0, 0, 1, 1]]
    assert len(validation_split(targets, np.array([0, 1, 2, 2]), 0.15, 0)[1]) == 1
    assert len(validation_split(targets, np.array([0, 0, 1, 1]), 0.15, 0)[1]) == 0
    assert inner_folds(targets, np.array([0, 0, 1, 1]), 3, 0) == []

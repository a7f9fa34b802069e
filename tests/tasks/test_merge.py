from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.tasks.merge import merge_windows


def merged(scores, window, hop, threshold=0.5):
    scores = np.array(scores, float)
    start = np.flatnonzero(scores >= threshold) * hop
    return merge_windows(start, start + window, scores[scores >= threshold], hop)


def spans(events):
    return [(event.start, event.end) for event in events]


def test_windows_that_do_not_overlap_are_joined_end_to_end():
    events = merged([0.99, 0.6, 0.99, 0.1, 0.7], window=2, hop=2)
    assert spans(events) == [(0, 6), (8, 10)]
    assert [event.score for event in events] == [0.99, 0.7]


@pytest.mark.parametrize(("begins", "ends", "share"), [(10, 11.5, 1), (10, 20, 1e-6)])
def test_the_event_is_where_the_sound_is_and_not_where_the_windows_are(begins, ends, share):
    start = np.arange(300) / 10
    held = (np.minimum(start + 2, ends) - np.maximum(start, begins)) / min(ends - begins, 2)
    assert spans(merged(held >= share - 1e-9, window=2, hop=0.1)) == [pytest.approx((begins, ends), abs=0.11)]


def test_a_dip_parts_two_calls_even_above_the_threshold():
    first, second = merged([0.99, 0.999, 0.99, 0.7, 0.99, 0.999, 0.99], window=2, hop=0.5)
    assert spans([first, second]) == [(1, 2), (3, 4)]


@pytest.mark.parametrize("scores", [[0.9, 0.4, 0.9], [0.9999999] * 3 + [0.9999] + [0.9999999] * 3])
def test_a_wobble_does_not_part_one_call(scores):
    assert len(merged(scores, window=2, hop=0.5)) == 1


@given(st.lists(st.floats(0, 1), max_size=60), st.sampled_from([0.1, 0.25, 0.5, 0.7, 1]))
def test_events_are_ordered_apart_and_within_windows_that_passed(scores, hop):
    events = merged(scores, window=1, hop=hop)
    passed = [(index * hop, score) for index, score in enumerate(scores) if score >= 0.5]

    assert max((event.score for event in events), default=0) == max((s for _, s in passed), default=0)
    assert all(one.end <= other.start for one, other in pairwise(events))
    for event in events:
        assert passed[0][0] <= event.start < event.end <= passed[-1][0] + 1
        assert event.score == passed[event.peak][1]

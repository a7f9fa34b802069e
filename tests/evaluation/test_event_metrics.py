import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from bioacoustic.evaluation.events import Referee, Tally, annotated_seconds, event_metrics


def annotations(*rows):
    return pd.DataFrame(rows, columns=["start", "end", "label"]).assign(path="a")


def judge(events, detections, partly=False, path="a"):
    return Referee(events, "owl", partly).tally({path: np.array([(*row, 1) for row in detections], float)})


def test_a_call_is_found_once_and_a_detection_finds_one_call():
    events = annotations((0, 2, "owl"), (10, 11, "owl"), (12, 13, "owl"), (20, 21, "frog"))
    tally = judge(events, [(0, 1, 0.6), (1, 2, 0.9), (10, 13, 0.8), (20, 21, 0.7)])
    assert dict(zip(tally.scores, tally.found, strict=True)) == {0.9: True, 0.8: True, 0.7: False, 0.6: False}

    metrics = event_metrics({"owl": tally}, {"owl": tally}, seconds=1800)
    assert [metrics[key] for key in ("calls", "found", "missed", "false_alarms")] == [3, 2, 1, 2]
    assert [metrics[key] for key in ("precision", "recall", "f1")] == pytest.approx([1 / 2, 2 / 3, 4 / 7])
    assert metrics["false_alarms_per_hour"] == 4
    assert metrics["average_precision"] == pytest.approx(2 / 3)


def test_a_call_in_another_recording_is_not_found():
    assert judge(annotations((0, 2, "owl")), [(0, 2, 0.9)], path="b").false_alarms == 1


def test_point_labels_are_found_by_detections_that_come_close():
    assert judge(annotations((5, 5, "owl"), (9, 9, "owl")), [(5.1, 6, 0.9), (9.5, 10, 0.8)]).hits == 1


def test_only_what_the_annotations_cover_is_judged():
    events = annotations((0, 2, "ignore"), (10, 20, "background"), (15, 22, "frog"))
    detections = [(1, 3, 0.9), (11, 12, 0.8), (30, 31, 0.7)]
    assert judge(events, detections).scores.tolist() == [0.8, 0.7]
    assert judge(events, detections, partly=True).scores.tolist() == [0.8]
    assert annotated_seconds(events) == 12


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(1, 5)), min_size=1, max_size=30))
def test_average_precision_agrees_with_scikit_learn(rows):
    scores, found, weights = (np.array(column) for column in zip(*rows, (5, True, 1), strict=True))
    expected = average_precision_score(found, scores, sample_weight=np.where(found, 1, weights))
    assert Tally(found.sum(), scores / 10, found, weights).average_precision == pytest.approx(expected)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, fbeta_score

from bioacoustic.data.clips import Annotations
from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.events import (
    Counts,
    Matcher,
    average_precision,
    covered_seconds,
    event_metrics,
    f_score,
    rate_intervals,
    with_event_headline,
)


def matcher(*rows, partly=False):
    events = pd.DataFrame(rows, columns=["start", "end", "label"]).assign(path="a")
    annotations = Annotations(pd.DataFrame({"path": ["a", "b"], "partly": [partly, False]}), events)
    return Matcher(annotations.calls, annotations)


def detections(*rows, path="a"):
    return pd.DataFrame(rows, columns=["start", "end", "score"]).assign(path=path, label="owl", weight=1.0)


def test_a_call_is_found_once_and_only_at_half_overlap():
    calls = matcher((0, 2, "owl"), (10, 11, "owl"), (12, 13, "owl"), (20, 21, "frog"))
    found = detections((0, 1, 0.6), (1, 2, 0.9), (10, 13, 0.8), (20, 21, 0.7))
    assert calls.match(found)["found"].tolist() == [False, True, False, False]

    metrics = event_metrics(calls, ["owl"], found, found, seconds=1800)
    assert [metrics[key] for key in ("calls", "found", "missed", "false_alarms")] == [3, 1, 2, 3]
    assert [metrics[key] for key in ("precision", "recall", "f1")] == pytest.approx([1 / 4, 1 / 3, 2 / 7])
    assert metrics["any_overlap"]["f1"] == pytest.approx(4 / 7)
    assert metrics["time_flagged"] == pytest.approx(6 / 1800)
    assert metrics["false_alarms_per_hour"] == 6
    assert metrics["average_precision"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("call", [(5, 6, "owl"), (5, 5, "owl")])
def test_firing_without_pause_finds_nothing(call):
    always = detections((0, 60, 0.9))
    metrics = event_metrics(matcher(call), ["owl"], always, always, seconds=60)
    assert (metrics["f1"], metrics["any_overlap"]["f1"], metrics["time_flagged"]) == (0, 1, 1)


def test_a_call_in_another_recording_is_not_found():
    assert matcher((0, 2, "owl")).match(detections((0, 2, 0.9), path="b"))["found"].tolist() == [False]


def test_point_labels_are_found_by_detections_that_come_close():
    matched = matcher((5, 5, "owl"), (9, 9, "owl")).match(detections((5.1, 6, 0.9), (9.5, 10, 0.8)))
    assert matched["found"].tolist() == [True, False]


def test_only_what_a_recordings_annotations_cover_is_judged():
    events = (0, 2, "ignore"), (10, 20, "background"), (15, 22, "frog")
    found = pd.concat(
        [detections((1, 3, 0.9), (11, 12, 0.8), (30, 31, 0.7)), detections((30, 31, 0.6), path="b")]
    )
    assert matcher(*events).match(found)["score"].tolist() == [0.8, 0.7, 0.6]
    assert matcher(*events, partly=True).match(found)["score"].tolist() == [0.8, 0.6]


def test_overlapping_time_is_covered_once():
    assert covered_seconds(detections((10, 20, 1), (15, 22, 1), (11, 12, 1))) == 12


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(1, 5)), min_size=1, max_size=30))
def test_average_precision_agrees_with_scikit_learn(rows):
    table = pd.DataFrame([*rows, (5, True, 1)], columns=["score", "found", "weight"])
    weights = np.where(table["found"], 1, table["weight"])
    expected = average_precision_score(table["found"], table["score"], sample_weight=weights)
    assert average_precision(table, table["found"].sum()) == pytest.approx(expected)


@pytest.mark.parametrize("beta", [1, 2])
def test_the_f_score_agrees_with_scikit_learn(beta):
    expected = fbeta_score([1] * 7 + [0] * 2, [1] * 4 + [0] * 3 + [1] * 2, beta=beta)
    assert Counts(calls=7, found=4, false_alarms=2).f_score(beta) == pytest.approx(expected)
    np.testing.assert_allclose(f_score([[7, 4, 2], [3, 0, 0], [0, 0, 0]], beta), [expected, 0, np.nan])


def test_a_fold_with_no_call_and_no_detection_has_no_f1(make_predictions):
    counts = pd.DataFrame(
        {
            "unit": [0, 1, 2],
            "fold": list("123"),
            "calls": [2, 4, 0],
            "found": [2, 2, 0],
            "false_alarms": [0, 2, 0],
        }
    )
    metrics = with_event_headline(measure(make_predictions("a", multilabel=True)), {"f1": 2 / 3}, counts)
    assert [fold["event_f1"] for fold in metrics["folds"].values()] == [1, 0.5, None]
    assert (metrics["mean"]["event_f1"], metrics["sd"]["event_f1"]) == pytest.approx((0.75, 0.125**0.5))
    # Resampling gives 0.5 to 1. Wilson's interval for 4 found among 6 calls and 2 false alarms reaches lower.
    low = binomtest(4, 8).proportion_ci(method="wilson").low
    assert metrics["intervals"]["event_f1"] == pytest.approx([2 * low / (1 + low), 1])


def test_an_interval_has_width_when_the_units_happen_to_agree():
    intervals = rate_intervals(np.array([[10, 8, 1.0], [10, 8, 1.0]]))
    assert intervals["recall"] == pytest.approx(list(binomtest(16, 20).proportion_ci(method="wilson")))
    assert intervals["f1"][0] < 0.7 and intervals["f1"][1] > 0.9


def test_a_call_detector_must_meet_a_point_within_a_calls_length():
    points = pd.DataFrame({"path": "a", "start": [1.0], "end": [1.0], "label": "bat"})
    annotations = Annotations(pd.DataFrame({"path": ["a"], "partly": False}), points)
    late = points.assign(start=1.05, end=1.054, score=0.9, weight=1.0)
    found = [Matcher(points, annotations, seconds).match(late)["found"].item() for seconds in (None, 0.004)]
    assert found == [True, False]

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from bioacoustic.errors import InputError
from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.unit_scores import class_scores


def reweighted(predictions, seed):
    weights = np.random.default_rng(seed).choice([0, 1, 2.5], len(predictions))
    weights[:12] = 1
    return replace(predictions, weights=weights)


@given(seed=st.integers(0, 999), classes=st.integers(2, 6), skill=st.floats(0, 4))
def test_single_label_scores_match_sklearn(make_predictions, seed, classes, skill):
    predictions = reweighted(make_predictions("abcdef"[:classes], 40, skill, seed), seed)
    labels, answers = predictions.targets.argmax(axis=1), predictions.decided.argmax(axis=1)
    weighted = {"sample_weight": predictions.weights}
    expected = sk.precision_recall_fscore_support(labels, answers, average=None, zero_division=0, **weighted)

    metrics = measure(predictions)

    assert metrics["accuracy"] == pytest.approx(sk.accuracy_score(labels, answers, **weighted))
    assert metrics["balanced_accuracy"] == pytest.approx(
        sk.balanced_accuracy_score(labels, answers, **weighted)
    )
    for name, values in zip(["precision", "recall", "f1"], expected, strict=False):
        assert [row[name] for row in metrics["per_class"]] == pytest.approx(values)
        assert metrics[name] == pytest.approx(values.mean())
    scored = predictions.weights > 0
    assert metrics["confusion"] == sk.confusion_matrix(labels[scored], answers[scored]).tolist()
    json.dumps(metrics, allow_nan=False)


@given(seed=st.integers(0, 999), classes=st.integers(1, 4), decimals=st.sampled_from([1, 8]))
def test_multilabel_scores_match_sklearn_with_ties_and_background(make_predictions, seed, classes, decimals):
    predictions = reweighted(make_predictions("abcd"[:classes], 40, seed=seed, multilabel=True), seed)
    predictions = replace(predictions, scores=predictions.scores.round(decimals))
    weighted = {"sample_weight": predictions.weights}

    metrics = measure(predictions)

    assert metrics["headline"] == "average_precision"
    for column, row in enumerate(metrics["per_class"]):
        labels = predictions.targets[:, column]
        precision = sk.average_precision_score(labels, predictions.scores[:, column], **weighted)
        assert row["average_precision"] == pytest.approx(precision)
        assert row["f1"] == pytest.approx(sk.f1_score(labels, predictions.decided[:, column], **weighted))
    assert metrics["average_precision"] == pytest.approx(
        np.mean([row["average_precision"] for row in metrics["per_class"]])
    )


def test_a_class_without_test_clips_is_listed_but_not_averaged(make_predictions):
    predictions = make_predictions()
    predictions = predictions.select(np.flatnonzero(~predictions.targets[:, 2]))
    labels, answers = predictions.targets.argmax(axis=1), predictions.decided.argmax(axis=1)
    metrics = measure(predictions)
    assert metrics["f1"] == pytest.approx(sk.f1_score(labels, answers, labels=[0, 1], average="macro"))
    assert (metrics["per_class"][2]["clips"], metrics["per_class"][2]["recall"]) == (0, None)


def test_a_label_that_the_model_does_not_know_counts_against_it(make_predictions):
    predictions = make_predictions(skill=50)
    scores = predictions.scores * [1, 1, 0]
    metrics = measure(
        replace(predictions, scores=scores, decided=np.eye(3, dtype=bool)[scores.argmax(axis=1)])
    )
    assert metrics["accuracy"] == pytest.approx(2 / 3)
    assert metrics["per_class"][2]["f1"] == 0


def test_folds_have_a_sample_sd_unless_there_is_one(make_predictions):
    predictions = make_predictions()
    right = (predictions.targets & predictions.decided).any(axis=1).reshape(3, -1).mean(axis=1)
    metrics = measure(predictions)
    assert metrics["mean"]["accuracy"] == pytest.approx(right.mean())
    assert metrics["sd"]["accuracy"] == pytest.approx(right.std(ddof=1))
    assert measure(make_predictions(folds=1))["sd"]["accuracy"] is None


def test_the_interval_of_many_independent_clips_is_the_binomial_one(make_predictions):
    metrics = measure(make_predictions(clips=20_000))
    score = metrics["accuracy"]
    half = 1.96 * np.sqrt(score * (1 - score) / 20_000)
    assert metrics["intervals"]["accuracy"] == pytest.approx([score - half, score + half], abs=0.2 * half)


def test_copies_within_a_unit_do_not_narrow_the_interval(make_predictions):
    predictions = make_predictions()
    repeated = predictions.select(np.repeat(np.arange(len(predictions)), 10))
    interval = measure(predictions)["intervals"]["f1"]
    assert measure(repeated)["intervals"]["f1"] == pytest.approx(interval)
    as_if_independent = measure(replace(repeated, units=np.arange(len(repeated))))["intervals"]["f1"]
    assert np.ptp(as_if_independent) < np.ptp(interval) / 2


def test_a_perfect_score_on_few_clips_keeps_its_doubt(make_predictions):
    metrics = measure(make_predictions(clips=30, skill=50))
    assert metrics["intervals"]["accuracy"] == pytest.approx(binomtest(30, 30).proportion_ci(method="wilson"))
    expected = binomtest(10, 10).proportion_ci(method="wilson")
    assert metrics["per_class"][0]["recall_interval"] == pytest.approx(expected)


def test_one_unit_has_no_interval(make_predictions):
    assert measure(make_predictions(unit_size=1000, multilabel=True))["intervals"]["f1"] is None


def test_resampled_average_precision_follows_sklearn_on_a_long_curve(make_predictions):
    predictions = make_predictions("a", 2000, multilabel=True, unit_size=100)
    draws = np.random.default_rng(0).multinomial(20, np.full(20, 1 / 20), size=10)
    labels, scores = predictions.targets[:, 0], predictions.scores[:, 0]
    expected = [sk.average_precision_score(labels, scores, sample_weight=d[predictions.units]) for d in draws]
    resampled = class_scores(predictions, predictions.units, draws)["average_precision"][:, 0]
    assert resampled == pytest.approx(expected, abs=np.std(expected) / 4)


def test_calibration_matches_sklearn(make_predictions):
    predictions = make_predictions(clips=600)
    right, confidence = (
        (predictions.targets & predictions.decided).any(axis=1),
        predictions.scores.max(axis=1),
    )
    correct, mean_confidence = calibration_curve(right, confidence, n_bins=10, strategy="uniform")
    counts = np.histogram(confidence, bins=10, range=(0, 1))[0]
    metrics = measure(predictions)
    assert [b["correct"] for b in metrics["calibration"]] == pytest.approx(correct)
    expected = np.average(np.abs(correct - mean_confidence), weights=counts[counts > 0])
    assert metrics["calibration_error"] == pytest.approx(expected)


def test_nothing_to_score_is_refused(make_predictions):
    with pytest.raises(InputError, match="no labelled clip"):
        measure(replace(make_predictions(), weights=np.zeros(120)))


def test_a_single_class_has_one_recall_interval(make_predictions):
    metrics = measure(make_predictions("a", multilabel=True, unit_size=40))
    assert metrics["intervals"]["recall"] == metrics["per_class"][0]["recall_interval"]

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from bioacoustic.reporting.wandb_runs import charts


def weighted(predictions):
    return replace(predictions, weights=np.random.default_rng(1).choice([0, 1, 7.5], len(predictions)))


def confusion(predictions):
    rows = charts.confusion_rows(predictions, charts.charted_classes(predictions))
    return rows.set_index(["Actual", "Predicted"])["nPredictions"]


@pytest.mark.parametrize(("classes", "multilabel"), [("abc", False), ("a", True)])
def test_the_confusion_matrix_is_scikit_learns(make_predictions, classes, multilabel):
    tested = weighted(make_predictions(classes, skill=1, multilabel=multilabel))
    label, answer = (np.c_[one, ~one.any(axis=1)].argmax(axis=1) for one in (tested.targets, tested.decided))
    expected = confusion_matrix(label, answer, sample_weight=tested.weights)
    assert confusion(tested).tolist() == expected.ravel().tolist()


def test_a_missed_label_is_shared_among_the_wrong_answers(make_predictions):
    clips = [("a", "bc", 4), ("ab", "a", 1), ("c", "ac", 3), ("", "ab", 5), ("", "", 9), ("ab", "ab", 10)]
    labels, answers, weights = zip(*clips, strict=True)
    targets, decided = (np.array([[c in one for c in "abc"] for one in side]) for side in (labels, answers))
    tested = make_predictions(clips=len(clips), multilabel=True)
    counts = confusion(replace(tested, targets=targets, decided=decided, weights=np.array(weights)))
    assert counts.to_numpy().reshape(4, 4).tolist() == [
        [11, 2, 2, 0],
        [0, 10, 0, 1],
        [0, 0, 3, 0],
        [8, 5, 0, 9],
    ]


def test_each_point_is_the_best_precision_of_any_threshold_with_that_recall(make_predictions):
    tested = weighted(make_predictions(skill=0.5, multilabel=True))
    tested = replace(tested, scores=tested.scores.round(1), targets=tested.targets & [True, False, True])
    rows = charts.precision_recall_rows(tested, np.arange(3))
    assert set(rows["class"]) == {"a", "c"}
    for name, recall, precision in rows.itertuples(index=False):
        scores, targets = (one[:, "abc".index(name)] for one in (tested.scores, tested.targets))
        passed = (scores >= scores[tested.weights > 0, None]) * tested.weights
        enough = passed @ targets / (tested.weights @ targets) >= recall
        assert precision == pytest.approx((passed @ targets / passed.sum(axis=1))[enough].max(), abs=1e-4)


def test_hundreds_of_classes_stay_within_the_limits(make_predictions):
    tested = make_predictions(["score", "file", *map(str, range(298))], clips=1500)
    mistaken = (tested.targets != tested.decided).sum(axis=0)
    shown = charts.charted_classes(tested)
    assert mistaken[shown].min() >= np.delete(mistaken, shown).max()
    assert (len(confusion(tested)), confusion(tested).sum()) == (51 * 51, 1500)
    assert len(charts.precision_recall_rows(tested, shown)) == 50 * 101
    table = charts.prediction_rows(tested)
    assert table.shape == (833, 307) and table.columns.is_unique
    rows = table["file"].str.removesuffix(".wav").astype(int)
    np.testing.assert_allclose(table.iloc[:, 7:], tested.scores[rows], atol=1e-6)

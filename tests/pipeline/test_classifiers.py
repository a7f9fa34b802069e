import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bioacoustic import Context, Examples, registry


def problem(classes):
    features, labels = make_classification(300, 12, n_informative=8, n_classes=classes, random_state=0)
    features = (features * np.geomspace(0.1, 100, 12)).astype(np.float32)
    return features[:200], labels[:200], features[200:]


def logits(spec, train, targets, test, multilabel=False, weights=None):
    context = Context(8000, 8000, 0, 4000, targets.shape[1], multilabel, width=train.shape[1])
    estimator = registry.create("classifier", spec, context)
    weights = np.ones(len(train)) if weights is None else weights
    examples = Examples(train.copy(), targets, weights, np.arange(len(train)))
    estimator.scale_and_fit(examples, estimator.candidates[0])
    return estimator(torch.tensor(test)).numpy()


def reference(model, train, labels):
    return make_pipeline(StandardScaler(), model).fit(train, labels)


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_gives_scikit_learns_probabilities(classes):
    train, labels, test = problem(classes)
    ours = logits({"name": "logistic", "c": 0.5}, train, np.eye(classes, dtype=bool)[labels], test)
    expected = reference(LogisticRegression(C=0.5), train, labels).predict_proba(test)
    np.testing.assert_allclose(torch.tensor(ours).softmax(1), expected, atol=2e-3)


def test_ridge_gives_scikit_learns_scores():
    train, labels, test = problem(4)
    weights = np.linspace(0.1, 3, len(train))
    ours = logits(
        {"name": "ridge", "alpha": 0.5}, train, np.eye(4, dtype=bool)[labels], test, weights=weights
    )
    ridge = make_pipeline(StandardScaler(), RidgeClassifier(6))
    ridge.fit(train, labels, ridgeclassifier__sample_weight=weights)
    np.testing.assert_allclose(ours, ridge.decision_function(test), atol=1e-3)


def test_ridge_with_one_scale_gives_scikit_learns_scores():
    train, labels, test = problem(4)
    weights = np.linspace(0.1, 3, len(train))
    spec = {"name": "ridge", "alpha": 0.5, "standardize": "together"}
    ours = logits(spec, train, np.eye(4, dtype=bool)[labels], test, weights=weights)
    scale = StandardScaler().fit(train, sample_weight=weights).var_.mean() ** 0.5
    ridge = RidgeClassifier(6).fit(train / scale, labels, weights)
    np.testing.assert_allclose(ours, ridge.decision_function(test / scale), atol=1e-3)


def test_equalized_ridge_measures_from_the_centre_with_equal_lengths():
    train, labels, test = problem(4)
    ours = logits(
        {"name": "ridge", "alpha": 0.5, "equalize": True}, train, np.eye(4, dtype=bool)[labels], test
    )
    scaler, ridge = reference(RidgeClassifier(6), train, labels)
    lengths = np.linalg.norm(ridge.coef_, axis=1)
    np.testing.assert_allclose(
        ours, scaler.transform(test) @ ridge.coef_.T * lengths.mean() / lengths, atol=1e-3
    )


def test_the_svm_scores_each_class_by_its_worst_margin_in_scikit_learns():
    train, labels, test = problem(3)
    ours = logits({"name": "svm"}, train, np.eye(3, dtype=bool)[labels], test)
    ab, ac, bc = reference(SVC(C=10, decision_function_shape="ovo"), train, labels).decision_function(test).T
    np.testing.assert_allclose(
        ours.T, [np.minimum(ab, ac), np.minimum(-ab, bc), np.minimum(-ac, -bc)], atol=0.01
    )


def test_a_two_class_svm_gives_scikit_learns_margin():
    train, labels, test = problem(2)
    ours = logits({"name": "svm"}, train, np.eye(2, dtype=bool)[labels], test)
    margin = reference(SVC(C=10), train, labels).decision_function(test)
    np.testing.assert_allclose(ours.T, np.minimum([-margin, margin], 5), atol=0.01)


def test_a_multilabel_svm_is_one_machine_a_label():
    train, labels, test = problem(3)
    ours = logits({"name": "svm"}, train, (labels == 1)[:, None], test, multilabel=True)
    np.testing.assert_allclose(
        ours[:, 0], reference(SVC(C=10), train, labels == 1).decision_function(test), atol=0.01
    )


def test_knn_votes_as_scikit_learn_does():
    train, labels, test = problem(2)
    ours = logits({"name": "knn"}, train, np.eye(2, dtype=bool)[labels], test)
    assert (ours.argmax(1) == reference(KNeighborsClassifier(5), train, labels).predict(test)).all()


@pytest.mark.parametrize("name", ["ridge", "logistic", "svm", "knn"])
def test_a_class_missing_from_training_is_never_the_answer(name):
    train, labels, test = problem(2)
    ours = logits({"name": name}, train, np.eye(3, dtype=bool)[labels * 2], test)
    assert set(ours.argmax(1)) == {0, 2}


def test_neighbours_vote_with_their_weights():
    def answer(weights):
        knn = registry.create("classifier", {"name": "knn"}, Context(8000, 8000, 0, 4000, classes=2, width=1))
        targets = np.eye(2, dtype=bool)[[0, 0, 0, 1, 1]]
        features = np.arange(5, dtype=np.float32)[:, None]
        knn.scale_and_fit(Examples(features, targets, np.array(weights), np.arange(5)), {"k": 5})
        return int(knn(torch.tensor([[2.0]])).argmax())

    assert (answer([1.0] * 5), answer([1, 1, 1, 4.0, 4.0])) == (0, 1)

import numpy as np
import pandas as pd
import pytest

from bioacoustic.config.settings import SplitSettings
from bioacoustic.data import baselines as module
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.splits import make_folds
from bioacoustic.data.survey import Survey

ROWS = np.arange(300)
SESSIONS = ROWS // 5
LABELS = np.random.default_rng(0).choice(3, 60, p=[0.4, 0.35, 0.25])[SESSIONS]
SESSION_FLOORS = np.random.default_rng(1).normal(size=(60, 12))[SESSIONS]
JITTER = np.random.default_rng(2).normal(0, 0.1, (300, 12))


def score(floor, classes=3, seconds=1.0, **columns):
    """With fewer than three classes, the rest are a detector's background."""
    table = pd.DataFrame({"file": ROWS, "path": ROWS, "start": np.nan, "end": np.nan, "label": LABELS})
    targets = LABELS[:, None] == np.arange(classes)
    clips = ClipSet(table.assign(**columns), list("abc")[:classes], targets, multilabel=classes < 3)
    folds = make_folds(clips, ROWS, SplitSettings())
    return module.baselines(clips, Survey(table.assign(sound_seconds=seconds), floor, ROWS, ROWS), folds)


def test_majority_is_the_commonest_class_however_the_folds_divide_it():
    folds = (LABELS == 0) * (ROWS % 4 > 0) + 2 * (ROWS % 7 == 0)
    share = np.bincount(LABELS).max() / len(LABELS)
    assert score(JITTER, fold=folds.astype(str))["majority"] == pytest.approx(share)


def test_background_gives_away_known_sessions_but_not_new_ones():
    assert score(SESSION_FLOORS + JITTER)["background"] > 0.95
    assert score(SESSION_FLOORS + JITTER, group=SESSIONS)["background"] < 0.55


def test_large_sets_are_learnt_from_a_sample(monkeypatch):
    monkeypatch.setattr(module, "MAX_TRAINING_CLIPS", 30)
    monkeypatch.setattr(module, "_BATCH", 7)
    assert score(LABELS[:, None] + JITTER)["background"] > 0.95
    assert score(SESSION_FLOORS + JITTER)["background"] < 0.85


@pytest.mark.filterwarnings("error")
def test_a_constant_floor_scores_as_the_majority():
    scores = score(np.full((300, 12), -200.0))
    assert scores["background"] == scores["majority"]


@pytest.mark.parametrize("classes", [1, 2])
def test_detection_uses_weighted_average_precision(classes):
    weights = np.where(LABELS == 2, 10.0, 1.0) * (ROWS % 10 > 0)
    scores = score(LABELS[:, None] + JITTER, classes, weight=weights)
    prevalence = [np.average(label == LABELS, weights=weights) for label in range(classes)]
    assert scores["majority"] == pytest.approx(np.mean(prevalence))
    assert scores["background"] > 0.95


def test_length_scores_only_where_it_goes_with_the_class():
    assert score(JITTER, seconds=(LABELS + 1) * np.exp(JITTER[:, 0] / 2))["length"] > 0.95
    assert score(JITTER, seconds=np.exp(JITTER[:, 0]))["length"] < 0.5

from dataclasses import replace

import pytest

from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.summary import dispute, show_summary, verdict


def test_a_fit_ends_with_its_scores_meaning_baselines_and_notes(tmp_path, make_predictions, make_run, capsys):
    predictions = make_predictions(["[red]owl", "b", "c"], skill=6)
    predictions.targets[0] = [False, True, False]
    run = make_run(tmp_path / "run", predictions, synthetic=True, notes=["The given folds leak."])
    run.show()
    text, metrics = capsys.readouterr().out, run.metrics
    assert f"{metrics['mean']['f1']:.1%} ± {100 * metrics['sd']['f1']:.1f}" in text
    for phrase in ["balanced accuracy", "new groups", "noise alone 40.0%", "folds leak", "heard as [red]owl"]:
        assert phrase in text
    assert "synthetic" in text and "data.path=" in text
    assert "better" not in text


def test_bare_metrics_without_folds_can_be_shown(make_predictions, capsys):
    predictions = make_predictions("a", multilabel=True, unit_size=40)
    show_summary(measure(replace(predictions, table=predictions.table.drop(columns="fold"))))
    text = capsys.readouterr().out
    assert "average precision" in text and "only 3 independent" in text
    assert "±" not in text and "Baseline" not in text


@pytest.mark.parametrize(
    ("majority", "background", "low", "expected"),
    [
        (0.2, 0.85, 0.88, "little better (90.0% against 85.0%) than one given only the background"),
        (0.2, 0.95, 0.88, "no better (90.0% against 95.0%) than one given only the background"),
        (0.2, 0.70, 0.65, "than one given only the background"),
        (0.88, 0.88, 0.88, "than a guess that ignores the audio"),
        (0.2, 0.70, 0.88, None),
    ],
)
def test_a_small_gain_over_a_baseline_is_said_plainly(majority, background, low, expected):
    baselines = {"majority": majority, "background": background}
    sentence = verdict(
        {"multilabel": False, "accuracy": 0.9, "intervals": {"accuracy": [low, 1]}, "baselines": baselines}
    )
    assert expected in sentence if expected else sentence is None


def test_the_verdict_comes_last_and_apart_from_the_notes(tmp_path, make_predictions, make_run, capsys):
    make_run(tmp_path / "run", make_predictions(skill=0), notes=["A file was skipped."]).show()
    last = capsys.readouterr().out.split("\n\n")[-1]
    assert last.startswith("WARNING: The model does") and "skipped" not in last


@pytest.mark.parametrize(
    ("label", "predicted", "ending"),
    [
        ("a", "", "background (a scored 0.10)"),
        ("a; b", "a", "a (b scored 0.10)"),
        ("", "a", "a (score 0.10)"),
    ],
)
def test_a_missed_call_says_whose_score_is_shown(label, predicted, ending):
    assert dispute({"label": label, "predicted": predicted, "score": 0.1}).endswith(f"heard as {ending}")

from dataclasses import replace

import pytest

from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.summary import baseline_warning, dispute, show_summary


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
    sentence = baseline_warning(
        {"multilabel": False, "accuracy": 0.9, "intervals": {"accuracy": [low, 1]}, "baselines": baselines}
    )
    assert expected in sentence if expected else sentence is None


def test_the_warning_comes_last_and_apart_from_the_notes(tmp_path, make_predictions, make_run, capsys):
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


@pytest.mark.parametrize(("folds_vary", "folds"), [(True, "new folds"), (False, "the same folds")])
def test_repeats_are_summed_up_with_what_varied(make_predictions, capsys, folds_vary, folds):
    repeats = {"scores": [0.7, 0.6, 0.8], "mean": 0.7, "sd": 0.1, "folds_vary": folds_vary}
    show_summary(measure(make_predictions()) | {"repeats": repeats})
    text = capsys.readouterr().out
    assert f"Over 3 repeats, each with {folds} and a new seed, accuracy was 70.0% ± 10.0" in text
    assert "from 60.0% to 80.0%" in text


def test_a_fast_dev_run_is_not_judged_against_baselines(make_predictions, capsys):
    added = {"fast_dev_run": True, "warnings": ["Few weights matched."], "baselines": {"majority": 0.9}}
    show_summary(measure(make_predictions(skill=0)) | added)
    first, second = capsys.readouterr().out.split("WARNING: ")[1:]
    assert first.strip() == "Few weights matched." and "scores mean nothing" in second

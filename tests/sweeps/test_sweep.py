import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import bioacoustic
from bioacoustic import InputError, load_run, sweep
from bioacoustic.training import steps

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr("bioacoustic.sweeps.sweep.plot_sweep", lambda *arguments: None)


def forbid(monkeypatch, target):
    monkeypatch.setattr(target, lambda *arguments: pytest.fail(f"{target} was called"))


def test_a_grid_is_ranked_on_the_same_folds_and_resumes(small_recipe, monkeypatch, capsys):
    settings = ["classifier.name=ridge,knn", "classifier.k=1,15"]
    result = sweep(small_recipe, settings)
    names = ["small_classifier-knn_k-1", "small_classifier-knn_k-15", "small_classifier-ridge"]
    table = pd.read_csv("runs/sweep/sweep.csv")
    assert sorted(table["run"]) == names and table["accuracy"].is_monotonic_decreasing
    runs = [load_run(result.folder / name) for name in table["run"]]
    assert [run.metrics["accuracy"] for run in runs] == pytest.approx(table["accuracy"].tolist())
    assert all(run.predictions.table["fold"].equals(runs[0].predictions.table["fold"]) for run in runs)
    assert result.best == runs[0].folder
    assert Path("runs/sweep/sweep.png").read_bytes().startswith(b"\x89PNG")
    result.show()
    assert "--holdout" in capsys.readouterr().out

    assert sweep(small_recipe, ["frontend.bands=12"]).folder == Path("runs/sweep-2")
    forbid(monkeypatch, "bioacoustic.training.cross_validation.fit_fold")
    again = sweep(small_recipe, settings)
    assert again.folder == result.folder and again.table.equals(result.table)


def test_the_last_combination_is_checked_before_any_audio_is_read(small_recipe, monkeypatch):
    forbid(monkeypatch, "bioacoustic.training.dataset.load_clips")
    with pytest.raises(InputError, match=r"frontend\.scale"):
        sweep(small_recipe, ["seed=1,2", "frontend.scale=htk,wrong"])
    assert not Path("runs").exists()


def test_a_trial_that_diverges_is_listed_and_the_rest_finish(small_recipe, no_plot):
    settings = ["classifier.name=dense", "classifier.hidden=[8,8]", "train.epochs=2"]
    result = sweep(small_recipe, [*settings, "train.learning_rate=1e30,0.01"], "out")
    assert list(result.table["run"]) == ["small_learning_rate-0.01"]
    assert "diverged" in result.failed["small_learning_rate-1e+30"]
    with pytest.raises(InputError, match=r"No trial finished:\n.*diverged"):
        sweep(small_recipe, [*settings, "train.learning_rate=1e30"], "none")


def test_the_users_own_table_is_not_replaced(small_recipe):
    Path("sweep.csv").write_text("mine", encoding="utf-8")
    with pytest.raises(InputError, match=r"already has sweep\.csv"):
        sweep(small_recipe, out=".")
    assert Path("sweep.csv").read_text(encoding="utf-8") == "mine"


def test_an_earlier_sweeps_plot_does_not_stay_beside_a_new_table(small_recipe):
    Path("sweep.json").write_text('{"identity": "earlier"}', encoding="utf-8")
    Path("sweep.png").touch()
    sweep(small_recipe, out=".")
    assert Path("sweep.csv").exists() and not Path("sweep.png").exists()


def test_a_search_keeps_to_its_budget_and_a_larger_one_fits_only_what_is_new(small_recipe, no_plot, capsys):
    first = sweep(small_recipe, ["classifier.alpha=0.001..100"], trials=2)
    more = sweep(small_recipe, ["classifier.alpha=0.001..100"], trials=3)
    assert (len(first.table), len(more.table), more.folder) == (2, 3, first.folder)
    assert capsys.readouterr().err.count("already holds this run") == 2


def test_groups_set_aside_are_seen_by_no_trial_and_score_the_winner(
    small_recipe, write_tones, tmp_path, monkeypatch, no_plot
):
    audio = write_tones(tmp_path / "close", {"a": 1000, "b": 1030}, clips=20)
    files = sorted(audio.rglob("*.wav"))
    table = pd.DataFrame(
        {
            "file": map(str, files),
            "label": [f.parent.name for f in files],
            "group": [f.stem[-1] for f in files],
        }
    )
    table.to_csv("clips.csv", index=False)
    fitted, finish = set(), steps.finish

    def watched(network, fold):
        fitted.update(fold.dataset.clips.table["file"])
        return finish(network, fold)

    monkeypatch.setattr(steps, "finish", watched)
    result = sweep(small_recipe, ["data.path=clips.csv", "classifier.alpha=0.1,10"], "out", holdout=0.3)

    aside = table["file"].isin(result.holdout["files"])
    assert aside.sum() == 12 and fitted == set(table["file"][~aside])
    assert not set(table["group"][aside]) & set(table["group"][~aside])
    table[aside].to_csv("aside.csv", index=False)
    expected = bioacoustic.evaluate(result.best, "aside.csv").metrics
    assert result.holdout["confusion"] == expected["confusion"]
    assert json.loads(Path("out/sweep.json").read_bytes())["holdout"]["accuracy"] == expected["accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "--trials"),
        ({"holdout": 20}, "--holdout should be"),
        ({"holdout": 0.2, "settings": ["train.final_model=false"]}, "final model"),
        ({"settings": ["train.nodes=2"]}, "--cluster"),
    ],
)
def test_options_that_cannot_work_are_refused(small_recipe, options, message):
    with pytest.raises(InputError, match=message):
        sweep(small_recipe, **options)


def test_a_search_without_optuna_is_refused_before_any_work(small_recipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match="'optuna' extra"):
        sweep(small_recipe, ["classifier.alpha=0.1..10"], trials=3)
    assert not Path("runs").exists()

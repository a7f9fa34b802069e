import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.metrics import accuracy_score

from bioacoustic import InputError, KFoldDataModule, fit, load_model, load_recipe, predict
from bioacoustic.pipeline.base import weights_digest
from bioacoustic.training.fit_fold import Observers, fit_fold
from bioacoustic.training.steps import one_standard_error_rule

GRU = ["head.name=gru", "head.units=16", "head.attention=true", "classifier.name=dense"]
AUGMENT = "augment=[{name: background}, {name: mixup, share: 0.2}, {name: shift}]"
KINDS = {
    "estimator": ["classifier.name=svm", "classifier.c=[0.001,10]"],
    "gradient": GRU,
    "estimator after gradient": [*GRU[:3], "classifier.name=logistic"],
    "autoencoder": ["encoder.name=autoencoder", "encoder.code=8", "encoder.steps=1", "encoder.epochs=3"],
    "augmented estimator": [AUGMENT],
    "augmented gradient": [*GRU, AUGMENT, "train.schedule=plateau", "train.loss.name=focal"],
    "parallel": [
        "encoder={name: parallel, balance: true}",
        "encoder.branches.plain={encoder: identity, head: pool}",
        "encoder.branches.learnt={encoder: identity, head: attention}",
        "classifier.name=dense",
    ],
}


def table_of(folder, path, **columns):
    files = sorted(folder.rglob("*.wav"))
    table = pd.DataFrame({"file": files, "label": [file.parent.name for file in files]}).assign(**columns)
    table.to_csv(path, index=False)
    return table


def test_a_run_folder_holds_what_is_promised(small_recipe, tmp_path):
    fit(small_recipe, GRU, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "recipe.yaml", "metrics.json", "predictions.csv", "report.html", "figures", "model",
    }  # fmt: skip
    table = pd.read_csv(tmp_path / "predictions.csv")
    metrics = json.loads((tmp_path / "metrics.json").read_bytes())
    assert list(table)[:9] == ["file", "start", "end", "label", "predicted", "fold", "high", "low", "middle"]
    assert table["file"].nunique() == len(table) == 30
    assert metrics["accuracy"] == pytest.approx(accuracy_score(table["label"], table["predicted"]))
    assert table[["high", "low", "middle"]].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    assert load_recipe(tmp_path / "recipe.yaml").data.sample_rate == 8000


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_recipe_learns_and_its_model_works_on_new_clips(
    kind, small_recipe, write_tones, tmp_path, no_report
):
    run = fit(small_recipe, KINDS[kind], tmp_path / "run")
    new = write_tones(tmp_path / "new", {"low": 400, "high": 2500}, clips=4, rate=11_025, seed=1)
    assert run.metrics["accuracy"] >= 0.85
    assert predict(run.folder, new).table["predicted"].tolist() == ["high"] * 4 + ["low"] * 4


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_fitted_depends_on_the_test_fold(kind, small_recipe, tones, tmp_path):
    """Other audio and other labels in the test fold must leave the fold's model exactly as it was."""
    shutil.copytree(tones, tmp_path / "audio")
    table = table_of(tmp_path / "audio", tmp_path / "clips.csv", fold=np.arange(30) % 3)

    def fitted(work):
        # Uncached features are computed in the same batches both times, and so round alike.
        overrides = [
            *KINDS[kind],
            f"data.path={tmp_path / 'clips.csv'}",
            "train.epochs=3",
            "train.cache=false",
        ]
        fold = KFoldDataModule(load_recipe(small_recipe, overrides), "0").fold
        network, choices, _ = fit_fold(fold, tmp_path / work, tmp_path, Observers())
        return weights_digest(network), choices

    before = fitted("before")
    tested = table["fold"] == 0
    for seed, file in enumerate(table["file"][tested]):
        soundfile.write(file, np.random.default_rng(seed).uniform(-1, 1, 9000), 8000)
    table.assign(label=table["label"].mask(tested, "low")).to_csv(tmp_path / "clips.csv", index=False)
    assert fitted("after") == before


@pytest.mark.parametrize("kind", ["estimator", "gradient"])
def test_shuffled_labels_score_at_chance(kind, small_recipe, write_tones, tmp_path, no_report):
    folder = write_tones(
        tmp_path / "audio", {"a": 400, "b": 900, "c": 1500, "d": 2500}, clips=40, seconds=(0.3, 0.5)
    )
    labels = np.random.default_rng(0).permutation(np.repeat(list("abcd"), 40))
    table_of(folder, tmp_path / "clips.csv", label=labels)
    run = fit(small_recipe, [*KINDS[kind], f"data.path={tmp_path / 'clips.csv'}"], tmp_path / "run")
    assert run.metrics["accuracy"] == pytest.approx(0.25, abs=0.1)  # Three standard errors.


def test_the_same_seed_gives_the_same_result_and_another_does_not(small_recipe, tmp_path, no_report):
    first, again, other = (
        fit(small_recipe, [*KINDS["augmented gradient"], "train.epochs=2", f"seed={seed}"], tmp_path / name)
        for name, seed in [("first", 0), ("again", 0), ("other", 1)]
    )
    assert np.array_equal(first.predictions.scores, again.predictions.scores)
    assert load_model(first.folder).fingerprint == load_model(again.folder).fingerprint
    assert not np.allclose(first.predictions.scores, other.predictions.scores)
    assert first.metrics["fingerprint"] == other.metrics["fingerprint"]


def test_a_search_picks_the_setting_that_works(small_recipe, tmp_path, no_report):
    run = fit(small_recipe, ["classifier.name=knn", "classifier.k=[100,3]"], tmp_path)
    assert list(run.metrics["chosen"].values()) == [{"k": 3}] * 3


def test_a_later_setting_wins_only_by_more_than_luck():
    first = np.array([3.0, 1, 4, 1, 5, 9])
    assert one_standard_error_rule(np.array([first, first + np.array([-2, 2, -2, 2, -1, 0])])) == 0
    assert one_standard_error_rule(np.array([first, first - 0.1])) == 1


def test_training_stops_early_and_keeps_the_best_epoch(small_recipe, tones, tmp_path, no_report):
    table_of(tones, tmp_path / "clips.csv", label=np.random.default_rng(0).choice(["a", "b"], 30))
    overrides = [*GRU, f"data.path={tmp_path / 'clips.csv'}", "train.epochs=60", "train.patience=3"]
    overrides += ["split.test=[1]", "train.final_model=false"]
    stopped = fit(small_recipe, overrides, tmp_path / "stopped")
    losses, best = stopped.metrics["curves"]["1"]["val_loss"], stopped.metrics["best_epochs"]["1"]
    assert np.argmin(losses) + 1 == best < len(losses) <= best + 3
    exact = fit(small_recipe, [*overrides, f"train.epochs={best}", "train.patience=null"], tmp_path / "exact")
    assert np.array_equal(exact.predictions.scores, stopped.predictions.scores)


def test_one_split_tests_its_share_once(small_recipe, tmp_path, no_report):
    assert len(fit(small_recipe, ["split.shares=[7,2,1]"], tmp_path).predictions) == 3


@pytest.mark.parametrize("kind", ["estimator", "gradient"])
def test_a_class_of_one_clip_is_named_and_reaches_the_model(
    kind, small_recipe, tones, write_tones, tmp_path, no_report
):
    shutil.copytree(tones, tmp_path / "audio")
    write_tones(tmp_path / "audio", {"rare": 3500}, clips=1, seed=5)
    run = fit(small_recipe, [*KINDS[kind], f"data.path={tmp_path / 'audio'}"], tmp_path / "run")
    assert run.metrics["untestable"] == ["rare"]
    assert "rare" in load_model(run.folder).classes


@pytest.mark.parametrize("kind", ["estimator", "gradient"])
def test_clips_may_have_several_labels(kind, small_recipe, tones, tmp_path, no_report):
    table = table_of(tones, tmp_path / "clips.csv")
    pd.concat([table, table[table["label"] != "high"].assign(label="deep")]).to_csv(
        tmp_path / "clips.csv", index=False
    )
    overrides = [
        *KINDS[kind],
        f"data.path={tmp_path / 'clips.csv'}",
        "data.multilabel=true",
        "train.epochs=20",
    ]
    run = fit(small_recipe, overrides, tmp_path / "run")
    assert run.metrics["average_precision"] > 0.9
    assert predict(run.folder, tones / "low" / "0.wav").table["predicted"][0] == "deep; low"


@pytest.mark.parametrize(
    ("rate", "seconds", "pitches"),
    [(1000, (4, 9), {"blue": 17, "fin": 22}), (250_000, (0.01, 0.04), {"common": 46_000, "soprano": 55_000})],
)
def test_whales_and_bats_both_train_with_no_tuning(rate, seconds, pitches, write_tones, tmp_path, no_report):
    folder = write_tones(tmp_path / "audio", pitches, clips=15, rate=rate, seconds=seconds)
    run = fit("fast", {"data.path": folder}, tmp_path / "run")
    assert run.recipe["data"]["sample_rate"] == rate
    assert run.metrics["accuracy"] >= 0.9


def test_a_diverging_loss_ends_in_a_message_and_no_model(small_recipe, tmp_path):
    with pytest.raises(InputError, match=r"train\.learning_rate"):
        fit(
            small_recipe,
            ["classifier.name=dense", "classifier.hidden=[8,8]", "train.learning_rate=1e30"],
            tmp_path,
        )
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "metrics.json").exists()


def test_an_estimator_that_cannot_scale_says_so_first(small_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("bioacoustic.pipeline.classifiers.svm.Svm.most_windows", 10)
    with pytest.raises(InputError, match=r"'svm' takes at most 10 windows.*ridge"):
        fit(small_recipe, ["classifier.name=svm"], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_estimator_that_needs_much_memory_says_so_first(
    small_recipe, monkeypatch, capsys, tmp_path, no_report
):
    fit(small_recipe, out=tmp_path / "run")
    monkeypatch.setattr("bioacoustic.training.networks.LAPTOP_GB", 1)
    fit(small_recipe, ["classifier.name=dense", "train.fast_dev_run=true"], tmp_path / "dense")
    assert "GB" not in capsys.readouterr().err
    fit(small_recipe, out=tmp_path / "run")
    assert "'ridge' holds every window's embedding" in capsys.readouterr().err

"""What a recipe's `train` section, and `fit`'s callbacks and loggers, do to the Trainer."""

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from bioacoustic import InputError, fit, load_model, load_plugin, load_recipe, load_run, registry

DENSE = ["classifier.name=dense", "train.epochs=3", "train.patience=null"]
pytestmark = pytest.mark.usefixtures("no_report")

PLUGIN = """
import lightning, torch
from bioacoustic import Optimizer, Scheduler, register

@register("rmsprop")
class RmsProp(Optimizer):
    def create(self, groups):
        return torch.optim.RMSprop(groups)

@register("halve")
class Halve(Scheduler):
    def create(self, optimizer, epochs):
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

@register("stop_after")
class StopAfter(lightning.Callback):
    def __init__(self, epochs: int = 1):
        self.epochs = epochs

    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = trainer.current_epoch + 1 >= self.epochs
"""


class Watch(lightning.Callback):
    def __init__(self):
        self.trainers = []

    def on_train_start(self, trainer, module):
        self.trainers.append(trainer)


def test_the_recipe_sets_up_the_trainer(small_recipe, tmp_path):
    settings = [
        "train.gradient_clip_val=0.5",
        "train.accumulate_grad_batches=2",
        "train.precision=bf16-mixed",
    ]
    settings += ["train.optimizer=sgd", "train.optimizer.momentum=0.5", "train.loggers=[csv,tensorboard]"]
    run = fit(small_recipe, [*DENSE, *settings, "split.test=[1]"], tmp_path, callbacks=(watch := Watch()))
    fold, final = watch.trainers
    assert (fold.gradient_clip_val, fold.accumulate_grad_batches, fold.precision) == (0.5, 2, "bf16-mixed")
    assert (
        type(final.optimizers[0]) is torch.optim.SGD
        and final.optimizers[0].param_groups[0]["momentum"] == 0.5
    )
    logged = pd.read_csv(tmp_path / "logs/csv/fold-1/version_0/metrics.csv")
    assert logged["val_loss"].dropna().tolist() == pytest.approx(run.metrics["curves"]["1"]["val_loss"])
    assert logged["test_accuracy"].dropna().tolist() == pytest.approx([run.metrics["accuracy"]])
    assert any(tmp_path.glob("logs/tensorboard/final/version_0/events.out.*"))


def test_plugins_add_optimizers_schedulers_and_callbacks(small_recipe, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN, encoding="utf-8")
    load_plugin(tmp_path / "mine.py")
    try:
        settings = [
            "train.optimizer=rmsprop",
            "train.schedule=halve",
            "train.callbacks=[{name: stop_after, epochs: 2}]",
        ]
        run = fit(small_recipe, [*DENSE, *settings], tmp_path / "run", callbacks=[watch := Watch()])
    finally:
        registry.load_only([])
    (optimizer,) = watch.trainers[0].optimizers
    assert type(optimizer) is torch.optim.RMSprop and optimizer.param_groups[0]["lr"] == 0.005
    assert run.metrics["best_epochs"] == {"1": 2, "2": 2, "3": 2} and not run.metrics["plugin_faults"]


def test_a_given_callback_starts_each_fold_afresh_and_names_the_run(small_recipe, tmp_path):
    settings = [*DENSE, "train.epochs=9", "train.final_model=false"]
    run = fit(small_recipe, settings, tmp_path, callbacks=EarlyStopping("val_loss", min_delta=9, patience=2))
    assert [len(curves["val_loss"]) for curves in run.metrics["curves"].values()] == [3, 3, 3]
    with pytest.raises(InputError, match="another recipe"):
        fit(small_recipe, settings, tmp_path, callbacks=EarlyStopping("val_loss", patience=5))


def test_a_callback_that_watches_validation_lets_the_final_model_train(small_recipe, tmp_path):
    stop = EarlyStopping("val_loss", min_delta=9, patience=1)
    fit(
        small_recipe,
        [*DENSE, "split.test=[1]"],
        tmp_path,
        callbacks=[stop, ModelCheckpoint(tmp_path / "mine"), watch := Watch()],
    )
    assert len(list(tmp_path.glob("mine/*.ckpt"))) == 2
    assert [trainer.current_epoch for trainer in watch.trainers] == [2, 2]


def test_an_estimator_gives_the_same_scores_with_a_logger(small_recipe, tmp_path):
    plain = fit(small_recipe, out=tmp_path / "plain")
    logged = fit(small_recipe, out=tmp_path / "logged", loggers=CSVLogger(tmp_path, "logs"))
    assert np.array_equal(plain.predictions.scores, logged.predictions.scores)
    assert load_model(plain).fingerprint == load_model(logged).fingerprint
    accuracies = pd.read_csv(tmp_path / "logs/version_0/metrics.csv")["test_accuracy"].dropna()
    assert accuracies.tolist() == pytest.approx(
        [fold["accuracy"] for fold in plain.metrics["folds"].values()]
    )


def test_weight_averaging_is_kept_in_place_of_the_best_epoch(small_recipe, tmp_path):
    settings = [
        *DENSE,
        "train.epochs=5",
        "train.patience=1",
        "train.callbacks=[{name: swa, anneal_epochs: 1}]",
    ]
    run = fit(small_recipe, [*settings, "split.test=[1]"], tmp_path, callbacks=(watch := Watch()))
    assert watch.trainers[0].optimizers[0].param_groups[0]["lr"] == pytest.approx(5e-4)
    assert run.metrics["best_epochs"] == {"1": 5}


def test_a_fast_dev_run_takes_one_step_and_keeps_no_model(small_recipe, tmp_path, capsys):
    run = fit(small_recipe, [*DENSE, "train.fast_dev_run=true"], tmp_path, callbacks=(watch := Watch()))
    assert [trainer.global_step for trainer in watch.trainers] == [1] and not run.model_folder.exists()
    load_run(run).show()
    assert "fast_dev_run" in capsys.readouterr().out


def test_repeats_are_the_runs_of_the_next_seeds(small_recipe, tones, tmp_path):
    files = sorted(tones.rglob("*.wav"))
    labels = np.random.default_rng(0).permutation(np.repeat(list("abc"), 10))
    pd.DataFrame({"file": files, "label": labels}).to_csv(tmp_path / "clips.csv", index=False)
    data = [f"data.path={tmp_path / 'clips.csv'}"]
    repeats = fit(small_recipe, [*data, "split.repeats=3"], tmp_path / "all").metrics["repeats"]
    alone = [
        fit(small_recipe, [*data, f"seed={seed}", f"split.seed={seed}"], tmp_path / str(seed)).metrics[
            "accuracy"
        ]
        for seed in range(3)
    ]
    assert (
        repeats["scores"] == alone
        and repeats["sd"] == pytest.approx(np.std(alone, ddof=1))
        and repeats["sd"] > 0
    )


def test_a_fit_starts_from_an_earlier_runs_weights_with_new_classes(small_recipe, write_tones, tmp_path):
    gru = [*DENSE, "head.name=gru", "head.units=8", "split.test=[1]"]
    first = fit(small_recipe, gru, tmp_path / "first")
    new = write_tones(tmp_path / "new", {"x": 700, "y": 3000}, seed=3)
    settings = [*gru, f"train.init_from={first.folder}", "train.learning_rates={head: 1e-9}"]
    second = fit(small_recipe, [*settings, f"data.path={new}"], tmp_path / "second")
    before, after = (load_model(run).network.head.state_dict() for run in (first, second))
    torch.testing.assert_close(after, before, atol=1e-6, rtol=0)
    assert load_model(second).classes == ["x", "y"] and not second.metrics["warnings"]
    assert "was trained on" in fit(small_recipe, settings, tmp_path / "again").metrics["warnings"][0]


def test_stored_spellings_and_options_that_do_nothing_still_load(small_recipe, tmp_path):
    (tmp_path / "old.yaml").write_text(
        f"extends: {small_recipe}\nsplit: {{holdout: [7, 2, 1], set_aside: 0.2}}\n"
        "train: {schedule: cosine}\naugment: [gain, shift]\n",
        encoding="utf-8",
    )
    recipe = load_recipe(tmp_path / "old.yaml")
    assert (recipe.split.shares, recipe.split.holdout, recipe.train.schedule) == (
        (7, 2, 1),
        0.2,
        {"name": "cosine"},
    )
    assert [spec["name"] for spec in recipe.augment] == ["shift"]
    loud = load_recipe(tmp_path / "old.yaml", ["frontend={name: waveform, normalize: false}"])
    assert [spec["name"] for spec in loud.augment] == ["gain", "shift"]

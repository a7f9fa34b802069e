"""RecipeModule and KFoldDataModule in a Trainer of the user's."""

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import accuracy_score, log_loss

from bioacoustic import InputError, KFoldDataModule, RecipeModule, fit, load_recipe, predict, weights_digest
from bioacoustic.training import batches

DENSE = ["classifier.name=dense"]
GRU = ["head.name=gru", "head.units=8", "head.shortcut=true"]
KINDS = {"gradient": [*GRU, *DENSE], "estimator": [], "estimator after gradient": GRU}
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def make(small_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*overrides, fold=0):
        recipe = load_recipe(small_recipe, overrides)
        data = KFoldDataModule(recipe, fold)
        return RecipeModule(recipe, data), data

    return make


def trainer(*given, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "max_epochs": 4}
    return lightning.Trainer(callbacks=list(given), **quiet | options)


class Rates(lightning.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, *_):
        self.seen.append({group["name"]: group["lr"] for group in trainer.optimizers[0].param_groups})


@pytest.mark.parametrize("kind", KINDS)
def test_fit_validate_test_predict_and_a_checkpoint_agree(kind, make, tones):
    module, data = make(*KINDS[kind])
    best = callbacks.ModelCheckpoint(monitor="val_loss")
    own = trainer(best, callbacks.LearningRateMonitor(), logger=CSVLogger("logs"))
    own.fit(module, data)
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert {"train_loss", "train_accuracy", "val_loss", "val_accuracy"} <= set(logged)

    (validated,) = own.validate(module, data, ckpt_path="best")
    assert validated["val_loss"] == pytest.approx(float(best.best_model_score))
    scores = torch.cat(own.predict(module, data)).numpy()
    tested = data.clips.iloc[data.test_rows]
    accuracy = accuracy_score(tested["label"], np.array(data.classes)[scores.argmax(1)])
    assert own.test(module, data)[0]["test_accuracy"] == pytest.approx(accuracy) and accuracy >= 0.8

    loaded = RecipeModule.load_from_checkpoint(best.best_model_path)
    np.testing.assert_allclose(torch.cat(trainer().predict(loaded, data)), scores, atol=1e-5)
    table = predict(loaded.to_model(), [tones / file for file in tested["file"]]).table
    np.testing.assert_allclose(table[data.classes], scores, atol=1e-3)


def test_an_estimator_scores_as_in_fit_and_is_validated_on_clips_that_it_has_not_seen(
    make, small_recipe, tones, no_report
):
    files = sorted(tones.rglob("*.wav"))
    labels = np.random.default_rng(0).permutation(np.repeat(list("abc"), 10))
    pd.DataFrame({"file": files, "label": labels}).to_csv("shuffled.csv", index=False)
    settings = ["data.path=shuffled.csv", "classifier.alpha=0.0001"]
    module, data = make(*settings, fold="2")
    (own := trainer(max_epochs=None)).fit(module, data)
    assert own.current_epoch == 1 and own.callback_metrics["val_accuracy"] < 0.7
    run = fit(small_recipe, settings).predictions
    np.testing.assert_allclose(
        torch.cat(own.predict(module, data)), run.scores[run.table["fold"] == "2"], atol=1e-5
    )


@pytest.mark.parametrize("kind", KINDS)
def test_fast_dev_run(kind, make):
    module, data = make(*KINDS[kind])
    (own := trainer(fast_dev_run=True)).fit(module, data)
    assert own.global_step == 1 and "test_accuracy" in own.test(module, data)[0]


def test_a_finished_checkpoint_needs_no_data_and_an_unfinished_one_says_so(make):
    module, data = make(*GRU)
    (own := trainer(during := callbacks.ModelCheckpoint())).fit(module, data)
    own.save_checkpoint("after.ckpt")
    waves = torch.randn(2, 4800)
    torch.testing.assert_close(
        RecipeModule.load_from_checkpoint("after.ckpt").eval()(waves), module.eval()(waves)
    )
    with pytest.raises(InputError, match="data=data"):
        RecipeModule.load_from_checkpoint(during.best_model_path)(waves)
    again = RecipeModule.load_from_checkpoint(during.best_model_path, data=data)
    torch.testing.assert_close(again.eval()(waves), module(waves))


def test_the_validation_loss_weighs_windows_as_training_does(make):
    module, data = make(*DENSE)
    data.val_rows = np.array([0, 1, 2, 3, 4, 10, 20])
    trainer(max_epochs=1).fit(module, data)
    windows, weights = data.fold.weighted_windows(data.val_rows)
    network, features = module.network.eval(), data.fold.features
    with torch.no_grad():
        scores = (
            network.classifier(network.embed(features.streams(windows, network.device))).double().softmax(1)
        )
    truth = data.fold.dataset.clips.targets[features.owners[windows]]
    assert module.curves["val_loss"] == [
        pytest.approx(log_loss(truth, scores, sample_weight=weights), rel=1e-3)
    ]
    assert log_loss(truth, scores) != pytest.approx(module.curves["val_loss"][0], rel=0.01)


def test_a_callback_can_stop_training(make):
    (own := trainer(callbacks.EarlyStopping("val_loss", min_delta=9, patience=2), max_epochs=9)).fit(
        *make(*DENSE)
    )
    assert own.current_epoch == 3


def test_each_slot_has_its_rate_through_warm_up_and_the_schedule(make):
    settings = ["train.learning_rates={head: 0.001}", "train.warmup_epochs=1", "train.schedule=cosine"]
    trainer(rates := Rates()).fit(*make(*GRU, *DENSE, *settings))
    steps = len(rates.seen) // 4
    warm_up = np.minimum(np.arange(1, 4 * steps + 1) / (steps + 1), 1)
    cosine = np.repeat((1 + np.cos(np.pi * np.arange(4) / 4)) / 2, steps)
    seen = pd.DataFrame(rates.seen)
    np.testing.assert_allclose(seen[["head", "classifier"]], np.outer(warm_up * cosine, [0.001, 0.02]))


def test_weight_averaging_sets_the_rate_and_spares_frozen_batch_norms(make):
    module, data = make(*DENSE, "encoder={name: timm, stage: 1, trainable: all}")
    norm = next(part for part in module.modules() if isinstance(part, torch.nn.BatchNorm2d))
    before = norm.running_var.clone()
    swa = callbacks.StochasticWeightAveraging(1e-5, swa_epoch_start=1, annealing_epochs=1)
    trainer(swa, rates := Rates(), max_epochs=2).fit(module, data)
    assert rates.seen[-1]["encoder"] == pytest.approx(1e-5)
    assert torch.equal(norm.running_var, before)


def test_loading_ahead_as_for_a_gpu_trains_the_same_network(make, monkeypatch):
    def weights():
        module, data = make(*DENSE, "augment=[shift]")
        torch.manual_seed(0)
        trainer(max_epochs=2).fit(module, data)
        return weights_digest(module.network)

    plain = weights()
    monkeypatch.setattr(batches, "DataLoader", batches.PrefetchingLoader)
    assert weights() == plain != weights_digest(make(*DENSE)[0].network)


def test_folds_share_no_clip_and_a_wrong_fold_or_recipe_is_refused(make):
    parts = [make(fold=fold)[1] for fold in range(3)]
    assert sorted(np.concatenate([data.test_rows for data in parts])) == list(range(30))
    assert sorted([*parts[0].train_rows, *parts[0].val_rows, *parts[0].test_rows]) == list(range(30))
    with pytest.raises(InputError, match="from 0 to 2"):
        make(fold=3)
    with pytest.raises(InputError, match="one recipe"):
        trainer().fit(make("frontend.scale=linear")[0], parts[0])


def test_a_second_fit_on_another_fold_fits_the_estimator_again(make):
    module, first = make()
    fresh, second = make(fold=1)
    for each, data in [(module, first), (module, second), (fresh, second)]:
        trainer().fit(each, data)
    assert weights_digest(module.network) == weights_digest(fresh.network)


def test_overfit_batches_repeats_whole_batches(make):
    seen = []
    watch = callbacks.LambdaCallback(on_train_batch_start=lambda *given: seen.append(given[2].clips.tolist()))
    trainer(watch, overfit_batches=1, max_epochs=2).fit(*make(*DENSE, "train.batch_size=4"))
    assert len(seen[0]) > 1
    assert seen == [seen[0]] * 2


def test_the_schedule_spans_max_steps(make):
    module, data = make(*DENSE, "train.schedule=cosine")
    steps = len(data.train_dataloader())
    trainer(rates := Rates(), max_epochs=None, max_steps=2 * steps).fit(module, data)
    assert rates.seen[-1]["classifier"] == pytest.approx(0.01)


def test_a_subclass_s_plateau_follows_its_own_monitor(make):
    class Own(RecipeModule):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
            return [optimizer], [{"scheduler": self.plateau, "monitor": "val_accuracy"}]

    _, data = make(*DENSE)
    trainer().fit(module := Own(data.recipe, data), data)
    assert module.plateau.best == pytest.approx(max(module.curves["val_accuracy"]))


def test_what_the_module_cannot_do_is_refused(make):
    with pytest.raises(InputError, match="64-true"):
        trainer(precision="64-true").fit(*make(*DENSE))
    with pytest.raises(InputError, match=r"classifier\.name=dense"):
        trainer(callbacks.WeightAveraging()).fit(*make(*GRU))
    with pytest.raises(InputError, match="load_recipe"):
        RecipeModule("crnn", make()[1])


def test_fit_leaves_a_callback_as_it_was_given_so_the_same_call_finds_its_run(small_recipe, tmp_path):
    stop = callbacks.EarlyStopping("val_loss")
    before = stop.state_dict()
    fit(small_recipe, [*DENSE, "train.epochs=2", "train.final_model=false"], tmp_path, callbacks=stop)
    assert stop.state_dict() == before

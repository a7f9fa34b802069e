import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from bioacoustic import load_recipe
from bioacoustic.pipeline.base import weights_digest
from bioacoustic.training import datamodule
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.gradient import train_by_gradient


def test_the_validation_loss_weighs_windows_as_training_does(small_recipe, tmp_path):
    experiment = Experiment.prepare(load_recipe(small_recipe, ["classifier.name=dense"]))
    network, features = copy.deepcopy(experiment.blank), experiment.features
    validation = np.array([0, 1, 2, 3, 4, 10, 20])
    train = np.setdiff1d(np.arange(30), validation)
    curves, _ = train_by_gradient(network, experiment, train, validation, 1, tmp_path / "checkpoint")

    windows, weights = experiment.weighted_windows(validation)
    with torch.no_grad():
        scores = network.classify(network.embed(features.streams(windows))).double().softmax(1)
    truth = experiment.clips.targets[features.owners[windows]]
    assert curves["val_loss"] == [pytest.approx(log_loss(truth, scores, sample_weight=weights), rel=1e-3)]
    assert log_loss(truth, scores) != pytest.approx(curves["val_loss"][0], rel=0.01)


def test_loading_ahead_as_for_a_gpu_trains_the_same_network(small_recipe, tmp_path, monkeypatch):
    experiment = Experiment.prepare(load_recipe(small_recipe, ["classifier.name=dense", "augment=[shift]"]))

    def weights():
        network = copy.deepcopy(experiment.blank)
        train_by_gradient(network, experiment, np.arange(1, 30), np.arange(1), 2, tmp_path / "checkpoint")
        return weights_digest(network)

    plain = weights()
    monkeypatch.setattr(datamodule, "DataLoader", datamodule.PrefetchingLoader)
    assert weights() == plain != weights_digest(experiment.blank)


@pytest.mark.parametrize(("rows", "size", "expected"), [(9, 8, [9]), (9, 2, [2, 2, 2, 3]), (3, 1, [1, 1, 1])])
def test_a_last_window_joins_the_batch_before_it(small_recipe, rows, size, expected):
    experiment = Experiment.prepare(load_recipe(small_recipe, ["data.window=2", f"train.batch_size={size}"]))
    loader = datamodule.FoldDataModule(experiment, np.arange(rows), np.arange(0)).train_dataloader()
    assert sorted(len(batch.targets) for batch in loader) == expected

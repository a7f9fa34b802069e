import numpy as np
import pytest
import torch

from bioacoustic import KFoldDataModule, fit, load_model, load_recipe
from bioacoustic.training.trainer import GPU_WINDOWS_PER_CHECKPOINT, _epochs_per_checkpoint

GRU = ["head.name=gru", "head.units=16", "classifier.name=dense"]


@pytest.mark.parametrize(("share", "withheld"), [(0, 0), (0.15, 3)])
def test_a_validation_share_of_zero_withholds_no_clip(share, withheld, small_recipe):
    data = KFoldDataModule(load_recipe(small_recipe, [*GRU, f"split.validation={share}"]))
    assert len(data.val_rows) == withheld
    assert sorted(np.concatenate([data.train_rows, data.val_rows, data.test_rows])) == list(range(30))


def test_without_validation_or_scaling_every_epoch_runs_and_nothing_is_rescaled(
    small_recipe, tmp_path, no_report
):
    overrides = [*GRU, "head.standardize=false", "split.validation=0", "train.patience=1", "split.test=[1]"]
    run = fit(small_recipe, overrides, tmp_path)
    assert set(run.metrics["curves"]["1"]) == {"train_loss", "train_accuracy"}
    assert run.metrics["best_epochs"] == {"1": 8}
    network, steps = load_model(run).network.cpu(), torch.randn(5, 24)
    assert torch.equal(network.head.scaler(steps), steps)
    assert network.scale.tolist() == [1, 1, 1]


def test_only_a_gpu_skips_checkpoints(small_recipe):
    data = KFoldDataModule(load_recipe(small_recipe, GRU))
    windows = sum(len(batch.targets) for batch in data.train_dataloader())
    assert _epochs_per_checkpoint(data, "cpu") == 1
    assert 0 <= _epochs_per_checkpoint(data, "cuda") * windows - GPU_WINDOWS_PER_CHECKPOINT < windows

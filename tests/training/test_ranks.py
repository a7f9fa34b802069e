import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from bioacoustic import InputError, fit, load_plugin, registry
from bioacoustic.config.settings import TrainSettings
from bioacoustic.training import ranks

# At each training step, every rank notes the rows that it was given and its weights.
SPY = """
import json, torch
from bioacoustic import register
from bioacoustic.pipeline.classifiers.dense import Dense

@register("spy")
class Spy(Dense):
    def forward(self, embedding):
        if self.training:
            step = {"rows": embedding.sum(1).tolist(), "weights": self.layers[-1].weight.sum().item()}
            with open(f"rank{torch.distributed.get_rank()}.jsonl", "a") as file:
                print(json.dumps(step), file=file)
        return super().forward(embedding)
"""
# Two folds and the final model, of two epochs each.
SETTINGS = [
    "classifier.name=spy",
    "train.device=cpu",
    "train.epochs=2",
    "train.batch_size=5",
    "split.folds=2",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("spy.py").write_text(SPY, encoding="utf-8")
    load_plugin("spy.py")
    yield
    registry.load_only([])


def steps(rank):
    return [json.loads(line) for line in Path(f"rank{rank}.jsonl").read_bytes().splitlines()]


def assert_one_fit_by_two_ranks():
    assert [path.name for path in Path("runs").iterdir()] == ["small"]
    predictions = pd.read_csv("runs/small/predictions.csv")
    assert len(predictions) == predictions["file"].nunique() == 30
    first, second = steps(0), steps(1)
    assert [step["weights"] for step in first] == [step["weights"] for step in second]
    assert len({step["weights"] for step in first}) > 6
    assert all(ours["rows"] != theirs["rows"] for ours, theirs in zip(first, second, strict=True))


def test_two_processes_share_one_fit(small_recipe, no_report, monkeypatch):
    from bioacoustic.training import gradient

    descend, strays = gradient.train_by_gradient, []

    def watched(network, experiment, train, *rest):
        done = len(steps(1)) if Path("rank1.jsonl").exists() else 0
        result = descend(network, experiment, train, *rest)
        windows = experiment.features.streams(experiment.features.windows_of(train))
        allowed = network.embed(windows).sum(1)
        given = [row for step in steps(1)[done:] for row in step["rows"]]
        strays.append(max((allowed - row).abs().min() for row in given))
        return result

    monkeypatch.setattr(gradient, "train_by_gradient", watched)
    Path("José's temp").mkdir()  # The ranks meet there.
    monkeypatch.setattr("tempfile.tempdir", str(Path("José's temp").absolute()))
    fit(small_recipe, [*SETTINGS, "train.devices=2"])
    assert len(strays) == 3 and max(strays) < 1e-3  # The second rank saw only each fold's training rows.
    assert_one_fit_by_two_ranks()
    assert not multiprocessing.active_children()


def test_two_nodes_that_each_run_the_command_make_one_run(small_recipe, no_report, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    for name, value in {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "RANK": "0",
    }.items():
        monkeypatch.setenv(name, value)
    settings = [*SETTINGS, "train.nodes=2"]
    command = [sys.executable, "-m", "bioacoustic", "fit", small_recipe, *settings, "--plugin", "spy.py"]
    with subprocess.Popen(command, env=os.environ | {"RANK": "1"}, stdout=subprocess.PIPE) as second:
        try:
            fit(small_recipe, settings)
            assert second.wait(120) == 0 and b"accuracy" not in second.stdout.read()
        finally:
            second.kill()
    assert_one_fit_by_two_ranks()


def test_divergence_is_told_once_and_leaves_no_process(small_recipe, capfd):
    with pytest.raises(InputError, match="diverged"):
        fit(
            small_recipe,
            [*SETTINGS, "train.devices=2", "classifier.hidden=[8,8]", "train.learning_rate=1e30"],
        )
    assert not multiprocessing.active_children()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("setting", "workers", "message"), [("train.nodes=2", 1, "torchrun"), ("train.devices=2", 2, "--workers")]
)
def test_ranks_that_cannot_start_are_refused(small_recipe, setting, workers, message):
    with pytest.raises(InputError, match=message):
        fit(small_recipe, [setting], workers=workers)


def test_apple_gpus_are_refused_as_ranks(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(InputError, match=r"train\.device=cpu"):
        ranks.check_ranks(TrainSettings(device="mps", nodes=2), spread=False)


def test_gpus_use_gloo_where_there_is_no_nccl(monkeypatch):
    backends = []
    monkeypatch.setattr(ranks, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)  # As on Windows.
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda name, *_, **__: backends.append(name))
    ranks._join(TrainSettings(device="cuda", devices=2), 1)
    assert backends == ["gloo"]

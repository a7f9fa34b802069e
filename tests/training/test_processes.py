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
from bioacoustic.training import processes, trainer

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
# One fold and the final model, of three epochs each.
SETTINGS = [
    "classifier.name=spy",
    "train.device=cpu",
    "train.epochs=3",
    "train.batch_size=5",
    "split.test=[1]",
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
    assert len(predictions) == predictions["file"].nunique() == 10
    first, second = steps(0), steps(1)
    assert [step["weights"] for step in first] == [step["weights"] for step in second]
    assert len({step["weights"] for step in first}) > 6
    assert all(ours["rows"] != theirs["rows"] for ours, theirs in zip(first, second, strict=True))


def test_two_processes_share_one_fit(small_recipe, no_report):
    run = fit(small_recipe, [*SETTINGS, "train.devices=2"])
    assert_one_fit_by_two_ranks()
    assert len(run.metrics["curves"]["1"]["val_loss"]) == 3 and run.metrics["accuracy"] >= 0.8
    assert not multiprocessing.active_children()


def test_two_nodes_that_each_run_the_command_make_one_run(small_recipe, no_report, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    for name, value in {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "RANK": "0",
        "GROUP_RANK": "0",
        "LOCAL_RANK": "0",
    }.items():
        monkeypatch.setenv(name, value)
    settings = [*SETTINGS, "train.nodes=2"]
    command = [sys.executable, "-m", "bioacoustic", "fit", small_recipe, *settings, "--plugin", "spy.py"]
    with subprocess.Popen(
        command, env=os.environ | {"RANK": "1", "GROUP_RANK": "1"}, stdout=subprocess.PIPE
    ) as second:
        try:
            fit(small_recipe, settings)
            assert second.wait(120) == 0 and b"accuracy" not in second.stdout.read()
        finally:
            second.kill()
            torch.distributed.destroy_process_group()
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
        processes.check_processes(TrainSettings(device="mps", nodes=2), spread=False)


def test_gpus_use_gloo_where_there_is_no_nccl(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)  # As on Windows.
    assert trainer._strategy(TrainSettings(devices=2), "cuda").process_group_backend == "gloo"

"""The real client, offline. Every address that it could use leads to a local socket that must stay silent."""

import json
import os
import select
import shutil
import socket
import struct
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml
from PIL import Image

from bioacoustic import InputError, cli, load_recipe, log
from bioacoustic.reporting.tracking import log_to_wandb

SECRET = "a-secret-of-the-users"


@dataclass
class Logged:
    run: object = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    kinds: set = field(default_factory=set)


def records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of fragments, each after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if (left := -position % 32768) < 7:
            position += left
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_back(folder):
    runs = {}
    for path in folder.glob("wandb/offline-run-*/*.wandb"):
        logged = Logged()
        for record in records(path):
            logged.kinds.add(kind := record.WhichOneof("record_type"))
            if kind == "run":
                logged.run = record.run
                logged.config |= values(record.run.config.update)
            elif kind == "history":
                logged.history.append(values(record.history.item))
                logged.summary |= logged.history[-1]
            elif kind == "summary":
                logged.summary |= values(record.summary.update)
            elif kind == "artifact":
                logged.artifacts.append(record.artifact.type)
        runs[logged.run.display_name] = logged
    return runs


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """The client of a user who has never logged in."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        for name in list(os.environ):
            if name.startswith(("WANDB_", "XDG_", "NETRC")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, address)
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, str(tmp_path / "home"))
        monkeypatch.setenv("SOME_TOKEN", SECRET)
        with monkeypatch.context() as importing:
            importing.setenv("WANDB_ERROR_REPORTING", "false")
            import wandb
        yield wandb
        wandb.teardown()
        assert not select.select([server], [], [], 0)[0], "the client tried to reach a host"


@pytest.fixture
def finished(tmp_path, make_predictions, make_run):
    def make(**wandb):
        run = make_run(tmp_path / "owls", make_predictions(folds=2), recipe={"wandb": wandb})
        for folder in ("figures", "model"):
            (run.folder / folder).mkdir()
        for name in ("confusion", "embedding_map", "classes"):
            Image.new("RGB", (8, 8)).save(run.folder / "figures" / f"{name}.png")
        (run.folder / "model" / "model.json").write_bytes(b"{}")
        return run

    return make


def test_without_a_key_folds_and_summary_are_logged_offline_in_one_group(wandb, finished, capfd):
    result = finished(project="birds", tags=["trial"])
    log_to_wandb(result)

    printed = capfd.readouterr()
    assert f'wandb sync "{result.folder / "wandb"}"' in printed.err
    assert len(printed.err.splitlines()) == 2 and not printed.out
    runs = read_back(result.folder)
    assert set(runs) == {"owls", "owls fold 1", "owls fold 2"}
    assert len({(one.run.project, one.run.run_group, *one.run.tags) for one in runs.values()}) == 1
    fold, summary = runs["owls fold 2"], runs["owls"]
    assert (summary.run.project, summary.run.job_type, fold.run.job_type) == ("birds", "summary", "fold")
    assert [(row["epoch"], row["val_loss"]) for row in fold.history] == [(1, 1.1), (2, 0.8), (3, 0.7)]
    assert fold.summary["f1"] == result.metrics["folds"]["2"]["f1"]
    assert summary.summary["score"] == summary.summary["accuracy"] == result.metrics["accuracy"]
    assert summary.summary["baselines/background"] == 0.4
    assert summary.config["head"] == result.recipe["head"]
    assert summary.config["fingerprint"] == result.metrics["fingerprint"]
    media = {key.split(".")[0] for key in summary.summary}
    assert {"predictions", "per_class", "figures/confusion", "figures/embedding_map"} <= media
    assert not {"mistakes", "figures/classes"} & media and "model" not in summary.artifacts


def test_nothing_about_the_machine_is_logged(wandb, finished):
    result = finished(project="birds")
    log_to_wandb(result)
    wandb.teardown()
    for logged in read_back(result.folder).values():
        assert not logged.kinds & {"environment", "stats", "output", "output_raw", "output_logger"}
        assert not logged.run.host and not logged.run.git.commit
        assert logged.config["data"]["path"] == "private recordings"
    files = [path for path in result.folder.glob("wandb/offline-run-*/files/**/*") if path.is_file()]
    assert files and all("media" in path.parts for path in files)
    for path in [*files, *result.folder.glob("wandb/*/*.wandb")]:
        assert SECRET.encode() not in path.read_bytes()
    assert "WANDB_DATA_DIR" not in os.environ


def test_under_an_agent_only_the_summary_is_the_agents_run(wandb, finished, tmp_path, monkeypatch):
    (tmp_path / "trial.yaml").write_bytes(b"wandb_version: 1\nhead.units: {value: 32}\n")
    agent = {"SWEEP_ID": "sweep1", "RUN_ID": "trial1", "PROJECT": "agents", "MODE": "offline"}
    for name, value in (agent | {"SWEEP_PARAM_PATH": str(tmp_path / "trial.yaml")}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    result = finished(project="birds", upload_audio=True, upload_model=True)
    log_to_wandb(result)

    runs = read_back(result.folder)
    summary = runs.pop("owls")
    assert (summary.run.run_id, summary.run.sweep_id, summary.config["head.units"]) == (
        "trial1",
        "sweep1",
        32,
    )
    assert len({"trial1", *(one.run.run_id for one in runs.values())}) == 3
    assert {(one.run.sweep_id, one.run.project) for one in runs.values()} == {("", "agents")}
    assert "model" in summary.artifacts
    assert summary.summary["mistakes.count"] == 12
    assert list(result.folder.glob("wandb/*-trial1/files/media/audio/*.wav"))


def test_an_unreachable_server_leaves_the_runs_offline(wandb, finished, monkeypatch, capfd):
    real_init = wandb.init

    def init(mode, **arguments):
        if mode == "online":
            raise wandb.errors.CommError("timed out")
        return real_init(mode=mode, **arguments)

    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", init)
    log_to_wandb(result := finished(project="birds"))
    assert "timed out" in capfd.readouterr().err
    assert len(read_back(result.folder)) == 3


def test_a_failure_is_a_note(wandb, finished, capfd):
    log_to_wandb(finished(project="not/allowed"))
    assert "The run is safe" in capfd.readouterr().err


def test_without_a_project_the_client_is_not_even_imported(finished, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "wandb", None)
    log_to_wandb(result := finished())
    assert not capfd.readouterr().err and not (result.folder / "wandb").exists()


def test_the_sweep_file_gives_a_command_that_fit_accepts(wandb):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((Path(__file__).parents[2] / "docs" / "wandb-sweep.yaml").read_bytes())
    trial = {
        key: {"value": choice["values"][0] if "values" in choice else choice["min"]}
        for key, choice in sweep["parameters"].items()
    }
    program, command, recipe, *fixed, macro = sweep["command"]
    assert (program, command, macro) == ("bioacoustic", "fit", "${args_no_hyphens}")
    loaded = load_recipe(recipe, [*fixed, *create_sweep_command_args({"args": trial})["args_no_hyphens"]])
    assert loaded.wandb.project
    assert loaded.train.learning_rate == sweep["parameters"]["train.learning_rate"]["min"]


def test_log_sends_a_stored_run_with_its_audio_when_asked(wandb, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "lr=1")
    settings = ["wandb.project=old", "wandb={'tags': ['a'], 'upload_audio': True}"]
    assert not cli.app(["log", str(folder), *settings], standalone_mode=False)
    assert "wandb sync" in capsys.readouterr().out
    metrics = json.loads((folder / "metrics.json").read_bytes())
    runs = read_back(folder)
    summary = runs[metrics["name"]]
    assert len(runs) == len(metrics["folds"]) + 1
    assert (summary.run.project, list(summary.run.tags)) == ("old", ["a"])
    assert summary.summary["score"] == metrics["accuracy"] and summary.summary["mistakes.count"]


def test_log_takes_a_sweeps_folder_and_uploads_nothing_unasked(
    wandb, tmp_path, make_predictions, make_run, monkeypatch
):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in "ab":
        stored = {"wandb": {"project": "stored", "upload_audio": True}}
        make_run(tmp_path / "sweep" / name, make_predictions(folds=2), recipe=stored)
    with pytest.raises(InputError, match="absent is not a finished run"):
        log([tmp_path / "sweep", tmp_path / "absent"])
    assert not list(tmp_path.glob("sweep/*/wandb"))
    assert [folder.name for folder in log(tmp_path / "sweep").places] == ["a", "b"]
    summary = read_back(tmp_path / "sweep" / "b")["b"]
    assert summary.run.project == "stored" and "mistakes.count" not in summary.summary


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "names no project"),
        (["wandb.project=a/b"], "does not allow '/'"),
        (["seed=1"], "only `wandb.` settings"),
        (["wandb.project=birds"], "No W&B key"),
    ],
)
def test_for_log_a_failure_is_an_error(wandb, finished, settings, message):
    result = finished()
    with pytest.raises(InputError, match=message):
        log(result, settings)
    assert not read_back(result.folder)


@pytest.mark.parametrize(
    ("project", "tag"),
    [("a b-é_" + "x" * 122, "t" * 64), ("x" * 129, "t"), ("p", ""), ("p", "t" * 65)]
    + [(f"a{mark}b", "t") for mark in "/\\#?%:"],
    ids=range(10),
)
def test_a_recipe_refuses_the_names_that_the_client_would(wandb, small_recipe, project, tag):
    try:
        wandb.Settings(project=project, run_tags=[tag])
        outcome = nullcontext()
    except (ValueError, wandb.Error):
        outcome = pytest.raises(InputError, match=r"^wandb\.(project|tags)")
    with outcome:
        load_recipe(small_recipe, {"wandb.project": project, "wandb.tags": [tag]})


def test_finishing_has_a_time_limit(wandb, finished, monkeypatch, capfd):
    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", init := Mock())
    init.return_value.finish.side_effect = TimeoutError
    log_to_wandb(finished(project="birds"))
    settings = init.call_args.kwargs["settings"]
    assert (init.call_count, settings.finish_timeout, settings.finish_timeout_raises) == (1, 120, True)
    assert "did not end within 120 s" in capfd.readouterr().err

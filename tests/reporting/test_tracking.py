"""The real client, offline or with a local server. Any other address leads to a socket that must stay silent."""

import json
import os
import pickle
import select
import shutil
import socket
import struct
import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from PIL import Image

from bioacoustic import InputError, cli, load_recipe, log
from bioacoustic.reporting.tracking import Tracker

SECRET = "a-secret-of-the-users"


@dataclass
class Logged:
    run: object = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    axes: dict = field(default_factory=dict)
    exit_code: int | None = None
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
            elif kind == "config":
                logged.config |= values(record.config.update)
            elif kind == "metric":
                logged.axes[record.metric.glob_name or record.metric.name] = record.metric.step_metric
            elif kind == "exit":
                logged.exit_code = record.exit.exit_code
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
    def make(metrics=None, **wandb):
        run = make_run(tmp_path / "owls", make_predictions(folds=2), recipe={"wandb": wandb}, **metrics or {})
        for folder in ("figures", "model"):
            (run.folder / folder).mkdir()
        for name in ("confusion", "embedding_map", "classes"):
            Image.new("RGB", (8, 8)).save(run.folder / "figures" / f"{name}.png")
        (run.folder / "model" / "model.json").write_bytes(b"{}")
        return run

    return make


def tracker_of(result):
    paths = result.predictions.table["path"]
    return Tracker(result.folder, result.recipe, result.metrics["fingerprint"], paths)


def summarize(result):
    tracker_of(result).summary(result)


def in_a_worker(tracker):
    return pickle.loads(pickle.dumps(tracker))


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Three epochs of a module whose hyperparameters hold a path."""
    monkeypatch.syspath_prepend(Path(__file__).parent)  # Spawned ranks import the module too.
    from countdown import Countdown

    def fit(loggers, *callbacks, **arguments):
        module, batches = (
            Countdown(str(tmp_path / "clips.csv")),
            torch.utils.data.DataLoader(torch.ones(4, 1)),
        )
        Trainer(
            accelerator="cpu",
            max_epochs=3,
            logger=loggers or False,
            callbacks=[LearningRateMonitor("epoch")] * bool(loggers) + list(callbacks),
            log_every_n_steps=1,
            default_root_dir=tmp_path,
            enable_progress_bar=False,
            enable_model_summary=False,
            **arguments,
        ).fit(module, batches, batches)

    return fit


def curve(logged, key, by="epoch"):
    return [(row[by], row[key]) for row in logged.history if key in row]


def test_without_a_key_folds_and_summary_are_logged_offline_in_one_group(wandb, finished, capfd):
    result = finished(project="birds", tags=["trial"])
    summarize(result)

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
    summarize(result)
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
    with (tracker := tracker_of(result)).fold("1") as fold_run:
        fold_run.finish(dict)
    tracker.summary(result)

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


def test_an_unreachable_server_is_tried_once_and_leaves_the_runs_offline(wandb, finished, monkeypatch, capfd):
    real_init, modes = wandb.init, []

    def init(mode, **arguments):
        modes.append(mode)
        if mode == "online":
            raise wandb.errors.CommError("timed out")
        return real_init(mode=mode, **arguments)

    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", init)
    tracker = tracker_of(result := finished(project="birds"))
    for name in "12":
        with in_a_worker(tracker).fold(name) as fold_run:
            fold_run.finish(dict)
    tracker.summary(result)
    assert modes == ["online", "offline", "offline", "offline"]
    assert capfd.readouterr().err.count("timed out") == 1
    assert len(read_back(result.folder)) == 3


def test_a_failure_is_a_note(wandb, finished, capfd):
    tracker = tracker_of(result := finished(project="not/allowed"))
    with tracker.fold("1") as fold_run:
        assert fold_run.loggers() == []
        fold_run.finish(dict)
    assert "The fit goes on" in capfd.readouterr().err
    tracker.summary(result)
    assert "The run is safe" in capfd.readouterr().err


def test_without_a_project_the_client_is_not_even_imported(finished, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "wandb", None)
    tracker = tracker_of(result := finished())
    with in_a_worker(tracker).fold("1") as fold_run:
        assert fold_run.loggers() == []
        fold_run.finish(pytest.fail)
    tracker.summary(result)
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
    init.return_value.offline = False
    init.return_value.finish.side_effect = TimeoutError
    summarize(finished(project="birds"))
    settings = init.call_args.kwargs["settings"]
    assert (init.call_count, settings.finish_timeout, settings.finish_timeout_raises) == (1, 120, True)
    assert "did not end within 120 s" in capfd.readouterr().err


def test_a_fold_is_logged_as_it_trains_and_without_paths(wandb, finished, train, tmp_path):
    tracker, seen = tracker_of(result := finished(project="birds")), []

    class Watch(Callback):
        def on_train_epoch_start(self, trainer, module):
            seen.append(trainer.logger.experiment.summary.get("val_loss"))

    with in_a_worker(tracker).fold("1") as fold_run:
        train(fold_run.loggers(), Watch())
        fold_run.finish(lambda: {"accuracy": 0.25, "best_epoch": 3})
    tracker.summary(result)

    assert seen == [None, 6, 5]
    runs = read_back(result.folder)
    live, replayed = runs["owls fold 1"], runs["owls fold 2"]
    assert len(list(result.folder.glob("wandb/offline-run-*"))) == 3
    assert len({one.run.run_group for one in runs.values()}) == 1
    assert curve(live, "train_loss") == [(1, 3), (2, 2), (3, 1)]
    assert curve(live, "val_loss") == [(1, 6), (2, 5), (3, 4)]
    assert curve(live, "lr-SGD/head", by="trainer/global_step") == [(0, 0.5), (4, 0.25), (8, 0.125)]
    assert (live.axes["val_*"], live.axes["lr-*"]) == ("epoch", "trainer/global_step")
    assert (live.summary["accuracy"], live.summary["best_epoch"], live.exit_code) == (0.25, 3, 0)
    assert live.config == replayed.config | {"fold": "1"} and not live.artifacts
    assert not live.kinds & {"environment", "stats", "output", "output_raw", "output_logger"}
    [written] = result.folder.glob(f"wandb/offline-run-*/run-{live.run.run_id}.wandb")
    assert tmp_path.name.encode() not in written.read_bytes()


def test_spawned_ranks_and_a_later_trainer_log_to_the_folds_run(wandb, finished, train):
    result = finished(project="birds")
    with tracker_of(result).fold("3 repeat 2") as fold_run:
        loggers = fold_run.loggers()
        train(loggers, strategy="ddp_spawn", devices=1)
        train(loggers)
    [(name, logged)] = read_back(result.folder).items()
    assert name == "owls fold 3 repeat 2" and "path" not in logged.config
    assert curve(logged, "train_loss") == [(1, 3), (2, 2), (3, 1)] * 2


def test_training_outlives_a_broken_client_and_its_own_errors_pass(
    wandb, finished, train, monkeypatch, capfd
):
    result = finished(project="birds")
    monkeypatch.setattr(wandb.Run, "log", Mock(side_effect=BrokenPipeError))
    with pytest.raises(InputError, match="diverged"), tracker_of(result).fold("1") as fold_run:
        train(fold_run.loggers())
        raise InputError("diverged")
    assert capfd.readouterr().err.count("BrokenPipeError") == 1
    assert read_back(result.folder)["owls fold 1"].exit_code == 1


def test_a_resumed_fit_does_not_log_a_finished_fold_again(wandb, finished):
    result = finished(project="birds")
    with tracker_of(result).fold("1") as fold_run:
        fold_run.finish(dict)
    summarize(result)
    assert len(list(result.folder.glob("wandb/offline-run-*"))) == len(read_back(result.folder)) == 3


def test_the_summary_has_charts_and_every_number(wandb, finished):
    metrics = {
        "best_epochs": {"1": 2, "2": 3},
        "repeats": {"scores": [0.5, 0.7], "mean": 0.6, "sd": 0.14},
        "events": {"f1": 0.4, "any_overlap": {"f1": 0.8}, "per_class": {"a": {"f1": 0.1}}},
    }
    summarize(result := finished(metrics, project="birds"))
    runs = read_back(result.folder)
    summary = runs["owls"].summary
    expected = {"best_epochs/1": 2, "repeats/mean": 0.6, "repeats/sd": 0.14, "repeats/scores": [0.5, 0.7]}
    assert summary | expected | {"events/f1": 0.4, "events/any_overlap/f1": 0.8} == summary
    assert runs["owls fold 2"].summary["best_epoch"] == 3

    def table(key):
        [path] = result.folder.glob(f"wandb/offline-run-*/files/{summary[f'{key}.path']}")
        return json.loads(path.read_bytes())

    assert table("predictions")["columns"][-3:] == ["score_a", "score_b", "score_c"]
    counts = [count for row in result.metrics["confusion"] for count in row]
    assert [row[2] for row in table("confusion_matrix_table")["data"]] == counts
    # The same panels and columns as the client's own functions make.
    for key, own in {
        "confusion_matrix": wandb.plot.confusion_matrix(y_true=[0, 1], preds=[0, 1]),
        "precision_recall": wandb.plot.pr_curve([0, 1], [[1, 0], [0, 1]]),
    }.items():
        panel = runs["owls"].config[f"_wandb.visualize.{key}"]["panel_config"]
        assert (panel["panelDefId"], panel["fieldSettings"]) == (own.spec.spec_name, own.spec.fields)
        assert set(table(f"{key}_table")["columns"]) == set(own.table.columns)


@pytest.fixture
def server(wandb, monkeypatch):
    """As much of W&B's server as a fold needs. Gives all that it was sent."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            bodies.append(body)
            project = {"name": "birds", "entity": {"name": "us"}}
            run = {"bucket": {"id": "1", "name": "1", "project": project}}
            data = {"upsertBucket": run, "viewer": {"entity": "us"}, "serverInfo": {"features": []}}
            if b"createRunFiles" in body:
                url = f"http://127.0.0.1:{self.server.server_port}/upload"
                files = [{"name": name, "uploadUrl": url} for name in json.loads(body)["variables"]["files"]]
                data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
            answer = json.dumps({"data": data}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield bodies
        wandb.teardown()
        http.shutdown()


def test_a_server_gets_the_curves_and_no_path(server, finished, train, tmp_path, capfd):
    with tracker_of(finished(project="birds")).fold("1") as fold_run:
        train(fold_run.loggers())
        fold_run.finish(lambda: {"best_epoch": 3})
    sent = b"".join(server).decode()
    assert "W&B" not in capfd.readouterr().err
    assert all(text in sent for text in ("val_loss", "lr-SGD/head", "best_epoch", "private recordings"))
    assert tmp_path.name not in sent and SECRET not in sent

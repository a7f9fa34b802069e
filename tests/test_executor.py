import operator
import os
import shutil
import time
import weakref
from concurrent.futures import Future
from functools import partial
from itertools import count, islice
from pathlib import Path

import distributed
import pytest

from bioacoustic import InputError, detect, fit, load_plugin, load_recipe, registry, sweep
from bioacoustic.executor import JOBS_AHEAD, WorkerContext, _in_order, run_jobs

# The first process to score anything while the file `poison` exists dies, in the middle of its job.
PLUGIN = """
import contextlib, os
from bioacoustic import register
from bioacoustic.pipeline.classifiers.linear import Ridge

@register("mortal")
class Mortal(Ridge):
    def decide(self, features):
        if features.any():  # Opening a model tries it on zeros.
            with contextlib.suppress(FileNotFoundError):
                os.remove("poison")
                os._exit(1)
        return super().decide(features)
"""
MORTAL = ["classifier.name=mortal", "data.path=audio"]

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def cluster():
    """Started before any test changes directory, so the workers have another."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as started:
        yield started.scheduler_address


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, tones):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tones, "audio")
    Path("mortal.py").write_text(PLUGIN, encoding="utf-8")
    load_plugin("mortal.py")
    yield
    registry.load_only([])


def folds(recipe, out, settings=(), **spread):
    fit(recipe, [*MORTAL, *settings], out, **spread)
    return Path(out, "predictions.csv").read_bytes()


def trials(recipe, out, **spread):
    assert not sweep(recipe, [*MORTAL, "split.test=[1]", "classifier.alpha=0.1,10"], out, **spread).failed
    return {path.parent.name: path.read_bytes() for path in Path(out).glob("*/predictions.csv")}


def recordings(recipe, out, **spread):
    fit(recipe, MORTAL, "run")
    assert len(detect("run", "audio", out, threshold=0.4, **spread).events) >= 30
    return Path(out, "detections.csv").read_bytes()


@pytest.mark.parametrize("work", [folds, trials, recordings])
def test_local_processes_give_the_same_output(work, small_recipe):
    assert work(small_recipe, "here") == work(small_recipe, "there", workers=2)


def test_a_cluster_gives_the_same_folds_even_if_a_worker_dies(small_recipe, cluster, monkeypatch):
    settings = ["head.name=gru", "head.units=4", "train.epochs=2", "train.final_model=false"]
    expected = folds(small_recipe, "here", settings)
    # Only once this process has checked the plugin, or it would be the one to die.
    monkeypatch.setattr("bioacoustic.training.fit._announce", lambda *arguments: Path("poison").touch())
    assert folds(small_recipe, "there", settings, cluster=cluster) == expected
    assert not Path("poison").exists()


def test_a_cluster_gives_the_same_detections_even_if_a_worker_dies(small_recipe, cluster):
    expected = recordings(small_recipe, "here")
    assert recordings(small_recipe, "there", cluster=cluster) == expected
    Path("poison").touch()
    detect("run", "audio", "despite", threshold=0.4, cluster=cluster)
    assert Path("despite/detections.csv").read_bytes() == expected
    assert not Path("poison").exists()


def test_a_clusters_workers_take_up_an_edited_plugin(small_recipe, cluster):
    before = folds(small_recipe, "before", cluster=cluster)
    Path("mortal.py").write_text(PLUGIN.replace("decide(features)", "decide(features**3)"), encoding="utf-8")
    load_plugin("mortal.py")
    assert before != folds(small_recipe, "after", cluster=cluster) == folds(small_recipe, "here")


def test_a_refusal_on_a_cluster_arrives_as_it_was(cluster):
    with pytest.raises(InputError, match=r"^'nothing' is neither a recipe file"):
        list(run_jobs(load_recipe, ["nothing"], cluster=cluster))


def test_a_refusal_in_a_process_arrives_without_waiting_for_other_jobs():
    jobs = [partial(load_recipe, "fast", ["seed=x"]), partial(time.sleep, 900)]
    started = time.monotonic()
    with pytest.raises(InputError, match=r"^seed: should be a valid integer"):
        list(run_jobs(operator.call, jobs, workers=2))
    assert time.monotonic() - started < 900


def test_a_process_that_dies_ends_in_a_message():
    with pytest.raises(InputError, match="A worker process died"):
        list(run_jobs(os._exit, [1], workers=2))


def test_a_cluster_holds_few_jobs_however_many_there_are(cluster):
    with distributed.Client(cluster, set_as_default=False) as watcher:
        results = run_jobs(abs, count(), cluster=cluster)
        assert list(islice(results, 100)) == list(range(100))
        assert watcher.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) < 50
        results.close()


def test_a_client_that_has_lost_its_scheduler_ends_in_a_message(cluster, monkeypatch):
    # Dask closes a client whose scheduler stops answering.
    monkeypatch.setattr(distributed.Client, "nthreads", lambda client: client.close() or {"worker": 1})
    with pytest.raises(InputError, match="is gone"):
        list(run_jobs(abs, [1], cluster=cluster))


def test_a_trial_whose_worker_dies_holding_its_folder_is_finished_by_another(small_recipe, cluster):
    expected = trials(small_recipe, "here")
    Path("poison").touch()
    assert trials(small_recipe, "there", cluster=cluster) == expected
    assert not Path("poison").exists()


def test_results_are_let_go_once_they_are_handed_over():
    alive = weakref.WeakSet()

    def submit(job):
        future = Future()
        future.set_result(job)
        alive.add(future)
        return future

    assert max(len(alive) for _ in _in_order(submit, range(1000), lambda: 2)) <= 2 * JOBS_AHEAD


@pytest.mark.parametrize(
    ("around", "message"),
    [({"folder": Path("absent")}, "share this file system"), ({"code": {"built in": "older"}}, "other code")],
)
def test_a_worker_that_would_compute_something_else_refuses(around, message, monkeypatch):
    monkeypatch.setattr("bioacoustic.console.hide_progress", lambda: None)
    with pytest.raises(InputError, match=message):
        WorkerContext(**around).run(print)


@pytest.mark.parametrize(
    ("spread", "message"),
    [
        ({"workers": 0}, "from 1"),
        ({"workers": 2, "cluster": "x"}, "not both"),
        ({"cluster": "x://"}, "answers"),
    ],
)
def test_a_spread_that_cannot_work_is_refused(spread, message):
    with pytest.raises(InputError, match=message):
        list(run_jobs(abs, [1], **spread))

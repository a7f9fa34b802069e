import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bioacoustic import InputError, RecipeModule, fit, load_model, load_run, sweep
from bioacoustic.runs.folder import claimed, default_folder
from bioacoustic.training import steps

pytestmark = pytest.mark.usefixtures("no_report")

GRADIENT = [
    "head.name=gru",
    "head.units=8",
    "classifier.name=dense",
    "train.schedule={name: plateau, epochs: 1}",
    "train.warmup_epochs=1.5",
    "train.learning_rate=0.3",  # So high that the loss stalls.
    "train.epochs=6",
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_is_returned_again_and_never_replaced(small_recipe, tmp_path):
    (tmp_path / "notes.txt").write_text("mine", encoding="utf-8")
    first = fit(small_recipe, out=tmp_path)
    before = contents(tmp_path)
    assert fit(small_recipe, out=tmp_path).metrics == first.metrics
    with pytest.raises(InputError, match="finished run with another recipe"):
        fit(small_recipe, ["seed=1"], tmp_path)
    assert contents(tmp_path) == before
    assert before[tmp_path / "notes.txt"] == b"mine"


@pytest.mark.parametrize("name", ["recipe.yaml", "predictions.csv", "model", "metrics.json"])
def test_a_users_file_with_a_runs_name_is_kept(small_recipe, tmp_path, name):
    (tmp_path / name).write_text("{}", encoding="utf-8")
    with pytest.raises(InputError, match=name):
        fit(small_recipe, out=tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_users_folder_with_the_name_of_work_in_progress_is_kept(tmp_path):
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / ".unfinished" / "thesis.txt").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"already has \.unfinished"), claimed(tmp_path, "run"):
        pass
    assert contents(tmp_path) == {tmp_path / ".unfinished" / "thesis.txt": b"mine"}


def test_a_fit_killed_before_its_first_record_leaves_the_folder_free(tmp_path):
    (tmp_path / ".unfinished").mkdir()
    for name in ("lock", ".0123456789ab.part"):
        (tmp_path / ".unfinished" / name).touch()
    with claimed(tmp_path, "run"):
        pass
    assert not any(tmp_path.iterdir())


def test_a_renamed_clip_makes_another_run(small_recipe, tones, tmp_path):
    audio = shutil.copytree(tones, tmp_path / "audio")
    fit(small_recipe, {"data.path": audio}, tmp_path / "run")
    (audio / "low" / "9.wav").rename(audio / "low" / "99.wav")
    with pytest.raises(InputError, match="finished run with another"):
        fit(small_recipe, {"data.path": audio}, tmp_path / "run")


def test_without_out_each_different_run_gets_its_own_folder(small_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [fit(small_recipe, [f"seed={seed}"]).folder.as_posix() for seed in (0, 1, 0)]
    assert names == ["runs/small", "runs/small-2", "runs/small"]


def test_without_out_a_run_is_found_again_after_an_earlier_one_is_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for identity in ("first", "second"):
        with pytest.raises(KeyboardInterrupt), claimed(default_folder("crnn", identity), identity):
            raise KeyboardInterrupt
    shutil.rmtree("runs/crnn")
    assert default_folder("crnn", "second") == Path("runs/crnn-2")
    assert default_folder("crnn", "third") == Path("runs/crnn")


def test_without_out_a_damaged_run_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/crnn").mkdir(parents=True)
    Path("runs/crnn/metrics.json").touch()
    assert default_folder("crnn", "new") == Path("runs/crnn-2")


def test_two_fits_cannot_write_one_folder(tmp_path):
    with claimed(tmp_path, "same"), pytest.raises(InputError, match="Another fit"), claimed(tmp_path, "same"):
        pass


def test_a_folder_that_cannot_be_made_is_named(small_recipe, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write to .*file"):
        fit(small_recipe, out=tmp_path / "file" / "run")


@pytest.mark.skipif(os.name == "nt", reason="a folder's mode means nothing on Windows")
def test_a_read_only_folder_is_named_and_left_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        with pytest.raises(InputError, match="Cannot write to run: Permission"), claimed(Path("run"), "run"):
            pass
    finally:
        os.seteuid(user)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("full", ["cache/entries/*", "run/.unfinished", "run/model", "run"])
def test_a_full_disk_leaves_nothing_that_looks_whole_and_the_run_goes_on_later(
    full, small_recipe, tmp_path, monkeypatch, full_disk
):
    monkeypatch.setenv("BIOACOUSTIC_CACHE", str(tmp_path / "cache"))
    run = tmp_path / "run"
    with full_disk(full), pytest.raises(InputError, match=r"Cannot write .*No space"):
        fit(small_recipe, out=run)
    assert not (run / "metrics.json").exists()
    assert b"0123456789" not in contents(tmp_path).values()
    if full == "run/model":
        with pytest.raises(InputError, match="no finished model"):
            load_model(run)
    assert load_model(fit(small_recipe, out=run).folder).classes == ["high", "low", "middle"]


@pytest.fixture
def undisturbed(small_recipe, tmp_path):
    return fit(small_recipe, GRADIENT, tmp_path / "undisturbed")


@pytest.mark.parametrize("epoch", [10, 20], ids=["in a fold", "in the final model"])
def test_ctrl_c_loses_no_epoch_and_changes_no_prediction(
    epoch, small_recipe, undisturbed, tmp_path, monkeypatch
):
    started, start = [], RecipeModule.on_train_epoch_start

    def count_and_interrupt(module):
        started.append(module.current_epoch)
        if len(started) == epoch:
            raise KeyboardInterrupt
        start(module)

    monkeypatch.setattr(RecipeModule, "on_train_epoch_start", count_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(small_recipe, GRADIENT, tmp_path / "run")
    resumed = fit(small_recipe, GRADIENT, tmp_path / "run")
    assert started[epoch] == started[epoch - 1] > 0
    assert resumed.metrics["curves"] == undisturbed.metrics["curves"]
    assert np.array_equal(resumed.predictions.scores, undisturbed.predictions.scores)
    assert load_model(resumed.folder).fingerprint == load_model(undisturbed.folder).fingerprint


@pytest.mark.parametrize(
    "settings",
    [
        ["classifier.name=ridge", "augment=[{name: background}]", "train.epochs=2"],
        ["train.patience=1", "train.epochs=30"],
    ],
    ids=["all the epochs", "stopped early"],
)
def test_ctrl_c_after_the_last_epoch_changes_no_prediction(settings, small_recipe, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    settings = [*GRADIENT, *settings, "split.test=[1]", "train.final_model=false"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps, "finish", interrupt)
        fit(small_recipe, settings, tmp_path / "run")
    assert any(tmp_path.glob("run/*/*/last.ckpt"))
    resumed, undisturbed = (fit(small_recipe, settings, tmp_path / name) for name in ("run", "other"))
    assert resumed.metrics["curves"] == undisturbed.metrics["curves"]
    assert np.array_equal(resumed.predictions.scores, undisturbed.predictions.scores)


def test_ctrl_c_stops_a_sweep_and_is_not_taken_for_a_failed_trial(
    small_recipe, tmp_path, monkeypatch, capsys
):
    def interrupt(result):
        if result.recipe["seed"] == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("bioacoustic.training.fit.write_report", interrupt)
        sweep(small_recipe, ["seed=0,1"], tmp_path)
    assert not (tmp_path / "sweep.csv").exists()
    assert len(sweep(small_recipe, ["seed=0,1"], tmp_path).table) == 2
    notes = capsys.readouterr().err
    assert "already holds this run" in notes and "3 of 3 folds are finished" in notes


def test_a_killed_sweep_resumes(small_recipe, undisturbed, tmp_path):
    out, settings = tmp_path / "sweep", [*GRADIENT, "seed=0,1"]
    command = [sys.executable, "-m", "bioacoustic", "sweep", small_recipe, *settings, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any(out.glob("*/*/*.fold")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert len(sweep(small_recipe, settings, out).table) == 2
    resumed = load_run(out / "small_seed-0").predictions.scores
    np.testing.assert_allclose(resumed, undisturbed.predictions.scores, atol=1e-7)  # Through a CSV.


@pytest.mark.parametrize("interrupt", [False, True], ids=["killed", "ctrl-c"])
def test_a_stopped_process_resumes_from_its_finished_folds(
    interrupt, small_recipe, undisturbed, tmp_path, capsys
):
    if interrupt and os.name == "nt":
        pytest.skip("Windows cannot send Ctrl-C to one process")
    out = tmp_path / "run"
    command = [sys.executable, "-m", "bioacoustic", "fit", small_recipe, *GRADIENT, "--out", out]
    restore = (lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if interrupt else None
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore) as process:
        while not any(out.glob("*/*.fold")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGINT) if interrupt else process.kill()
        assert b"Traceback" not in process.stderr.read()
    resumed = fit(small_recipe, GRADIENT, out)
    assert "Resuming" in capsys.readouterr().err
    assert np.array_equal(resumed.predictions.scores, undisturbed.predictions.scores)

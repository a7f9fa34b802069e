import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from bioacoustic import InputError, Model, cli, detect, embed, evaluate, load_model, predict, registry
from bioacoustic.config.settings import DataSettings
from bioacoustic.inference.detection import window_scores
from bioacoustic.inference.detection.scan import Scan, scan_recording
from bioacoustic.inference.ensemble import load_scorer
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network

CLASSES = ["high", "low", "middle"]


def model(seed, classes=CLASSES, thresholds=(0.2, 0.3, 0.4), multilabel=False, **data):
    torch.manual_seed(seed)
    data = DataSettings(**{"sample_rate": 8000, "high_hz": 3000, "window": 0.5} | data)
    slots = {
        "frontend": {"name": "log_mel", "bands": 8, "hop": 256},
        "encoder": "identity",
        "head": "pool",
        "classifier": "dense",
    }
    specs = {slot: registry.resolve(slot, spec) for slot, spec in slots.items()}
    network = Network(specs, audio_context(data, len(classes), multilabel))
    network.scale.fill_(0.1)
    return Model(network, list(classes), data, np.array(thresholds))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    model(0, hop=0.25).save(folder / "a" / "model")
    model(1, CLASSES[::-1], sample_rate=6000, window=1.5).save(folder / "b")
    return [folder / "a", folder / "b"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path, time = tmp_path_factory.mktemp("long") / "night.wav", np.arange(96_000) / 8000
    soundfile.write(
        path, 0.3 * np.sin(700 * time**2) + np.random.default_rng(0).normal(0, 0.02, 96_000), 8000
    )
    return path


def test_scores_and_thresholds_are_means_by_class_name(runs, tones):
    a, b = (predict(run, tones).table[CLASSES] for run in runs)
    mean = (a + b) / 2
    together = predict(runs, tones).table
    assert together[CLASSES].to_numpy() == pytest.approx(mean.to_numpy(), abs=1e-6)
    assert together["predicted"].tolist() == mean.idxmax(axis=1).tolist()
    assert evaluate(runs, tones).predictions.scores == pytest.approx(mean.to_numpy(), abs=1e-6)
    assert load_scorer(runs).thresholds == pytest.approx([0.3, 0.3, 0.3])


def test_one_run_twice_is_that_run(runs, tones, recording, tmp_path):
    run = runs[0]
    assert predict([run, load_model(run)], tones).table.equals(predict(run, tones).table)
    alone, twice = (detect(given, recording, tmp_path).events for given in (run, [run, run]))
    assert len(alone) and twice.equals(alone)


def test_each_short_window_is_averaged_with_the_long_window_around_it(runs, recording, monkeypatch):
    monkeypatch.setattr(window_scores, "chunk_windows", lambda window: 5)

    def windows(given, hop=None):
        scorer = load_scorer(given)
        return scan_recording(scorer, recording, Scan.plan(scorer, 1e-9, hop)).windows["high"]

    short, long = windows(runs[0]), windows(runs[1], hop=0.75)
    nearest = np.abs(short[:, :2].mean(1)[:, None] - long[:, :2].mean(1)).argmin(1)
    expected = np.column_stack([short[:, :2], (short[:, 2] + long[nearest, 2]) / 2])
    assert np.ptp(long[:, 2]) > 0.01
    assert windows(runs[::-1]) == pytest.approx(expected)


def test_detections_resume_add_up_and_are_the_same_with_workers(runs, recording, tmp_path):
    first = detect(runs, recording, tmp_path / "out")
    assert "Already done" in detect(runs, recording, tmp_path / "out").notes[0]
    soundfile.write(tmp_path / "second.wav", soundfile.read(recording)[0][::-1], 8000)
    second = detect(runs, tmp_path / "second.wav", tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/detections.csv")) == len(first.events) + len(second.events)
    assert detect(runs[0], recording, tmp_path / "out").written[0].name == "detections-2.csv"
    shared = detect([runs[0], load_model(runs[1])], recording, tmp_path / "shared", workers=2)
    assert len(first.events) and shared.events.equals(first.events)


def test_an_ensembles_detections_are_evaluated(recording, tmp_path):
    pd.DataFrame({"file": recording, "start": [2, 7], "end": [3, 8], "label": "low"}).to_csv(
        tmp_path / "calls.csv", index=False
    )
    detector = model(0, ["low"], [0.1], multilabel=True, task="detect")
    alone, twice = (evaluate(given, tmp_path / "calls.csv").metrics for given in (detector, [detector] * 2))
    assert alone["thresholds"] == {"low": 0.1} and twice == alone


def test_models_that_do_not_go_together_are_refused(runs, tones):
    for other, message in [
        (model(0, ["high", "low", "owl"]), "same classes.*model 2 has middle, owl"),
        (model(0, multilabel=True), "one kind, but model 2 is a detector"),
        (model(0, channel="mean"), "different channels: first, mean"),
    ]:
        for command in (predict, evaluate):
            with pytest.raises(InputError, match=message):
                command([runs[0], other], tones)
    assert len(predict([runs[0], other], tones, channel=1).table) == 30
    assert len(evaluate([runs[0], other], tones, ["data.channel=1"]).predictions) == 30
    with pytest.raises(InputError, match="empty"):
        predict([], tones)
    with pytest.raises(InputError, match="takes one model"):
        embed(runs, tones)


def test_leading_model_folders_on_the_command_line_are_an_ensemble(runs, tones, recording, tmp_path, capsys):
    def printed(*words):
        cli.app(list(map(str, words)), standalone_mode=False)
        return capsys.readouterr().out

    table = pd.read_csv(io.StringIO(printed("predict", *runs, tones / "low", tones / "high")))
    expected = predict(runs, [tones / "low", tones / "high"]).table
    assert table[CLASSES].to_numpy() == pytest.approx(expected[CLASSES].to_numpy(), abs=1e-6)
    evaluate(runs, tones, ["data.labels.low=middle"]).show()
    assert capsys.readouterr().out == printed("evaluate", *runs, tones, "data.labels.low=middle")
    printed("detect", *runs, recording, "--out", tmp_path)
    assert "Already done" in detect(runs, recording, tmp_path).notes[0]
    (tmp_path / "killed" / ".unfinished").mkdir(parents=True)
    with pytest.raises(InputError, match=r"no finished model in .*killed"):
        printed("predict", runs[0], tmp_path / "killed", tones)


def test_an_ensemble_imports_neither_lightning_nor_wandb(runs, tones):
    script = "import sys, bioacoustic; bioacoustic.predict(sys.argv[2:], sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tones / "low", *runs]).split()
    assert b"torch" in modules and not {b"lightning", b"wandb"} & set(modules)

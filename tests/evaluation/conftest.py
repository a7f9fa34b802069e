import html
import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import soundfile
import yaml

from bioacoustic.evaluation.metrics import measure
from bioacoustic.evaluation.predictions import Predictions
from bioacoustic.evaluation.results import Embeddings, RunResult, suspects, worst_mistakes, write_predictions
from bioacoustic.settings import DataSettings, SplitSettings, TrainSettings, WandbSettings
from bioacoustic.storage import write_json, write_text


def _predictions(
    classes=("a", "b", "c"), clips=120, skill=2.0, seed=0, multilabel=False, unit_size=1, folds=3
):
    """Noisy scores. Only the sizes set the labels, so two seeds are two models of the same data."""
    count, rows = len(classes), np.arange(clips)
    targets = np.eye(count + multilabel, dtype=bool)[rows % (count + multilabel), :count]
    logits = skill * targets + np.random.default_rng(seed).normal(size=targets.shape)
    if multilabel:
        scores = 1 / (1 + np.exp(skill / 2 - logits))
        decided = scores >= 0.5
    else:
        scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        decided = scores == scores.max(axis=1, keepdims=True)
    units = rows // unit_size
    fold = (units * folds // (units.max() + 1) + 1).astype(str)
    table = pd.DataFrame(
        {"file": [f"{row}.wav" for row in rows], "start": np.nan, "end": np.nan, "fold": fold}
    )
    return Predictions(table, list(classes), targets, scores, decided, units, np.ones(clips), multilabel)


def _run(folder, predictions, rate=8000, seconds=0.3, recipe=None, **metrics):
    """A finished run folder, with a few tones for audio."""
    audio = folder.parent / "private recordings"
    audio.mkdir(parents=True, exist_ok=True)
    time = np.arange(round(rate * seconds)) / rate
    for tone in range(3):
        soundfile.write(audio / f"{tone}.wav", 0.3 * np.sin(2 * np.pi * rate * (tone + 1) / 10 * time), rate)
    predictions.table["path"] = [str(audio / f"{row % 3}.wav") for row in range(len(predictions))]

    data = DataSettings(path=str(audio), sample_rate=rate, low_hz=0, high_hz=rate / 2, window=1)
    sections = {"data": data, "split": SplitSettings(), "train": TrainSettings(), "wandb": WandbSettings()}
    resolved = {name: section.model_dump(mode="json") for name, section in sections.items()} | {
        "frontend": {"name": "log_mel", "bands": 64},
        "encoder": {"name": "timm", "model": "resnet18"},
        "head": {"name": "gru", "units": 32, "bidirectional": True},
        "classifier": {"name": "dense"},
        "augment": [],
        "seed": 0,
    }
    for name, change in (recipe or {}).items():
        resolved[name] = resolved[name] | change if name in sections else change

    measured = measure(predictions)
    curve = {"train_loss": [1.0, 0.6, 0.4], "val_loss": [1.1, 0.8, 0.7], "train_accuracy": [0.4, 0.7, 0.9]}
    metrics = {
        **measured,
        "format": 1,
        "name": folder.name,
        "synthetic": False,
        "measures": "new groups",
        "meaning": "The score is for new groups.",
        "baselines": {"majority": 0.33, "background": 0.4},
        "notes": [],
        "findings": [],
        "fingerprint": {"data": "d1", "folds": "f1"},
        "parameters": {"trainable": 1234, "total": 5678},
        "seconds": 12.0,
        "suspects": suspects(predictions),
        "curves": dict.fromkeys(measured["folds"], curve),
        **metrics,
    }
    write_predictions(folder, predictions)
    write_text(folder / "recipe.yaml", yaml.safe_dump(resolved))
    write_json(folder / "metrics.json", metrics)
    rows = np.flatnonzero(predictions.table["fold"] == "1")[:120]
    times = np.linspace(0, seconds, 8)
    attention = {
        row: (times, np.exp(-((times / seconds - 0.7) ** 2) * 30)) for row in worst_mistakes(predictions)
    }
    embeddings = Embeddings(predictions.scores[rows], rows, "1")
    return RunResult(folder, folder.name, resolved, metrics, predictions, embeddings, attention)


@pytest.fixture(scope="session")
def make_predictions():
    return _predictions


@pytest.fixture(scope="session")
def make_run():
    return _run


@pytest.fixture(scope="session")
def awkward_names():
    return [
        "<script>alert(1)</script>",
        "=1+1",
        "$\\frac{$x$",
        "_hidden",
        "鲸鱼",
        "NA",
        "007",
        "file",
        "a; b",
    ]


@pytest.fixture
def in_browser(tmp_path):
    """Open a page in a frame of headless Chromium, and give what a script's `report(...)` says of it."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    def inspect(page, script):
        (tmp_path / "page.html").write_bytes(page.read_bytes())
        # An unfinished frame holds back the load event, and so the dump, until the script has reported.
        (tmp_path / "probe.html").write_text(
            "<meta charset=utf-8><pre id=out></pre><iframe id=hold></iframe>"
            "<script>hold.contentDocument.open();"
            "function report(value) { out.textContent = JSON.stringify(value);"
            "hold.contentDocument.close() }"
            f"async function probe(page) {{ {script} }}</script>"
            "<iframe src=page.html width=1100 height=800 onload='probe(this.contentDocument)'></iframe>",
            encoding="utf-8",
        )
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--allow-file-access-from-files", "--dump-dom"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = [chromium, *flags, (tmp_path / "probe.html").as_uri()]
        dump = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
        return json.loads(html.unescape(dump.split('<pre id="out">')[1].split("</pre>")[0]))

    return inspect

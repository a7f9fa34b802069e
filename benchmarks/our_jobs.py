"""Our side of the comparisons that time a part of a process. Each job prints one JSON line."""

import json
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch

from bioacoustic import Context, fit, load_model, load_recipe, registry
from bioacoustic.memory import tune_own_process
from bioacoustic.models.embedder import CPU_BATCH
from bioacoustic.pipeline.padding import full


def pcen(recording: str, seconds: str) -> dict[str, Any]:
    samples, rate = soundfile.read(recording, int(seconds) * 44_100, dtype="float32")
    spec = {"name": "mel_pcen", "highpass_hz": 1000, "n_fft": 1024, "hop": 441}
    frontend = registry.create("frontend", spec, Context(rate, 3 * rate, 0, rate / 2, classes=2))
    batches = torch.from_numpy(samples).view(-1, 3 * rate).split(CPU_BATCH)
    frontend.step(full(batches[0]))
    started = time.perf_counter()
    for batch in batches:
        frontend.step(full(batch))
    return {"seconds": time.perf_counter() - started}


def train(table: str, steps: str) -> dict[str, Any]:
    """The seconds that `steps` batches of 32 clips take, from one epoch that trains a whole ResNet-18."""
    import lightning

    from bioacoustic import KFoldDataModule, RecipeModule

    overrides = {
        "data.path": table,
        "encoder.trainable": "all",
        "classifier.name": "dense",
        "train.cache": False,
    }
    recipe = load_recipe(Path(__file__).with_name("resnet18.yaml"), overrides)
    data = KFoldDataModule(recipe, "0")
    module, rows = RecipeModule(recipe, data), data.fold.train
    # The peer takes one window from each clip, so only clips of one window are used.
    rows = np.random.default_rng(0).permutation(rows[data.fold.features.counts[rows] == 1])[: 32 * int(steps)]
    data.val_rows = rows[:0]
    module.on_fit_end = lambda: None  # Only the descent is timed.
    for data.train_rows in (rows[:32], rows):  # The first is a warm-up.
        started = time.perf_counter()
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        lightning.Trainer(max_epochs=1, enable_model_summary=False, **quiet).fit(module, data)
    return {"seconds": (time.perf_counter() - started) * 32 * int(steps) / len(rows)}


def report(table: str) -> dict[str, Any]:
    """The figures and page of a `fast` run, drawn again."""
    from bioacoustic.reporting.report import write_report

    with tempfile.TemporaryDirectory() as folder:
        run = fit("fast", {"data.path": table}, folder)
        started = time.perf_counter()
        write_report(run)
        return {"seconds": time.perf_counter() - started}


def score(model: str, recording: str) -> dict[str, Any]:
    """One clip of 3 s, by a model that is already open."""
    loaded, clip = load_model(model), soundfile.read(recording, 3 * 44_100, dtype="float32")
    return {"seconds": float(np.median(timeit.repeat(lambda: loaded.score(*clip), number=1, repeat=50)))}


if __name__ == "__main__":
    tune_own_process()  # As the command line does.
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

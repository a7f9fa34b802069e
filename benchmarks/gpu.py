"""Checks that every shipped recipe gives the CPU's scores on a GPU, and times both.

    python benchmarks/gpu.py [RECIPE ...] [--device cuda] [--resnet resnet50] [--sessions 3] [--epochs 3]

Each recipe is fitted on the synthetic demo on both devices. The model from the GPU is then used on both. Where
nothing is trained by gradient, the two fits must agree too. The exit status is 1 if a recipe fails or differs.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import bioacoustic
from bioacoustic.config.recipe import shipped_recipes
from bioacoustic.data.demo import demo_recordings, demo_table
from bioacoustic.models.devices import choose_device

TOLERANCE = 1e-3
"""For a probability, and for an embedding as a share of its largest value."""
WARM_UP = "mdr"


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def difference(expected: Any, got: Any) -> float:
    """Infinite unless both have one shape and hold something. NaN if either does."""
    expected, got = np.asarray(expected, float), np.asarray(got, float)
    if expected.shape != got.shape or not expected.size:
        return np.inf
    return float(np.abs(expected - got).max())


def use(model: Path, audio: list[Path], detects: bool, out: Path) -> tuple[pd.DataFrame, float]:
    """The model's scores, and the seconds that they take once it is loaded and warm."""
    loaded = bioacoustic.load_model(model)

    def scores(turn: str) -> pd.DataFrame:
        if detects:
            return bioacoustic.detect(loaded, audio, out / turn).events[["start", "end", "score"]]
        return bioacoustic.predict(loaded, audio).table[loaded.classes]

    scores("warm")
    return timed(scores, "timed")


def check(name: str, clips: pd.DataFrame, given: argparse.Namespace, folder: Path) -> dict[str, float]:
    recipe = bioacoustic.load_recipe(name)
    detects = recipe.data.task in ("detect", "calls")
    clips.to_csv(table := folder / "clips.csv", index=False)
    audio = sorted(demo_recordings().glob("*.wav")) if detects else list(clips["file"])
    overrides = [f"data.path={demo_recordings() if detects else table}", "split.folds=3", "split.test=[1]"]
    overrides += [f"train.epochs={given.epochs}"]
    overrides += [f"encoder.model={given.resnet}"] * (recipe.encoder.get("model") == "resnet101")

    os.environ["BIOACOUSTIC_CACHE"] = str(folder / "cache")
    row, runs, scores, embeddings = {}, {}, {}, {}
    for side, device in {"gpu": given.device, "cpu": "cpu"}.items():
        os.environ["BIOACOUSTIC_DEVICE"] = device
        runs[side], row[f"fit_{side}_s"] = timed(bioacoustic.fit, name, overrides, folder / side)
        model = runs["gpu"].model_folder
        scores[side], row[f"use_{side}_s"] = use(model, audio, detects, folder / f"found-{side}")
        if not detects:
            # An undertrained model gives nearly even scores, which could agree by chance.
            embeddings[side] = bioacoustic.embed(model, audio[::4]).table.drop(columns="file").to_numpy()

    row["scores_differ"] = difference(scores["cpu"], scores["gpu"])
    if embeddings:
        row["embeddings_differ"] = difference(*embeddings.values()) / np.abs(embeddings["cpu"]).max()
    if not runs["cpu"].metrics["curves"]:  # Each device draws its own dropout.
        row["fits_differ"] = difference(*(run.predictions.scores for run in runs.values()))
    row["agrees"] = all(value <= TOLERANCE for key, value in row.items() if key.endswith("_differ"))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=[path.stem for path in shipped_recipes().values()])
    parser.add_argument("--device", default="cuda", help="cuda or mps")
    parser.add_argument("--resnet", default="resnet101", help="the trunk of the recipes that name resnet101")
    parser.add_argument(
        "--sessions", type=int, default=3, help="of the demo, from 3 to 10, with 20 clips each"
    )
    parser.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args()
    try:
        device = choose_device(given.device)
    except bioacoustic.InputError as error:
        parser.error(str(error))
    title = torch.cuda.get_device_name() if device.type == "cuda" else device.type

    rows = {}
    with tempfile.TemporaryDirectory() as work:
        clips = pd.read_csv(table := demo_table())
        clips = clips[clips["group"].isin(clips["group"].unique()[: given.sessions])]
        clips = clips.assign(file=[table.parent / file for file in clips["file"]])
        # The first turn is not reported: it imports the libraries and starts the device.
        for turn, name in enumerate([WARM_UP, *given.recipes]):
            (folder := Path(work, str(turn))).mkdir()
            try:
                row = check(name, clips, given, folder)
            except Exception:
                traceback.print_exc()
                row = {"agrees": False}
            if turn:
                rows[name] = row
                print(name, row, file=sys.stderr)

    results = pd.DataFrame.from_dict(rows, orient="index")
    print(f"{title}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}, {len(clips)} clips")
    print(results.to_string(float_format="{:.2g}".format, na_rep=""))
    if not results["agrees"].all():
        sys.exit(f"Failed or differed by over {TOLERANCE}: {', '.join(results.index[~results['agrees']])}")


if __name__ == "__main__":
    main()

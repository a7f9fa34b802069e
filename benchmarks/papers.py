"""Every figure of docs/papers.md: fits each row over repeated folds, and adds it to OUT/scores.jsonl.

    python benchmarks/papers.py [STUDY ...] --out OUT [--workers N] [--resnet resnet50] [--data FOLDER]

Called again, it fits only what the file lacks. papers_tables.py turns the file into tables and plots.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

FOLDS = 5
SCORES = "scores.jsonl"
EVERY_FIT = ("train.final_model=false", "train.precision=32")

HYBRIDS = ["resnet_lstm", "resnet_bilstm", "resnet_gru", "resnet_bigru", "resnet_lstm_attention"]
WITH_RESNET = ["resnet", *HYBRIDS, "parallel_resnet_lstm", "scalogram_resnet_lstm"]
REARRANGEMENT = ["md", "mdr", "mdrr"]


@dataclass(frozen=True)
class Study:
    table: str
    rows: list[str]
    """Each is a recipe and its overrides, as typed after `bioacoustic fit`."""
    repeats: int
    fold_column: str | None = None
    """The table's own split. Without it, each repeat makes new folds."""


CURVES: dict[str, list[Any]] = {
    "frontend.slice_frames": [30, 75, None, 300],
    "frontend.max_frames": [150, 600, 1200, None],
    "frontend.cap": [600, 1200, 2100, None],
    "encoder.code": [100, None, 400, 800],
    "encoder.hidden": ["[32]", None, "[256]", "[256,128]"],
    "encoder.steps": [5, 10, None, 40],
}
"""The second paper's parameter studies. None stands for the recipe's own value."""
VARIED = [f"mdrr {key}={value}" for key, values in CURVES.items() for value in values if value]

STUDIES = {
    "cetacean": Study("call_types.csv", [*WITH_RESNET, "lstm", "mfcc_svm", "mfcc_knn"], 3),
    "cetacean_checks": Study(
        "call_types.csv",
        [
            "resnet split.validation=0.15",
            "resnet_lstm split.validation=0.15",
            "resnet_lstm head.standardize=true",
            "resnet_lstm split.validation=0.15 train.patience=3",
            "resnet encoder.trainable=none classifier.name=ridge",
        ],
        3,
    ),
    "paper_split": Study("all_clips.csv", [*REARRANGEMENT, "mdrr frontend.padding=repeat"], 5, "paper_split"),
    "random_folds": Study("species.csv", REARRANGEMENT, 3),
    "sessions": Study("species_by_session.csv", REARRANGEMENT, 2),
    "rearrangement_checks": Study(
        "all_clips.csv",
        ["mdrr data.window=1.74", "mdrr encoder.weight_decay=0", "mdrr frontend.axis=features"],
        3,
        "paper_split",
    ),
    "parameters": Study("all_clips.csv", VARIED, 3, "paper_split"),
}


@dataclass(frozen=True)
class Job:
    study: str
    row: str
    repeat: int
    fold: int
    overrides: tuple[str, ...]

    @property
    def key(self) -> dict[str, Any]:
        return {"study": self.study, "row": self.row, "repeat": self.repeat, "fold": self.fold}


def jobs_of(name: str, data: Path, resnet: str) -> list[Job]:
    """One for each row, repeat and fold. Repeats come last, so that a run cut short has every row."""
    study, jobs = STUDIES[name], []
    for repeat in range(study.repeats):
        common = (f"data.path={data / study.table}", f"data.fold={study.fold_column or 'none'}")
        common += (f"seed={repeat}", f"split.seed={repeat}")
        for fold in [0] if study.fold_column else range(1, FOLDS + 1):
            tested = (f"split.test=[{fold}]",) * bool(fold)
            for row in study.rows:
                trunk = (f"encoder.model={resnet}",) * (row.split()[0] in WITH_RESNET)
                jobs.append(Job(name, row, repeat, fold, common + tested + trunk))
    return jobs


def run(job: Job) -> dict[str, Any]:
    import torch

    from bioacoustic import fit
    from bioacoustic.memory import tune_own_process
    from bioacoustic.models.devices import choose_device

    tune_own_process()
    recipe, *own = job.row.split()
    started = time.monotonic()
    # Drawing the report would take longer than many of these fits.
    with tempfile.TemporaryDirectory() as folder, mock.patch("bioacoustic.training.fit.write_report"):
        metrics = fit(recipe, [*EVERY_FIT, *job.overrides, *own], folder).metrics
    curves = next(iter(metrics["curves"].values()), {})
    return job.key | {
        **{name: metrics[name] for name in ("accuracy", "precision", "recall", "tested", "baselines")},
        "trained": metrics["parameters"]["trainable"],
        "train_accuracy": curves.get("train_accuracy", [None])[-1],
        "device": torch.cuda.get_device_name() if choose_device().type == "cuda" else choose_device().type,
        "seconds": round(time.monotonic() - started, 1),
    }


def run_all(jobs: list[Job], scores: Path, workers: int) -> int:
    """Adds a line to `scores` as each job ends, and gives how many failed."""
    lines = scores.read_text("utf-8").splitlines() if scores.exists() else []
    done = {tuple(line[name] for name in jobs[0].key) for line in map(json.loads, lines)}
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    failed = 0
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        running = {pool.submit(run, job): job for job in jobs if tuple(job.key.values()) not in done}
        for future in as_completed(running):
            if error := future.exception():
                failed += 1
                print(running[future], *traceback.format_exception(error), file=sys.stderr)
                continue
            with scores.open("a", encoding="utf-8") as file:
                file.write(json.dumps(future.result()) + "\n")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--resnet", default="resnet101", help="the first paper's trunk")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    given = parser.parse_args()
    if unknown := set(given.studies) - STUDIES.keys():
        parser.error(f"There is no study {min(unknown)}. Choose from {', '.join(STUDIES)}.")
    given.out.mkdir(parents=True, exist_ok=True)
    jobs = [job for name in given.studies for job in jobs_of(name, given.data / "watkins", given.resnet)]
    if failed := run_all(jobs, given.out / SCORES, given.workers):
        sys.exit(f"{failed} fits failed.")


if __name__ == "__main__":
    main()

"""The time and peak memory of `summarize` on ten million detections in a million recordings.

    python benchmarks/summarize.py [--folder DIR] [--recordings N] [--sites N] [--classes N] [--every MINUTES]

The results are synthetic. With `--folder` they are kept, and a second run only measures. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.timeline import gap_table
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.data.results.writer import write_results
from bioacoustic.outputs import OutputFolder
from bioacoustic.reviewing.sample import lots, sample_order

ZONES = {"Europe/London": (52.0, -1.0), "America/New_York": (41.0, -74.0)}
DETECTIONS_EACH, SECONDS, THRESHOLD = 10, 60, 0.25
REVIEWED_CLASSES, VERDICTS_EACH = 3, 200


def write_survey(folder: Path, count: int, sites: int, classes: int, every: int) -> None:
    """Recordings of a minute across a change to summer time, in two zones. One in a hundred is half silent."""
    random = np.random.default_rng(0)
    site, turn = np.divmod(np.arange(count), -(-count // sites))
    times = np.datetime64("2024-03-01T00:00") + (turn * every + site % 7 * 1440).astype("timedelta64[m]")
    stamps = pd.DatetimeIndex(times).strftime("%Y%m%d_%H%M%S")
    files = [f"recordings/site{number}/{stamp}.WAV" for number, stamp in zip(site, stamps, strict=True)]
    silent = np.where(np.arange(count) % 100 == 0, SECONDS / 2, 0)
    recordings = pd.DataFrame(
        {"file": files, "time": times, "utc_offset": 0.0, "seconds": float(SECONDS)}
    ).assign(
        site=[f"site{number}" for number in site],
        seconds_searched=SECONDS - silent,
        seconds_silent=silent,
        path=[f"/data/survey/{file}" for file in files],
        checksum=[f"{row:032x}" for row in range(count)],
        stamp=[f"{row:032x}" for row in range(count)],
    )
    gaps = gap_table([(row, SECONDS / 2, SECONDS, 0) for row in np.flatnonzero(silent)])
    labels = [f"Genus species{number}" for number in range(classes)]
    common = {label: f"Common Bird {number}" for number, label in enumerate(labels)}
    size, shares = count * DETECTIONS_EACH, 1 / np.arange(1, classes + 1)
    label, start = (
        random.choice(classes, size, p=shares / shares.sum()),
        np.arange(size) % DETECTIONS_EACH * 3.0,
    )
    detections = pd.DataFrame({"recording": np.arange(size) // DETECTIONS_EACH, "start": start}).assign(
        end=start + 3,
        label=pd.Categorical.from_codes(label, labels),
        score=random.uniform(THRESHOLD, 1, size).round(4),
        common_name=pd.Categorical.from_codes(label, list(common.values())),
    )
    about = {"kind": "detect", "model": "synthetic", "thresholds": dict.fromkeys(labels, THRESHOLD)}
    write_results(
        OutputFolder(folder), "benchmark", about | {"common_names": common}, recordings, detections, gaps
    )
    _review(folder, detections, labels[:REVIEWED_CLASSES], random)

    rows = []
    for number in range(sites):
        zone = list(ZONES)[number % 2]
        rows.append(
            (f"site{number}", *np.add(ZONES[zone], random.uniform(-1, 1, 2)), zone, "2024-03-02 09:30")
        )
    table = pd.DataFrame(rows, columns=["site", "latitude", "longitude", "timezone", "start"])
    table.to_csv(folder / "sites.csv", index=False)


def _review(folder: Path, detections: pd.DataFrame, labels: list[str], random: np.random.Generator) -> None:
    """Verdicts on the random sample that `review` would show."""
    recordings = open_results(folder).recordings()
    for label in labels:
        own = detections[detections["label"] == label]
        heard = own.iloc[
            sample_order(own["score"].to_numpy(), lots(own, recordings), THRESHOLD)[:VERDICTS_EACH]
        ]
        verdicts = heard.assign(
            file=recordings["file"].to_numpy()[heard["recording"]],
            checksum=recordings["checksum"].to_numpy()[heard["recording"]],
            verdict=np.where(random.random(len(heard)) < heard["score"], "yes", "no"),
            chosen="random",
        )
        add_verdicts(folder, verdicts)


def measure(folder: Path) -> None:
    command = [sys.executable, "-m", "bioacoustic", "summarize", folder, "--sites", folder / "sites.csv"]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit("summarize failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {peak / 1e9:.2f} GB at the peak"
    )
    print(pd.read_csv(folder / "summary" / "classes.csv")["calls"].sum(), "calls counted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--recordings", type=int, default=1_000_000)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--classes", type=int, default=300)
    parser.add_argument("--every", type=int, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.folder or Path(scratch)
        if not (folder / "sites.csv").exists():
            # In a process of its own, because a child's peak memory starts from its parent's.
            shape = folder, given.recordings, given.sites, given.classes, given.every
            writer = multiprocessing.get_context("spawn").Process(target=write_survey, args=shape)
            writer.start()
            writer.join()
        measure(folder)


if __name__ == "__main__":
    main()

"""The time and peak memory of `search` over 1,000 hours of synthetic vectors, and its speed over real audio.

    python benchmarks/search_speed.py [--hours 1000] [--minutes-each 60] [--audio-minutes 30] [--data FOLDER]

It needs `bioacoustic download birdnet`, 3 GB of disk, and Linux or macOS. The store is read while the system
still has it in memory.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from bench import HERE, Bench, Timing

from bioacoustic.data.results.timeline import gap_table
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.inference.search import descriptors, embeddings
from bioacoustic.inference.search.boxes import Box
from bioacoustic.inference.search.example import load_example
from bioacoustic.inference.search.publishing import STORE, Recordings, publish
from bioacoustic.inference.search.query import STEP, Query
from bioacoustic.inference.search.search import plan_search
from bioacoustic.inference.search.shortlist import likeliest_first
from bioacoustic.inference.search.store import Store
from bioacoustic.outputs import OutputFolder

EXAMPLES = {"boobook": "boobook", "mallard": "night_birds"}
"""A narrow, low call, and a wide, short one. Each is the first box of its set."""
CANDIDATES_A_MINUTE, HOURS_A_FILE, VERDICTS = 30, 4, 50


def example(data: Path, name: str) -> list:
    row = pd.read_csv(data / EXAMPLES[name] / "calls.csv").dropna().iloc[0]
    box = Box(*row[["start", "end", "freq_min", "freq_max"]])
    return [load_example(data / EXAMPLES[name] / row["file"], box, "first")]


def fill(out: Path, data: Path, hours: int, minutes: int) -> None:
    """A search's folder with random vectors for its recordings, and some verdicts."""
    folder, random = OutputFolder(out), np.random.default_rng(0)
    plan = plan_search([("owl", example(data, "boobook"))], Store(folder.state / STORE), True)
    checksums, count = [f"{row:016x}" for row in range(hours * 60 // minutes)], CANDIDATES_A_MINUTE * minutes
    start, band = np.arange(count) * 60 / CANDIDATES_A_MINUTE, np.ones(count, np.float32)
    boxes = {"start": start, "end": start + 0.7, "freq_min": 400 * band, "freq_max": 800 * band}

    def vectors(rows: int, size: int) -> dict[str, np.ndarray]:
        return {"vector": np.frombuffer(random.bytes(rows * size), np.int8).reshape(rows, size)}

    for part in np.array_split(checksums, -(-hours // HOURS_A_FILE)):
        steps = {key: vectors(round(minutes * 60 / STEP), embeddings.SIZE) for key in part.tolist()}
        plan.store.table(embeddings.TABLE).add(steps)
        found = {
            key: boxes | {"match": random.random(count, np.float32)} | vectors(count, descriptors.SIZE)
            for key in steps
        }
        plan.store.table(plan.queries["owl"].table).add(found)
    files = [f"site/{key}.wav" for key in checksums]
    table = pd.DataFrame(
        {"file": files, "path": files, "checksum": checksums, "time": pd.Timestamp("2024-05-01")}
    )
    table = table.assign(seconds=minutes * 60.0, seconds_searched=minutes * 60.0)
    best = publish(plan, folder, "benchmark", Recordings(table, gap_table([]), None, out)).events[:VERDICTS]
    add_verdicts(
        out, best.assign(verdict=random.choice(["yes", "no"], VERDICTS), checksum=best["file"].str[5:-4])
    )


def query(out: Path, data: Path, hours: int, minutes: int) -> None:
    """Another example, against the stored embeddings. BirdNET is loaded and hears the example first."""
    store = Store(OutputFolder(out).state / STORE)
    plan = plan_search([("duck", example(data, "mallard"))], store, True)
    began = time.perf_counter()
    likeliest_first(store, [plan.queries["duck"]], [f"{row:016x}" for row in range(hours * 60 // minutes)])
    print(json.dumps({"query": time.perf_counter() - began}))


def passes(recording: Path, data: Path) -> None:
    """The processor's seconds for a pass over the recording, decoding included."""
    from bioacoustic.inference.search.jobs import Job
    from bioacoustic.memory import keep_freed_memory

    keep_freed_memory()
    queries = {name: Query.of(example(data, name)) for name in EXAMPLES}
    embeddings.embed_examples(example(data, "boobook"))
    seconds = {}
    for name, table in (
        {name: own.table for name, own in queries.items()} | {"BirdNET": embeddings.TABLE}
    ).items():
        began = time.process_time()
        Job(recording, "first", list(queries.values()), frozenset([table])).run()
        seconds[name] = time.process_time() - began
    print(json.dumps(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--hours", type=int, default=1000)
    parser.add_argument("--minutes-each", type=int, default=60)
    parser.add_argument("--audio-minutes", type=int, default=30)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:  # Each step has a process of its own, so that its memory can be measured.
        name, path = options.step
        sizes = () if name == "passes" else (options.hours, options.minutes_each)
        return {"fill": fill, "query": query, "passes": passes}[name](Path(path), options.data, *sizes)
    with tempfile.TemporaryDirectory() as work:
        bench, out = Bench(options.data, Path(work), Path(work)), Path(work) / "results"

        def step(name: str, path: Path, threads: int | None = None) -> Timing:
            return bench.measure(
                sys.executable, __file__, *sys.argv[1:], "--step", name, path, threads=threads
            )

        step("fill", out)
        size = sum(path.stat().st_size for path in out.rglob("*.arrow"))
        print(f"The store of {options.hours:,} h: {size / 1e9:.2f} GB")
        again = sorted((bench.cli("search", "--out", out) for _ in range(3)), key=lambda run: run.seconds)[1]
        print(
            f"Ranking again, the whole command (median of 3): {again.seconds:.2f} s, {again.gigabytes:.2f} GB"
        )
        new = step("query", out)
        print(
            f"A new query of the embeddings: {new.printed['query']:.2f} s. "
            f"With loading BirdNET: {new.seconds:.2f} s, {new.gigabytes:.2f} GB"
        )
        seconds = step("passes", bench.recording(options.audio_minutes), threads=1).printed
        for name, taken in seconds.items():
            print(
                f"A pass for {name}, on one core: {options.audio_minutes * 60 / taken:,.0f} times real time, "
                f"{seconds['BirdNET'] / taken:.1f} times our BirdNET's speed"
            )


if __name__ == "__main__":
    main()

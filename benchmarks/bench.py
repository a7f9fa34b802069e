"""What the benchmarks share: their inputs, and measuring a process. Needs Linux or macOS."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import soxr

HERE = Path(__file__).resolve().parent
RATE = 44_100
CORES = os.cpu_count() or 1
_THREAD_VARIABLES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    """Peak resident memory. For a peer, the sum over its processes, without their data loaders."""
    printed: dict[str, Any] = field(default_factory=dict)
    setting: "Setting | None" = None


@dataclass(frozen=True)
class Setting:
    """How a peer uses the cores. Each process takes an equal share of the work."""

    processes: int
    threads: int
    """In each process."""
    workers: int = 0
    """Each process's data loaders."""
    batch: int | None = None
    """Windows at a time, or for BatDetect2, seconds."""

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in asdict(self).items() if value)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--work", type=Path, default=HERE / "work", help="for inputs and models, up to 6 GB")
    parser.add_argument(
        "--peers", type=Path, help="the peers' environment; by default `peers` in the work folder"
    )
    parser.add_argument(
        "--models",
        type=Path,
        help="run folders to reuse, such as `boobook` and `bats`; by default `models` in the work folder",
    )


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    peers: Path
    models: Path | None = None
    _fastest: dict[str, Setting] = field(default_factory=dict)

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Bench":
        """From the options of `add_folder_options`."""
        work = options.work.resolve()
        work.mkdir(parents=True, exist_ok=True)
        return cls(options.data.resolve(), work, (options.peers or work / "peers").resolve(), options.models)

    @property
    def species(self) -> Path:
        return self.data / "watkins" / "species.csv"

    def measure(self, *command: object, cold: bool = False, threads: int | None = None) -> Timing:
        # The shell's limits on threads would slow one side only.
        environment = {name: value for name, value in os.environ.items() if name not in _THREAD_VARIABLES}
        if threads:
            environment |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
        cache = self.fresh("cold-cache") if cold else self.work / "cache"
        with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)),
                env=environment | {"BIOACOUSTIC_CACHE": str(cache)},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            output.seek(0)
            lines = output.read().splitlines()
        if status:
            sys.exit("\n".join([f"Failed: {process.args}", *lines[-20:]]))
        printed = next((json.loads(line) for line in reversed(lines) if line.startswith('{"')), {})
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Timing(printed.get("seconds", seconds), printed.get("gigabytes", peak / 1e9), printed)

    def cli(self, *arguments: object, cold: bool = False) -> Timing:
        return self.measure(sys.executable, "-m", "bioacoustic", *arguments, cold=cold)

    def api(self, call: str, cold: bool = False) -> Timing:
        return self.measure(sys.executable, "-c", f"import bioacoustic; bioacoustic.{call}", cold=cold)

    def ours(self, *arguments: object) -> Timing:
        return self.measure(sys.executable, HERE / "our_jobs.py", *arguments)

    def peer_python(self) -> Path:
        """The interpreter of the peers' environment, which is made on first use and when `peers.txt` changes."""
        python, installed = self.peers / "bin" / "python", self.peers / "installed"
        wanted = (HERE / "peers.txt").read_bytes()
        if not installed.exists() or installed.read_bytes() != wanted:
            subprocess.run([sys.executable, "-m", "venv", self.peers], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
            installed.write_bytes(wanted)
        return python

    def peer(self, setting: Setting, *arguments: object) -> Timing:
        command = self.peer_python(), HERE / "peer_jobs.py", json.dumps(asdict(setting)), *arguments
        timing = self.measure(*command, threads=setting.threads)
        return replace(timing, setting=setting)

    def fastest_peer(
        self, settings: Sequence[Setting], job: str, *arguments: object, trial: Sequence[object] | None = None
    ) -> Timing:
        """The job at the fastest of `settings`, which are tried once, on the `trial` arguments if given."""
        if job not in self._fastest:
            timings = []
            for setting in settings:
                timings.append(timing := self.peer(setting, job, *(trial or arguments)))
                print(f"Tried {job} with {setting}: {timing.printed['work_seconds']:.3g} s", file=sys.stderr)
            best = min(timings, key=lambda timing: timing.printed["work_seconds"])
            self._fastest[job] = settings[timings.index(best)]
            if not trial:
                return best
        return self.peer(self._fastest[job], job, *arguments)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name

    def model(self, recipe: str | Path) -> Path:
        """A model of the Watkins species. Later benchmarks reuse it."""
        return self._fitted(Path(recipe).stem, recipe, self.species)

    def detector(self, name: str) -> Path:
        """A detector of the calls in this set."""
        return self._fitted(name, "detector", self.data / name / "calls.csv")

    def _fitted(self, name: str, recipe: str | Path, table: Path) -> Path:
        folder = (self.models or self.work / "models") / name
        if not (folder / "metrics.json").exists():
            self.cli("fit", recipe, f"data.path={table}", "split.test=[0]", "--out", folder)
        return folder

    def tiled(self, name: str, minutes: int, rate: int = RATE) -> Path:
        """The recordings of a set of calls, resampled to `rate`, end to end, over and over."""
        path = self.work / f"{name}-{minutes}-minutes-{rate}.wav"
        if not path.exists():
            files = pd.read_csv(self.data / name / "calls.csv")["file"].unique()
            sounds = (soundfile.read(self.data / name / file, dtype="float32") for file in files)
            samples, length = (
                np.hstack([soxr.resample(*sound, rate) for sound in sounds]),
                minutes * 60 * rate,
            )
            with soundfile.SoundFile(draft := path.with_stem("draft"), "w", rate, 1) as recording:
                for start in range(0, length, len(samples)):
                    recording.write(samples[: length - start])
            draft.rename(path)
        return path

    def recording(self, minutes: int, suffix: str = "wav", rate: int = RATE) -> Path:
        """The Watkins clips end to end, over and over."""
        path = self.work / f"{minutes}-minutes-{rate}.{suffix}"
        if not path.exists():
            files = np.random.default_rng(0).permutation(pd.read_csv(self.species)["file"])
            left = minutes * 60 * rate
            with soundfile.SoundFile(draft := path.with_stem("draft"), "w", rate, 1) as recording:
                while left:
                    samples = soundfile.read(self.species.parent / files[0], left, dtype="float32")[0]
                    recording.write(samples)
                    left, files = left - len(samples), np.roll(files, -1)
            draft.rename(path)
        return path

    def minute_files(self, minutes: int) -> Path:
        """`recording`, as a recorder on a schedule writes it."""
        folder = self.work / f"{minutes}-files"
        if not folder.exists():
            (draft := self.fresh("draft")).mkdir()
            for number, samples in enumerate(soundfile.blocks(self.recording(minutes), 60 * RATE)):
                soundfile.write(draft / f"{number}.wav", samples, RATE)
            draft.rename(folder)
        return folder

    def tiny_clips(self, count: int) -> Path:
        """A folder per class of distinct synthetic clips, a quarter of a second at 16 kHz."""
        folder = self.work / f"{count}-clips"
        if not folder.exists():
            draft, random, times = self.fresh("draft"), np.random.default_rng(0), np.arange(4000) / 16_000
            for number in range(count):
                (place := draft / f"class-{number % 10}").mkdir(parents=True, exist_ok=True)
                tone = np.sin(2 * np.pi * random.normal(500 + 600 * (number % 10), 200) * times)
                soundfile.write(
                    place / f"{number}.wav", 0.05 * tone + random.normal(0, 0.1, len(times)), 16_000
                )
            draft.rename(folder)
        return folder

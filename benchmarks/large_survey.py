"""Time what `detect` does besides searching, and reading its results: `large_survey.py [RECORDINGS]`."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from bioacoustic.audio.decode import AudioInfo
from bioacoustic.data.results.folder import open_results
from bioacoustic.inference.detection.collected import collect
from bioacoustic.inference.detection.jobs import Searched
from bioacoustic.inference.detection.ledger import Entry, open_ledger
from bioacoustic.inference.detection.survey import Origin
from bioacoustic.inference.detection.written import write_tables
from bioacoustic.outputs import OutputFolder

EVENTS = [(3.0 * step, 3.0 * step + 3, f"species {step}", 0.5) for step in range(10)]
INFO = AudioInfo(48_000, 1, 60 * 48_000, truncated=False)


@contextmanager
def timed(name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU, peak {peak:,.0f} MB"
    )


def main(root: Path, count: int) -> None:
    with timed("imports"):
        folder = OutputFolder(root)
    with open_ledger(root / "ledger.sqlite") as ledger:
        with timed("ledger"):
            for number in range(count):
                site, start = (
                    f"site{number % 50}",
                    datetime(2024, 1, 1) + timedelta(minutes=10 * (number // 50)),
                )
                result = Searched(EVENTS, INFO, [], f"{number:032x}", f"{INFO.frames}-{number:08x}", number)
                path = root / site / f"{start:%Y%m%d_%H%M%S}.WAV"
                ledger.stage(Entry.of(path, Origin(site, start.isoformat()), result))
            with ledger.updated():
                pass
        with timed("tables"):
            about = {"kind": "detect", "thresholds": {label: 0.25 for _, _, label, _ in EVENTS}}
            write_tables(folder, ledger.owner, about, collect(ledger.entries()), None)
    with timed("reading"):
        print(f"{len(open_results(root).detections()):,} detections in {count:,} recordings")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)

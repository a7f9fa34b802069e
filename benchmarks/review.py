"""How long the review page takes to show the next sound, with a million detections of one class.

    python benchmarks/review.py [DETECTIONS] [VERDICTS]

The recordings are a minute of noise at 48 kHz, listed as 20,000 files at 50 sites. Chromium must be on the PATH.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from playwright.sync_api import Page, sync_playwright

import bioacoustic
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.data.results.writer import write_results
from bioacoustic.outputs import OutputFolder

RECORDINGS, SITES, ANSWERS = 20_000, 50, 30
PACE_MILLISECONDS = 500

# Milliseconds from a key until the next spectrogram is painted and its sound is loaded, and until the verdict is saved.
ANSWER = """async (key) => {
  const [plot, queue] = [document.getElementById("plot"), await import("./queue.js")];
  const before = plot.dataset.picture, start = performance.now();
  const until = async (done) => { while (!done()) await new Promise((go) => setTimeout(go, 1)); };
  document.dispatchEvent(new KeyboardEvent("keydown", { key }));
  await until(() => plot.dataset.picture !== before && plot.dataset.picture === plot.dataset.sound);
  await new Promise(requestAnimationFrame);
  const ready = performance.now() - start;
  await until(() => !queue.unsaved);
  return [ready, performance.now() - start];
}"""


def make_results(folder: Path, count: int, checked: int) -> Path:
    random = np.random.default_rng(0)
    soundfile.write(folder / "noise.wav", 0.1 * random.normal(size=60 * 48_000), 48_000)
    numbers = np.arange(RECORDINGS)
    recordings = pd.DataFrame(
        {"file": [f"{number}.wav" for number in numbers], "path": str(folder / "noise.wav"), "channel": "1"}
        | {
            "site": [f"site {number % SITES}" for number in numbers],
            "seconds": 60.0,
            "seconds_searched": 60.0,
        }
        | {"time": pd.Timestamp("2024-03-01") + pd.to_timedelta(6 * (numbers // SITES), "h")}
    )
    start = random.uniform(0, 57, count).round(3)
    detections = pd.DataFrame(
        {"recording": random.integers(0, RECORDINGS, count), "start": start, "end": start + 3, "label": "owl"}
        | {"score": random.uniform(0.5, 1, count).round(4)}
    )
    about = {"kind": "detect", "thresholds": {"owl": 0.5}, "band": [0, 15_000]}
    write_results(OutputFolder(folder / "results"), "benchmark", about, recordings, detections)
    heard = detections[:checked]
    said = np.where(heard["score"] > 0.9, "yes", "no")
    add_verdicts(folder / "results", heard.assign(file=heard["recording"].map("{}.wav".format), verdict=said))
    return folder / "results"


def measure(page: Page, mode: str) -> None:
    start = time.perf_counter()
    page.evaluate("delete document.getElementById('plot').dataset.picture")
    page.click(f"[data-mode={mode}]")
    page.wait_for_selector("#plot[data-picture]")
    opened = time.perf_counter() - start
    page.wait_for_timeout(2000)
    times = []
    for number in range(ANSWERS):
        times.append(page.evaluate(ANSWER, "yn"[number % 2]))
        page.wait_for_timeout(max(PACE_MILLISECONDS - times[-1][1], 0))
    ready, saved = np.transpose(times)
    print(
        f"{mode:10} opens in {opened:.1f} s; next sound: median {np.median(ready):.0f} ms, "
        f"worst {ready.max():.0f} ms; saved: median {np.median(saved):.0f} ms"
    )


def main(count: int = 1_000_000, checked: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        results = make_results(Path(folder), count, checked)
        start = time.perf_counter()
        review = bioacoustic.review(results, browser=False, wait=False)
        print(
            f"{count:,} detections and {checked:,} verdicts are read in {time.perf_counter() - start:.1f} s"
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(review.url)
        page.wait_for_selector("#plot[data-picture]")
        for mode in ("uncertain", "best", "random", "history"):
            measure(page, mode)
        review.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

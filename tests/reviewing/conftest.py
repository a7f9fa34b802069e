import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic.audio.checksum import checksum_of
from bioacoustic.data.results.writer import write_results
from bioacoustic.outputs import OutputFolder

RATE, SECONDS = 4000, 20
SITES = ("north", "south", "west")


class Survey:
    """A recording at each of three sites, with a 900 Hz tone at every odd second, and results for them."""

    def __init__(self, folder):
        self.root = folder / "results"
        times = np.arange(RATE * SECONDS) / RATE
        tone = np.sin(2 * np.pi * 900 * times) * ((times % 2 >= 1) & (times % 2 < 1.4))
        paths = [folder / "audio" / site / "dawn.wav" for site in SITES]
        for seed, path in enumerate(paths):
            path.parent.mkdir(parents=True)
            soundfile.write(
                path, 0.3 * tone + 0.05 * np.random.default_rng(seed).normal(size=len(times)), RATE
            )
        self.recordings = pd.DataFrame(
            {"file": map(str, paths), "path": map(str, paths), "site": SITES, "channel": "1"}
            | {"checksum": [checksum_of(path, 1) for path in paths], "time": pd.Timestamp("2024-05-01 05:00")}
            | {"seconds": float(SECONDS), "seconds_searched": float(SECONDS)}
        )

    def detections(self, label="owl", seed=0):
        """One at every second. Those at odd seconds are calls, and mostly score higher."""
        start = np.tile(np.arange(SECONDS, dtype=float), len(SITES))
        score = 0.5 + 0.2 * (start % 2) + np.random.default_rng(seed).uniform(0, 0.3, len(start))
        return pd.DataFrame(
            {"recording": np.repeat(range(len(SITES)), SECONDS), "start": start, "end": start + 0.4}
            | {"label": label, "score": score.round(4), "freq_min": 700.0, "freq_max": 1100.0}
        )

    def write(self, detections, owner="model", candidates=None, **about):
        about = {"kind": "detect", "thresholds": dict.fromkeys(detections["label"], 0.5)} | about
        folder = OutputFolder(self.root)
        return write_results(folder, owner, about, self.recordings, detections, candidates=candidates)[0]

    def verdicts(self, detections, verdict=None, chosen="best"):
        """The true verdicts, unless another is given."""
        own = self.recordings.iloc[detections["recording"]]
        true = np.where(detections["start"].round() % 2 == 1, "yes", "no")
        return detections.assign(
            file=own["file"].to_numpy(),
            checksum=own["checksum"].to_numpy(),
            verdict=true if verdict is None else verdict,
            chosen=chosen,
        )


@pytest.fixture
def survey(tmp_path):
    made = Survey(tmp_path / "survey")
    made.write(made.detections())
    return made

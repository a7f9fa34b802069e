import numpy as np
import pandas as pd
import pytest

from bioacoustic.data.results.timeline import gap_table
from bioacoustic.data.results.writer import write_results
from bioacoustic.outputs import OutputFolder

SITES = """site,latitude,longitude,timezone,start,end
oak,52.2,0.1,Europe/London,2024-05-01 12:00,2024-05-06
pine,40.7,-74.0,America/New_York,,
dead,,,Europe/London,,
lost,,,,,
"""
# File, start by the recorder's clock, its UTC offset, seconds. In May, London is UTC+1.
RECORDINGS = [
    ("oak/handled.wav", "2024-05-01 10:30", 0, 3600),  # 11:30 to 12:30, and deployed at noon.
    ("oak/midnight.wav", "2024-05-01 22:30", 0, 3600),  # 23:30 to 00:30.
    ("oak/overlap.wav", "2024-05-01 23:00", 0, 3600),  # 00:00 to 01:00. Then a gap of two days.
    ("oak/half.wav", "2024-05-05 05:00", 0, 3600),  # Sound from 06:30 to 07:00.
    ("pine/first.wav", "2024-05-01 21:00", None, 3600),
    ("pine/silent.wav", "2024-05-03 21:00", None, 3600),
    ("pine/last.wav", "2024-05-05 21:00", None, 1800),
    ("pine/untimed.wav", None, None, 1800),
    ("dead/silent.wav", "2024-05-02 03:00", 0, 3600),
    ("dead/broken.wav", "2024-05-03 03:00", 0, 0),
]
SILENCES = [(3, 0, 1800, 0), (5, 0, 3600, 0), (8, 0, 3600, 0)]
DETECTIONS = [
    (0, 60, "owl", 0.99),  # 11:31, before the deployment.
    (0, 2400, "owl", 0.9),  # 12:10.
    (1, 100, "frog", 0.6),  # 23:31.
    (1, 600, "owl", 0.8),  # 23:40.
    (1, 2400, "owl", 0.7),  # 00:10 on 2 May.
    (2, 600, "owl", 0.7),  # The same call, in the other file.
    (4, 10, "frog", 0.9),
    (6, 30, "owl", 0.55),
    (7, 5, "owl", 0.95),
]
CANDIDATES = [(3, 2000, "owl", 0.3), (4, 500, "owl", 0.21)]


def _events(rows):
    table = pd.DataFrame(rows, columns=["recording", "start", "label", "score"])
    table = table.astype({"recording": int, "start": float, "label": object, "score": float})
    return table.assign(end=table["start"] + 3)


@pytest.fixture
def make_results(tmp_path):
    """Writes a results folder from rows like those above."""

    def make(recordings, detections=(), gaps=(), candidates=(), owner="model", **about):
        table = pd.DataFrame(recordings, columns=["file", "time", "utc_offset", "seconds"])
        table = table.astype({"time": "datetime64[us]", "utc_offset": float, "seconds": float})
        gaps = gap_table(list(gaps))
        silent = np.bincount(gaps["recording"], gaps["end"] - gaps["start"], len(table))
        table = table.assign(
            site=[file.rpartition("/")[0] for file in table["file"]],
            path=[str(tmp_path / "audio" / file) for file in table["file"]],
            checksum=[f"sum{row}" for row in range(len(table))],
            seconds_silent=silent,
            seconds_searched=table["seconds"] - silent,
            fault=np.where(table["seconds"] == 0, "Not audio.", ""),
        )
        about = {"kind": "detect", "model": "night", "thresholds": {"owl": 0.5}} | about
        folder = OutputFolder(tmp_path / "results")
        write_results(folder, owner, about, table, _events(detections), gaps, _events(candidates))
        return folder.root

    return make


@pytest.fixture
def deployment(make_results):
    """Small enough to work out on paper."""
    thresholds = dict.fromkeys(["owl", "frog", "wolf"], 0.5)
    floors = dict.fromkeys(thresholds, 0.2)
    return make_results(RECORDINGS, DETECTIONS, SILENCES, CANDIDATES, thresholds=thresholds, floors=floors)


@pytest.fixture
def write_sites(tmp_path):
    def write(text=SITES):
        (tmp_path / "sites.csv").write_text(text, "utf-8")
        return tmp_path / "sites.csv"

    return write

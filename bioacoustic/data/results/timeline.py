"""From seconds in a file to the recorder's clock, past silences and the gaps of a triggered recording.

A table of gaps has `recording`, `start` and `end` (seconds in the file that hold no sound), and `skipped`:
the seconds that a triggered recorder left out there, or 0 for digital silence.
"""

import numpy as np
import pandas as pd

GAP_COLUMNS = {"recording": "int32", "start": "float64", "end": "float64", "skipped": "float64"}
_SHORTEST_SECONDS = 1e-6


def gap_table(rows: list[tuple[int, float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(GAP_COLUMNS)).astype(GAP_COLUMNS)


def clock_times(
    recordings: pd.DataFrame, gaps: pd.DataFrame, recording: np.ndarray, seconds: np.ndarray
) -> np.ndarray:
    """The clock time at these seconds of these rows of `recordings`. NaT where the start is unknown."""
    jumps = gaps[gaps["skipped"] > 0].sort_values(["recording", "end"])
    if len(jumps):
        # Complex numbers sort by their real part and then their imaginary part.
        places = jumps["recording"].to_numpy() + 1j * jumps["end"].to_numpy()
        rows = np.flatnonzero(np.isin(recording, jumps["recording"].unique()))
        last = np.searchsorted(places, recording[rows] + 1j * seconds[rows], side="right") - 1
        own = (last >= 0) & (places.real[last] == recording[rows])
        seconds = seconds.copy()
        seconds[rows[own]] += jumps.groupby("recording")["skipped"].cumsum().to_numpy()[last[own]]
    began = recordings["time"].to_numpy("datetime64[us]")
    return began[recording] + np.round(seconds * 1e6).astype("timedelta64[us]")


def sound_stretches(recordings: pd.DataFrame, gaps: pd.DataFrame) -> pd.DataFrame:
    """`recording`, `start`, `end` and `time` of each stretch of sound that was searched."""
    searched = np.flatnonzero(recordings["seconds_searched"] > 0)
    length = recordings["seconds"].to_numpy()[searched]
    ends = pd.DataFrame({"recording": searched, "start": length, "end": length})
    breaks = pd.concat([gaps.loc[gaps["recording"].isin(searched), list(ends)], ends])
    breaks = breaks.sort_values(["recording", "start"], ignore_index=True)
    recording = breaks["recording"]
    resumed = breaks["end"].groupby(recording).cummax().groupby(recording).shift(fill_value=0.0)
    found = pd.DataFrame({"recording": recording.astype("int32"), "start": resumed, "end": breaks["start"]})
    found = found[found["end"] - found["start"] >= _SHORTEST_SECONDS].reset_index(drop=True)
    found["time"] = clock_times(recordings, gaps, found["recording"].to_numpy(), found["start"].to_numpy())
    return found

"""How near the edges of found calls are to the annotated ones."""

from typing import NamedTuple

import pandas as pd

from bioacoustic.metrics.intervals import finite_or_none
from bioacoustic.metrics.types import BoxErrors


class TestedCalls(NamedTuple):
    annotated: pd.DataFrame
    ranked: pd.DataFrame
    """The detections at every score, matched to `annotated`. `passed` says which reached their threshold."""


def box_errors(matched: pd.DataFrame, calls: pd.DataFrame) -> BoxErrors:
    """The median errors of the detections that found a call. `matched` is from a `Matcher` of `calls`."""
    found = matched[matched["found"]].reset_index(drop=True)
    true = calls.iloc[found["call"]].reset_index(drop=True)
    timed, banded = true["end"] > true["start"], true["high_hz"] > true["low_hz"]

    def median(ours: str, theirs: str, known: pd.Series) -> float | None:
        return finite_or_none((found[ours] - true[theirs])[known].astype(float).abs().median())

    return {
        "onset": median("start", "start", timed),
        "offset": median("end", "end", timed),
        "freq_min": median("freq_min", "low_hz", banded),
        "freq_max": median("freq_max", "high_hz", banded),
    }

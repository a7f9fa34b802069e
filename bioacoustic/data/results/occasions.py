"""The days and occasions of a survey. `summarize` counts by them, and `review` fills its histories by them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.results.effort import Effort, measure_effort
from bioacoustic.data.results.folder import Results
from bioacoustic.errors import InputError

OCCASION, DAY_START = "7d", "00:00"
MAX_OCCASION_DAYS = 36_500

_LENGTH = re.compile(r"(\d{1,6})\s*(?:d|days?|nights?|(w|weeks?))?")
_HOUR_OF_DAY = re.compile(r"([01]?\d|2[0-3])(?::00){0,2}")


@dataclass(frozen=True)
class Calendar:
    """Occasions are the same dates at every site, and begin on the first day with any effort.

    Days are counted from 1970, and have the date on which they begin.
    """

    days: int
    """The length of an occasion."""
    start_hour: int
    first_day: int
    occasions: int

    @classmethod
    def of(
        cls, effort: Effort, occasion: str | int = OCCASION, day_start: str | int = DAY_START
    ) -> "Calendar":
        days, start_hour = occasion_days(occasion), day_start_hour(day_start)
        if effort.hours.empty:
            return cls(days, start_hour, 0, 0)
        first, last = (int(hour - start_hour) // 24 for hour in effort.hours["hour"].agg(["min", "max"]))
        return cls(days, start_hour, first, (last - first) // days + 1)

    def day(self, hour: np.ndarray) -> np.ndarray:
        return (hour - self.start_hour) // 24

    def occasion(self, hour: np.ndarray) -> np.ndarray:
        return (self.day(hour) - self.first_day) // self.days

    @property
    def names(self) -> list[str]:
        """Each occasion's first date."""
        return dates(self.first_day + self.days * np.arange(self.occasions)).astype(str).tolist()


def site_occasions(
    results: Results,
    sites: str | Path | pd.DataFrame | None = None,
    occasion: str | int = OCCASION,
    day_start: str | int = DAY_START,
    detections: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """`site`, and `occasion` as its first date, for each row of `results.detections()`. Both are categorical.

    `occasion` is missing where a detection has no time, or lies outside the deployment.
    `detections` gives other rows with `recording` and `start`, or saves reading them again.
    """
    effort = measure_effort(results, sites)
    calendar = Calendar.of(effort, occasion, day_start)
    detections = results.detections() if detections is None else detections
    recording = detections["recording"].to_numpy()
    rows, _ = effort.place(recording, detections["start"].to_numpy())
    occasions = np.append(calendar.occasion(effort.hours["hour"].to_numpy()), -1).astype(np.int32)
    columns = {
        "site": pd.Categorical.from_codes(
            effort.recordings["site"].to_numpy()[recording], effort.sites["site"]
        ),
        "occasion": pd.Categorical.from_codes(occasions[np.maximum(rows, -1)], calendar.names, ordered=True),
    }
    return pd.DataFrame(columns, detections.index)


def dates(days: np.ndarray) -> np.ndarray:
    """The dates of days that are counted from 1970."""
    return days.astype("datetime64[D]")


def occasion_days(occasion: str | int) -> int:
    match = _LENGTH.fullmatch(str(occasion).strip().lower())
    days = int(match[1]) * (7 if match[2] else 1) if match else 0
    if not 1 <= days <= MAX_OCCASION_DAYS:
        raise InputError(
            f"--occasion is '{occasion}'. Give a whole number of days up to {MAX_OCCASION_DAYS:,}, such as 1d or 7d."
        )
    return days


def day_start_hour(day_start: str | int) -> int:
    text = str(day_start).strip().lower()
    match = _HOUR_OF_DAY.fullmatch({"noon": "12", "midnight": "0"}.get(text, text))
    if not match:
        raise InputError(f"--day-start is '{day_start}'. Give a whole hour from 00:00 to 23:00, or noon.")
    return int(match[1])

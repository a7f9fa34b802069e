"""Time zones as people write them, and the UTC offsets of a recorder's clock."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from bioacoustic.errors import InputError

_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-]?)\s*(\d{1,2})(?::?([0-5]\d)|[.,](\d{1,2}))?", re.IGNORECASE)
_HOUR = np.timedelta64(1, "h")
_LONGEST_PAUSE = np.timedelta64(7, "D")


@cache
def time_zone(text: str) -> tzinfo:
    """The zone of a name such as `Europe/London`, or of a fixed offset such as `UTC-5` or `+05:30`."""
    text = text.strip().replace("−", "-")
    if match := _OFFSET.fullmatch(text):
        hours = int(match[2]) + int(match[3] or 0) / 60 + float(f"0.{match[4] or 0}")
        if hours <= 14:
            return timezone(timedelta(hours=-hours if match[1] == "-" else hours))
    names = {name.casefold(): name for name in available_timezones()}
    if name := names.get(text.replace(" ", "_").casefold()):
        return ZoneInfo(name)
    raise InputError(
        f"'{text}' is not a time zone. Give a name such as Europe/London, or an offset such as UTC-5."
    )


def zone_offsets(times: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """The UTC offset in hours of each local time, by the rule before a change of the clocks and after it.

    The two differ only within the hour that is skipped or repeated.
    """
    quarters, places = np.unique(pd.DatetimeIndex(times).floor("15min"), return_inverse=True)
    moments = [moment.replace(tzinfo=zone) for moment in pd.DatetimeIndex(quarters).to_pydatetime()]
    before, after = (
        np.array([moment.replace(fold=fold).utcoffset() / timedelta(hours=1) for moment in moments])
        for fold in (0, 1)
    )
    return before[places], after[places]


def clock_offsets(times: np.ndarray, seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    """The UTC offset of each recording of one deployment, whose clock was set to `zone`.

    Most recorders ignore summer time. One that recorded in the skipped hour, or only once through the
    repeated hour, keeps its offset until it pauses for a week. Any other follows the zone.
    """
    order = np.argsort(times, kind="stable")
    times, seconds = times[order], seconds[order]
    before, after = zone_offsets(times, zone)
    offsets = before.copy()
    pauses = np.append(np.flatnonzero(np.diff(times) > _LONGEST_PAUSE) + 1, len(times))
    changing = np.flatnonzero(before != after)
    held_until = 0
    for rows in np.split(changing, np.flatnonzero(np.diff(times[changing]) > 2 * _HOUR) + 1):
        if not len(rows):
            continue
        first = rows[0]
        # A second of overlap is rounding.
        repeats = rows[1:][np.diff(times[rows]) / np.timedelta64(1, "s") < seconds[rows[:-1]] - 1]
        if first < held_until:
            continue
        if len(repeats) and before[first] > after[first]:
            second_pass = _second_pass(times, seconds, rows)
            offsets[second_pass] = after[second_pass]
        else:
            held_until = pauses[np.searchsorted(pauses, first, side="right")]
            offsets[first:held_until] = before[first]
    return offsets[np.argsort(order)]


def _second_pass(times: np.ndarray, seconds: np.ndarray, rows: np.ndarray) -> list[int]:
    """The recordings in a repeated hour that overlap one of its first pass."""
    second, last = [], rows[0]
    for row in rows[1:]:
        if (times[row] - times[last]) / np.timedelta64(1, "s") < seconds[last] - 1:
            second.append(row)
        else:
            last = row
    return second

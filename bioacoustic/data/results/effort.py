"""When each site was surveyed, by the hour of its local time, and the hour that each detection falls in.

Lengths are measured in UTC and then given to local hours. So the night that summer time ends has two hours of effort
in one hour of the clock, and the night that it begins has an hour with none.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.results.folder import WEEK, Results
from bioacoustic.data.results.sites import apply_sites, read_sites
from bioacoustic.data.results.zones import time_zone
from bioacoustic.errors import InputError, listing

NO_TIME, NOT_SURVEYED = -1, -2
"""In place of a row of `Effort.hours`."""
UNNAMED_SITE = "unnamed"
MAX_HOURS = 5_000_000

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_QUARTER = _HOUR // 4  # Every time zone is a whole number of these from UTC.
_CLOCK_ROUNDING = 2 * _SECOND
_AT_ONCE = 500_000


@dataclass(frozen=True)
class Effort:
    sites: pd.DataFrame
    """`site`, `latitude`, `longitude`, and `timezone`, which is "" for the recorder's clock. `listed` and
    `zone_given` say whether the table of sites has the site, and its zone."""
    recordings: pd.DataFrame
    """For each of the results' recordings: `site` (a row of `sites`), `hour` (NaN with no time), whether it
    began `deployed`, `seconds` that count, and the seconds left out: `outside` the deployment, or `repeated`
    by another recording of the site. `week` is that of BirdNET's species, or 0."""
    hours: pd.DataFrame
    """`site`, `hour` (local hours since 1970) and `seconds`, in order, for each hour with any effort."""
    _stretches: pd.DataFrame
    _weeks: pd.DataFrame
    """The `seconds` of each `row` of `hours`, apart for each `week` of its recordings."""

    def hour_seconds(self, without_weeks: Collection[int] = ()) -> np.ndarray:
        """The effort in each of `hours`, without the recordings of these weeks."""
        if not without_weeks:
            return self.hours["seconds"].to_numpy()
        return _sums(self._weeks, "row", without_weeks, len(self.hours))

    def site_seconds(self, without_weeks: Collection[int] = ()) -> np.ndarray:
        """Likewise for each site, with its recordings that have no time."""
        return _sums(self._site_weeks, "site", without_weeks, len(self.sites))

    @cached_property
    def _site_weeks(self) -> pd.DataFrame:
        return self.recordings.groupby(["site", "week"], as_index=False)["seconds"].sum()

    def place(self, recording: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of `hours` of each of these moments, and whether an earlier recording also covers it."""
        rows, repeated = np.full(len(start), NOT_SURVEYED, np.int32), np.zeros(len(start), bool)
        if self._stretches.empty:
            return rows, repeated
        stretches = {name: column.to_numpy() for name, column in self._stretches.items()}
        # Complex numbers sort by their real part and then their imaginary part.
        ends = stretches["recording"] + 1j * stretches["end"]
        last_of = np.full(len(self.recordings), -1)
        np.maximum.at(last_of, stretches["recording"], np.arange(len(ends)))
        hours = pd.Index(_hour_keys(self.hours["site"].to_numpy(), self.hours["hour"].to_numpy()))
        for first in range(0, len(start), _AT_ONCE):
            part = first + np.flatnonzero(last_of[recording[first : first + _AT_ONCE]] >= 0)
            # A window can begin in digital silence. Its sound is then in the next stretch.
            own = np.searchsorted(ends, recording[part] + 1j * start[part], side="right")
            own = np.minimum(own, last_of[recording[part]])
            rows[part[~stretches["timed"][own]]] = NO_TIME
            into = _microseconds(start[part] - stretches["start"][own])
            moment = stretches["utc"][own] + np.clip(into, 0, stretches["length"][own] - 1)
            inside = (moment >= stretches["from"][own]) & (moment < stretches["until"][own])
            part, own, moment = part[inside], own[inside], moment[inside]
            site = stretches["site"][own]
            rows[part] = hours.get_indexer(_hour_keys(site, _local_hours(moment, site, self.sites)))
            repeated[part] = moment < stretches["new_from"][own]
        return rows, repeated


def measure_effort(results: Results, sites: str | Path | pd.DataFrame | None = None) -> Effort:
    """`sites` is a table's path, or what `read_sites` gave. The default is the table that the search was given."""
    table = (
        results.sites() if sites is None else sites if isinstance(sites, pd.DataFrame) else read_sites(sites)
    )
    recordings = apply_sites(results.recordings(), table)
    if sites is not None and (recordings["deployment"] < 0).all():
        raise InputError(
            f"The table of sites names none of the recordings' sites: {listing(recordings['site'].unique())}. "
            "Use those names, or add a `folder` column that says where each site's recordings are."
        )
    site_table, site = _site_table(recordings, table)
    offsets = recordings["utc_offset"].to_numpy(float)
    # A recording that states no offset is taken to have the clock of the site's others.
    offsets = np.where(np.isnan(offsets), site_table.pop("utc_offset").to_numpy()[site], offsets)
    offsets = _microseconds(np.nan_to_num(offsets) * 3600)
    stretches = _in_utc(results.stretches(), recordings, site, offsets)
    stretches["new_from"] = _first_unheard(stretches)
    week = (
        recordings[WEEK].fillna(0).to_numpy(np.int8) if WEEK in recordings else np.zeros(len(site), np.int8)
    )

    def seconds(microseconds: pd.Series) -> np.ndarray:
        return np.bincount(stretches["recording"], microseconds, len(site)) / _SECOND

    deployed = (stretches["until"] - stretches["from"]).where(stretches["timed"], stretches["length"])
    repeated = stretches["new_from"] - stretches["from"]
    time = recordings["time"]
    timed = time.notna().to_numpy()
    began = np.where(timed, _integers(time) - offsets, 0)
    by_recording = {
        "site": site,
        "week": week,
        "hour": np.where(timed, _local_hours(began, site, site_table), np.nan),
        "deployed": ~(time < recordings["deployed_from"]) & ~(time >= recordings["deployed_until"]),
        "seconds": seconds(deployed - repeated),
        "outside": seconds(stretches["length"] - deployed),
        "repeated": seconds(repeated),
    }
    weeks = _by_hour_and_week(stretches, site_table, week)
    by_hour = weeks.groupby(["site", "hour"], as_index=False)
    hours, weeks = by_hour["seconds"].sum(), weeks[["week", "seconds"]].assign(row=by_hour.ngroup())
    return Effort(site_table, pd.DataFrame(by_recording), hours, stretches, weeks)


def _sums(table: pd.DataFrame, by: str, without_weeks: Collection[int], size: int) -> np.ndarray:
    return np.bincount(table[by], table["seconds"] * ~np.isin(table["week"], list(without_weeks)), size)


def _site_table(recordings: pd.DataFrame, table: pd.DataFrame | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The sites in order, with those of the table that have no recording, and each recording's row among them."""
    codes, found = pd.factorize(recordings["site"].to_numpy(object))
    found = [name or UNNAMED_SITE for name in found]
    listed = pd.DataFrame(columns=["site", "latitude", "longitude", "timezone"]) if table is None else table
    listed = listed.drop_duplicates("site").astype({"site": object}).set_index("site")
    names = pd.Index(sorted({*found, *listed.index}, key=_natural_order), object, name="site")
    site = names.get_indexer(found).astype(np.int32)[codes]
    sites = listed.reindex(names)[["latitude", "longitude", "timezone"]].reset_index()
    known = pd.DataFrame(
        {"site": site, "time": recordings["time"], "offset": recordings["utc_offset"]}
    ).dropna()
    first = known.sort_values("time").groupby("site")["offset"].first().reindex(sites.index)
    fixed = ["" if np.isnan(hours) else str(timezone(timedelta(hours=hours))) for hours in first]
    sites["zone_given"] = sites["timezone"].fillna("") != ""
    sites["timezone"] = [given or own for given, own in zip(sites["timezone"].fillna(""), fixed, strict=True)]
    sites = sites.astype({"latitude": float, "longitude": float})
    return sites.assign(listed=names.isin(listed.index), utc_offset=first), site


def _natural_order(name: str) -> tuple[list[str], str]:
    """`plot2` comes before `plot10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())], name


def _in_utc(
    stretches: pd.DataFrame, recordings: pd.DataFrame, site: np.ndarray, offsets: np.ndarray
) -> pd.DataFrame:
    """The stretches with `utc` and `length` in microseconds. `from` to `until` is the part that was deployed."""
    recording, timed = stretches["recording"].to_numpy(), stretches["time"].notna().to_numpy()
    utc = np.where(timed, _integers(stretches["time"]) - offsets[recording], 0)
    length = np.maximum(_microseconds((stretches["end"] - stretches["start"]).to_numpy()), 1)
    edges = {"from": utc, "until": utc + length * timed}
    within = {}
    for name, edge in edges.items():
        limit = recordings[f"deployed_{name}"].iloc[recording]
        within[name] = np.where(limit.isna(), edge, _integers(limit) - offsets[recording]).clip(
            *edges.values()
        )
    within["until"] = np.maximum(within["until"], within["from"])
    return stretches.drop(columns="time").assign(
        site=site[recording], timed=timed, utc=utc, length=length, **within
    )


def _first_unheard(stretches: pd.DataFrame) -> pd.Series:
    """The moment from which no earlier recording of its site covers each stretch."""
    heard = stretches.loc[stretches["until"] > stretches["from"], ["site", "from", "until"]]
    heard = heard.sort_values(["site", "from", "until"], ascending=[True, True, False])
    by_site = heard["site"]
    reached = (
        heard["until"].groupby(by_site).cummax().groupby(by_site).shift(fill_value=np.iinfo(np.int64).min)
    )
    overlap = reached.clip(heard["from"], heard["until"]) - heard["from"]
    # Start times are rounded, so files that follow each other can seem to overlap a little.
    rounding = (overlap <= _CLOCK_ROUNDING) & (2 * overlap < heard["until"] - heard["from"])
    return stretches["from"] + overlap.mask(rounding, 0).reindex(stretches.index, fill_value=0)


def _by_hour_and_week(stretches: pd.DataFrame, sites: pd.DataFrame, week: np.ndarray) -> pd.DataFrame:
    columns = ["recording", "site", "new_from", "until"]
    counted = stretches.loc[stretches["until"] > stretches["new_from"], columns]
    if (hours := (counted["until"] - counted["new_from"]).astype(float).sum() / _HOUR) > MAX_HOURS:
        raise InputError(
            f"{hours:,.0f} h of sound is over the limit of {MAX_HOURS:,}. Summarize fewer sites."
        )
    parts = []
    for first in range(0, max(len(counted), 1), _AT_ONCE // 5):
        recording, site, begin, end = counted.iloc[first : first + _AT_ONCE // 5].to_numpy(np.int64).T
        pieces = (end - 1) // _QUARTER - begin // _QUARTER + 1
        own = np.repeat(np.arange(len(pieces)), pieces)
        quarter = (
            begin[own] // _QUARTER + np.arange(len(own)) - (np.cumsum(pieces) - pieces)[own]
        ) * _QUARTER
        length = np.minimum(end[own], quarter + _QUARTER) - np.maximum(begin[own], quarter)
        keys = [site[own], _local_hours(quarter, site[own], sites), week[recording[own]]]
        parts.append(pd.Series(length).groupby(keys).sum())
    seconds = pd.concat(parts).groupby(level=[0, 1, 2]).sum() / _SECOND
    return seconds.rename_axis(["site", "hour", "week"]).reset_index(name="seconds")


def _local_hours(utc: np.ndarray, site: np.ndarray, sites: pd.DataFrame) -> np.ndarray:
    zone_of, zones = pd.factorize(sites["timezone"])
    hours, zone_of = np.empty(len(utc), np.int64), zone_of[site]
    for zone in pd.unique(zone_of):
        codes, quarters = pd.factorize(utc[zone_of == zone] // _QUARTER)
        moments = pd.DatetimeIndex((quarters * _QUARTER).astype("datetime64[us]"), tz=UTC)
        local = moments.tz_convert(time_zone(zones[zone] or "UTC")).tz_localize(None)
        hours[zone_of == zone] = (_integers(local) // _HOUR)[codes]
    return hours


def _hour_keys(site: np.ndarray, hour: np.ndarray) -> np.ndarray:
    return site.astype(np.int64) * 2**32 + hour


def _integers(times: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy("datetime64[us]").view(np.int64)


def _microseconds(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * _SECOND).astype(np.int64)

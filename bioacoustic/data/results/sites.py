"""The user's table of sites: which recordings each has, where it is, and when a recorder was out there."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.readers.names import caseless, clean
from bioacoustic.data.readers.sheets import NoHeaderError, find_column, numbers, read_sheet, texts
from bioacoustic.data.results.zones import clock_offsets, time_zone, zone_offsets
from bioacoustic.errors import InputError

MAX_DEPLOYMENTS = 100_000

_COLUMNS = {
    "site": ["site", "site name", "site id", "site code", "station", "station id", "location", "point", "plot"],
    "folder": ["folder", "directory", "card", "recorder", "recorder id", "device", "prefix"],
    "latitude": ["latitude", "lat", "decimal latitude"],
    "longitude": ["longitude", "lon", "long", "lng", "decimal longitude"],
    "timezone": ["timezone", "tz", "utc offset"],
    "clock": ["clock", "recorder timezone", "clock timezone"],
    "start": ["start", "start date", "deployed", "deployment start", "deployment date", "date deployed", "from"],
    "end": ["end", "end date", "retrieved", "deployment end", "retrieval date", "date retrieved", "collected", "to"],
    "start_time": ["start time", "time deployed", "deployment time"],
    "end_time": ["end time", "time retrieved", "retrieval time"],
}  # fmt: skip
_DATE = re.compile(r"(\d{1,4})[-/. ]+(\d{1,2}|[^\W\d]{3,})[-/., ]+(\d{1,4})(?:[T, ]+(.+))?")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_NOTHING = {"", "na", "n/a", "-"}


def read_sites(path: str | Path) -> pd.DataFrame:
    """A row for each deployment: `site`, `folder`, `latitude`, `longitude`, `timezone`, `clock`, `start`, `end`.

    What the table does not give is "", NaN or NaT. `start` and `end` are in the site's local time, and an `end`
    with no time of day is the midnight after it. `zones.time_zone` reads `timezone` and `clock`.
    """
    path = Path(path).expanduser()
    try:
        sheet = read_sheet(path, [name for names in _COLUMNS.values() for name in names])
    except NoHeaderError:
        sheet = pd.DataFrame()
    found = {key: column for key, names in _COLUMNS.items() if (column := find_column(sheet, names))}
    if "site" not in found or sheet.empty:
        raise InputError(f"{path} needs a column headed `site`, and a row for each site.")
    if len(sheet) > MAX_DEPLOYMENTS:
        raise InputError(f"{path} is over the limit of {MAX_DEPLOYMENTS:,} rows for a table of sites.")

    def cells(key: str) -> list[str]:
        given = texts(sheet, found[key], path) if key in found else [""] * len(sheet)
        return (
            [*map(clean, given)]
            if key in ("site", "folder")
            else ["" if c.lower() in _NOTHING else c for c in given]
        )

    table = pd.DataFrame({key: cells(key) for key in ("site", "folder")}, index=sheet.index)
    _refuse(table["site"] == "", path, "the site has no name")
    for key, limit in (("latitude", 90), ("longitude", 180)):
        table[key] = numbers(sheet, found[key], path) if key in found else np.nan
        _refuse(table[key].abs() > limit, path, f"{key} must be in degrees, from -{limit} to {limit}")
    _refuse(table["latitude"].isna() != table["longitude"].isna(), path, "give both latitude and longitude")
    for key in ("timezone", "clock"):
        table[key] = [
            _zone_name(cell, f"{path}, line {line}")
            for line, cell in zip(sheet.index, cells(key), strict=True)
        ]
    for key in ("start", "end"):
        # A `start time` column on its own holds the date as well.
        spelled = [
            f"{day} {time}".strip() for day, time in zip(cells(key), cells(f"{key}_time"), strict=True)
        ]
        moments = [
            _moment(cell, key, f"{path}, line {line}")
            for line, cell in zip(sheet.index, spelled, strict=True)
        ]
        table[key] = np.array(moments, "datetime64[us]")
    _refuse(table["end"] <= table["start"], path, "the deployment ends before it starts")
    keys = table["site"].map(caseless)
    table["site"] = table["site"].groupby(keys).transform("first")
    for key in ("latitude", "longitude", "timezone"):  # Once is enough for a site.
        known = table[key].where(table[key] != "")
        table[key] = known.fillna(known.groupby(keys).transform("first")).fillna(table[key])
    _refuse(
        table["timezone"] != table["timezone"].groupby(keys).transform("first"),
        path,
        "the site has another time zone above",
    )
    return table.drop_duplicates().reset_index(drop=True)


def apply_sites(
    recordings: pd.DataFrame, sites: pd.DataFrame | None, clock: Sequence[str] | None = None
) -> pd.DataFrame:
    """The recordings with the table's `site`, any `utc_offset` that they lacked, and these columns:

    - `deployment`: the row in `sites` that is nearest in time, or -1 if the table does not list the recording.
    - `latitude`, `longitude` and `timezone`: the site's, or NaN and "".
    - `deployed_from`, `deployed_until`: the deployment's ends **by the recorder's clock**, as `time` is. NaT is no
      limit. Only sound between them is effort.

    A recording that does not state its offset has that of the table's `clock`, else its own in the argument
    `clock`, else that of the site's time zone.
    """
    if sites is None:
        sites = pd.DataFrame(
            columns=["site", "folder", "latitude", "longitude", "timezone", "clock", "start", "end"]
        )
    table = recordings.copy(deep=False)
    times, offsets = table["time"].to_numpy("datetime64[us]"), table["utc_offset"].to_numpy(float, copy=True)
    seconds = table["seconds"].to_numpy(float) + np.asarray(table.get("seconds_skipped", 0.0))
    starts, ends = (sites[key].to_numpy("datetime64[us]") for key in ("start", "end"))
    edge_offsets = [_offsets_at(edges, sites["timezone"].tolist()) for edges in (starts, ends)]

    def by_clock(side: int, deployment: np.ndarray | int, rows: np.ndarray | slice) -> np.ndarray:
        shift = np.nan_to_num(offsets[rows] - np.append(edge_offsets[side], np.nan)[deployment])
        edges = np.append((starts, ends)[side], np.datetime64("NaT"))
        return edges[deployment] + np.round(shift * 3600).astype("timedelta64[s]")

    deployments, nearest = np.full(len(table), -1), np.full(len(table), np.inf)
    for deployment, rows in enumerate(_members(table, sites)):
        middles = times[rows] + (seconds[rows] * 5e5).astype("timedelta64[us]")
        early, late = by_clock(0, deployment, rows) - middles, middles - by_clock(1, deployment, rows)
        away = np.fmax(np.fmax(early / np.timedelta64(1, "s"), late / np.timedelta64(1, "s")), 0)
        better = away < nearest[rows]
        deployments[rows[better]], nearest[rows[better]] = deployment, away[better]

    def column(key: str, default: object) -> np.ndarray:
        return np.array([*sites[key], default], object)[deployments]

    table["site"] = np.where(deployments < 0, table["site"], column("site", ""))
    unknown = np.flatnonzero(np.isnan(offsets) & ~np.isnat(times))
    zones = column("clock", "")
    for fallback in ([] if clock is None else [np.array(clock, object)]) + [column("timezone", "")]:
        zones = np.where(zones == "", fallback, zones)
    groups = pd.DataFrame({"site": table["site"].array, "deployment": deployments, "zone": zones}).iloc[
        unknown
    ]
    for (_, _, zone), places in groups.groupby(list(groups)).indices.items():
        if zone:
            rows = unknown[places]
            offsets[rows] = clock_offsets(times[rows], seconds[rows], time_zone(zone))
    return table.assign(
        utc_offset=offsets,
        deployment=deployments,
        latitude=column("latitude", np.nan).astype(float),
        longitude=column("longitude", np.nan).astype(float),
        timezone=column("timezone", ""),
        deployed_from=by_clock(0, deployments, slice(None)),
        deployed_until=by_clock(1, deployments, slice(None)),
    )


def _members(recordings: pd.DataFrame, sites: pd.DataFrame) -> list[np.ndarray]:
    """For each deployment, the recordings in its `folder` or whose names begin with it, or else of its site."""
    by_site: dict[str, list[int]] = {}
    codes, names = pd.factorize(recordings["site"].to_numpy(object))
    for code, rows in pd.Series(codes).groupby(codes).indices.items():
        by_site.setdefault(caseless(names[code]), []).extend(rows)
    folders = [caseless(folder).replace("\\", "/").strip("/") for folder in sites["folder"]]
    by_folder: dict[str, list[int]] = {folder: [] for folder in folders if folder}
    depths = {folder.count("/") + 1 for folder in by_folder}
    for row, path in enumerate(recordings["path"] if by_folder else []):
        *parents, name = caseless(path).replace("\\", "/").split("/")
        runs = {"/".join(parents[first : first + depth]) for depth in depths for first in range(len(parents))}
        for folder in by_folder.keys() & {
            *runs,
            name,
            *(name[: m.start()] for m in re.finditer(r"[_\W]", name)),
        }:
            by_folder[folder].append(row)
    return [
        np.array(by_folder[folder] if folder else by_site.get(caseless(site), []), int)
        for site, folder in zip(sites["site"], folders, strict=True)
    ]


def _offsets_at(times: np.ndarray, zones: list[str]) -> np.ndarray:
    offsets = np.full(len(times), np.nan)
    for zone in set(zones) - {""}:
        rows = (np.array(zones) == zone) & ~np.isnat(times)
        offsets[rows] = zone_offsets(times[rows], time_zone(zone))[0]
    return offsets


def _refuse(wrong: pd.Series, path: Path, cause: str) -> None:
    if wrong.any():
        raise InputError(f"{path}, line {wrong.idxmax()}: {cause}.")


def _zone_name(cell: str, where: str) -> str:
    try:
        return cell and str(time_zone(cell))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _moment(cell: str, key: str, where: str) -> datetime | None:
    if not cell:
        return None
    match = _DATE.fullmatch(cell)
    days = _days(*match.groups()[:3]) if match else set()
    if len(days) > 1:
        raise InputError(
            f"{where}: in {key} '{cell}', day and month could be either way round. Write year-month-day."
        )
    if match and days:
        if not match[4]:
            return days.pop() + timedelta(days=key == "end")
        for layout in _CLOCKS:
            with suppress(ValueError):
                time = datetime.strptime(match[4], layout).time()
                return datetime.combine(days.pop(), time)
    raise InputError(
        f"{where}: {key} is '{cell}'. Write it as 2024-05-31 or 2024-05-31 18:30, in local time."
    )


def _days(*parts: str) -> set[datetime]:
    """Every date that these three parts could mean. The year must have four digits."""
    days = set()
    for layout in ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%Y %b %d"):
        with suppress(ValueError):
            days.add(datetime.strptime(" ".join(parts), layout))
    return days

"""What the user is told about sites, times, copies and earlier runs."""

import os
from pathlib import Path

from bioacoustic.data.results.zones import time_zone, zone_offsets
from bioacoustic.errors import counted, listing
from bioacoustic.inference.detection.collected import Collected
from bioacoustic.inference.detection.survey import LOST_GAPS


def survey_notes(tables: Collected, copies: list[str], has_table: bool) -> list[str]:
    """About the sites and times of this run's recordings."""
    rows = tables.current & (tables.recordings["seconds"] > 0).to_numpy()
    recordings = tables.recordings[rows]
    notes = []
    if len(sites := recordings["site"].unique()):
        notes.append(f"{counted(len(sites), 'site')}: {listing(sites)}.")
    if has_table and len(unlisted := recordings["site"][~tables.deployed[rows]].unique()):
        notes.append(f"Not in the table of sites: {listing(unlisted)}.")
    if copies:
        notes.append(
            f"{counted(len(copies), 'copy', 'copies')} of other recordings, not counted: {listing(copies, 3)}."
        )
    lost = recordings["time_source"] == LOST_GAPS
    if len(files := recordings["file"][recordings["time"].isna() & ~lost]):
        notes.append(
            f"{counted(len(files), 'recording has', 'recordings have')} no start time: {listing(files, 3)}. "
            "If the names hold one, give --time-pattern."
        )
    if len(files := recordings["file"][lost]):
        notes.append(
            f"{counted(len(files), 'triggered recording has', 'triggered recordings have')} no times, because "
            f"the gaps are no longer marked: {listing(files, 3)}. Use the files that the AudioMoth wrote."
        )
    for zone, times in recordings["time"].groupby(tables.clocks[rows]):
        if zone and len(set(zone_offsets(times.dropna().to_numpy(), time_zone(zone))[0])) > 1:
            notes.append(
                f"These recordings span a change of the clocks in {zone}, which most recorders ignore. Check "
                "utc_offset in recordings.csv, and if need be give the clock's fixed offset, as in --timezone UTC+1."
            )
    return notes


def card_notes(tables: Collected) -> list[str]:
    """Cards that are searched at one mount point all have its name as their site."""
    recordings = tables.recordings.assign(folder=tables.recordings["path"].map(os.path.dirname))
    now, earlier = (
        recordings.loc[rows, ["site", "folder", "path"]] for rows in (tables.current, ~tables.current)
    )
    shared = earlier.merge(now[["site", "folder"]].drop_duplicates()).drop_duplicates("site")
    paths = set(now["path"])
    replaced = [site for site, _, path in shared.to_numpy() if path in paths or not os.path.lexists(path)]
    if not replaced:
        return []
    return [
        f"Another card was searched in the same folder, and both count as the site {listing(replaced, 3)}. If "
        "they are from different places, run this again for each card with --site NAME."
    ]


def earlier_notes(tables: Collected, table: Path) -> list[str]:
    earlier = tables.recordings[~tables.current & (tables.recordings["seconds"] > 0)]
    if earlier.empty:
        return []
    count = int((~tables.current)[tables.detections["recording"]].sum())
    notes = [
        f"{table} also holds {counted(count, 'detection')} in {counted(len(earlier), 'recording')} "
        "from earlier runs."
    ]
    if reused := sorted(
        set(earlier["file"][earlier["path"].isin(tables.recordings["path"][tables.current])])
    ):
        notes.append(f"These paths held other audio before, and the table has both: {listing(reused, 3)}.")
    return notes

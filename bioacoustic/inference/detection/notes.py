"""What `detect` tells the user besides its counts."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bioacoustic.audio.decode import AudioInfo
from bioacoustic.audio.faults import fault_notes
from bioacoustic.data.results.zones import time_zone, zone_offsets
from bioacoustic.errors import counted, listing
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan
from bioacoustic.inference.detection.collected import Collected
from bioacoustic.inference.detection.scan import Scan
from bioacoustic.inference.detection.survey import LOST_GAPS
from bioacoustic.inference.ensemble import Scorer
from bioacoustic.metrics.predictions import UNFAMILIAR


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


def search_notes(
    model: Scorer | BirdNetModel,
    scan: Scan | SpeciesScan,
    recordings: pd.DataFrame,
    events: pd.DataFrame,
    infos: Mapping[Path, AudioInfo],
) -> list[str]:
    """About the model, and the audio of this run's recordings."""
    rates = sorted({info.sample_rate for info in infos.values()})
    notes = [warning for rate in rates if (warning := model.band_warning(rate))]
    if isinstance(scan, SpeciesScan):
        notes += scan.notes(recordings["file"][recordings["time"].isna()].tolist())
    elif not isinstance(model, BirdNetModel):
        notes += _class_notes(
            model, scan, (events["end"] - events["start"]).sum(), recordings["seconds"].sum()
        )
    if UNFAMILIAR in events and (marked := events[UNFAMILIAR].sum()):
        notes.append(
            f"{marked:,} of {counted(len(events), 'detection')} marked unfamiliar: far from all that the "
            "model trained on. Listen before you count those."
        )
    notes += fault_notes(infos)
    if len(silent := recordings[recordings["seconds_silent"] >= 0.05]):
        notes.append(
            f"{duration(silent['seconds_silent'].sum())} of digital silence is not counted as searched: "
            f"{listing(silent['file'], 3)}."
        )
    return notes


def _class_notes(model: Scorer, scan: Scan, covered: float, seconds: float) -> list[str]:
    notes = []
    if passed_over := [name for name in model.classes if name not in scan.thresholds]:
        notes.append(f"Taken as background and not reported: {listing(passed_over)}.")
    elif not model.multilabel:
        notes.append(
            "This model must give every sound one of its classes, so it also reports plain background. "
            "Train it with a class named `noise`, or train the `detector` recipe on annotations."
        )
    if model.multilabel and covered > 0.8 * max(seconds, 60):
        notes.append("Detections cover nearly all the audio. Listen to some: the threshold may be too low.")
    return notes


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


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"

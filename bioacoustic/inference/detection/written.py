"""The files that `detect` writes."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import Channel
from bioacoustic.data.results.folder import EVENT_COLUMNS, WEEK
from bioacoustic.data.results.timeline import clock_times, sound_stretches
from bioacoustic.data.results.writer import detection_table, write_results
from bioacoustic.inference.detection.activity import activity_plot
from bioacoustic.inference.detection.best_clips import save_best_clips
from bioacoustic.inference.detection.collected import Collected
from bioacoustic.inference.detection.ledger import Ledger
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.inference.detection.tables import audacity_text, raven_text
from bioacoustic.outputs import OutputFolder

Format = Literal["csv", "raven", "audacity"]


def write_tables(
    folder: OutputFolder, owner: str, about: dict[str, Any], tables: Collected, sites: pd.DataFrame | None
) -> list[Path]:
    """`detections.csv`, `recordings.csv` and, if any recording has a time, `activity.png`."""
    recordings, found, gaps = tables.recordings, tables.detections, tables.gaps
    written = write_results(folder, owner, about, recordings, found, gaps, tables.candidates, sites)
    stretches = sound_stretches(recordings, gaps).dropna(subset="time")
    if len(stretches) and about["thresholds"]:
        times = clock_times(recordings, gaps, found["recording"].to_numpy(), found["start"].to_numpy())
        events = found[["label"]].assign(time=times).dropna()
        stretches["week"] = recordings[WEEK].to_numpy()[stretches["recording"]] if WEEK in recordings else 0
        plot = activity_plot(events, list(about["thresholds"]), stretches, about.get("ruled_out", {}))
        written.append(folder.write(Path("activity"), ".png", plot, owner))
    return written


def write_labels(
    folder: OutputFolder,
    format: Format,
    ledger: Ledger,
    band: tuple[float, float],
    common_names: dict[str, str],
) -> list[Path]:
    """A Raven table or Audacity labels for each recording of this run, and each earlier one that has none."""
    suffix, written = ".txt" if format == "audacity" else ".selections.txt", []
    for entry in ledger.entries():
        stem, result = Path(f"{entry.name}.detections"), entry.result
        if not isinstance(result, Searched) or (
            not entry.current and (folder.root / f"{stem}{suffix}").exists()
        ):
            continue
        info, events = result.info, pd.DataFrame(result.events, columns=EVENT_COLUMNS)
        if common_names:
            events["common_name"] = events["label"].map(common_names.get)
        # Raven and Audacity play a time-expanded file slowly, and their boxes must lie on what they show.
        events[["start", "end"]] *= info.time_expansion
        for name in result.measures.keys() & {"freq_min", "freq_max"}:
            events[name] = np.array(result.measures[name][: len(events)], float) / info.time_expansion
        if format == "audacity":
            text = audacity_text(events)
        else:
            low, high = (min(edge, info.sample_rate / 2) / info.time_expansion for edge in band)
            text = raven_text(
                events, Path(entry.absolute), 1 if info.channel == "mean" else info.channel, (low, high)
            )
        written.append(folder.write(stem, suffix, text.encode(), entry.owner))
    return written


def write_clips(
    folder: OutputFolder, ledger: Ledger, tables: Collected, per_class: int, window: float, channel: Channel
) -> tuple[list[Path], dict[str, str]]:
    """The best detections of the recordings that are still there. Also gives those that could not be read."""
    names = {
        row: entry.name for row, entry in enumerate(ledger.entries()) if entry.current or entry.is_present
    }
    found = tables.detections[tables.detections["recording"].isin(names)]
    if found.empty:
        return [], {}
    best = (
        found.sort_values("score", ascending=False, kind="stable")
        .groupby("label", observed=True)
        .head(per_class)
    )
    events = detection_table(best, tables.recordings, tables.gaps).astype({"label": str})
    by_file = {file: Path(names[row]) for file, row in zip(events["file"], best["recording"], strict=True)}
    clips, gone = save_best_clips(events, by_file, folder.root, per_class, window, channel)
    return [clips], gone

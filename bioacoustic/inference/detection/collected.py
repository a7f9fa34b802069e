"""Searched recordings as the tables of a results folder."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.data.results.folder import EXCERPTS, RECORDING_COLUMNS
from bioacoustic.data.results.large_csv import categorical, path_text
from bioacoustic.data.results.sites import apply_sites
from bioacoustic.data.results.timeline import gap_table
from bioacoustic.inference.detection.ledger import Entry
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.metrics.predictions import UNFAMILIAR
from bioacoustic.storage import full_path

_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Collected:
    """The arguments of `write_results`."""

    recordings: pd.DataFrame
    detections: pd.DataFrame
    candidates: pd.DataFrame
    gaps: pd.DataFrame
    floors: dict[str, float]
    """The lowest score that every recording stored, for each class that had too many candidates somewhere."""
    floor: float
    """The same for all other classes. It is 1 if no candidates are stored."""
    current: np.ndarray
    """Which recordings this run was given."""
    deployed: np.ndarray
    """Which recordings the table of sites lists."""
    clocks: np.ndarray
    """The zone that gave each recording its UTC offset, or "" if the recorder did or none is known."""


def collect(
    entries: Iterable[Entry], sites: pd.DataFrame | None = None, common_names: dict[str, str] | None = None
) -> Collected:
    """Reads the entries once, and keeps only compact columns of them."""
    parts, rows, gaps = [], [], []
    found, below = _Events(), _Events()
    floor, floors = 0.0, dict[str, float]()
    for number, entry in enumerate(entries):
        rows.append(_row(entry))
        if len(rows) == _ROWS_AT_ONCE:
            parts.append(pd.DataFrame(rows))
            rows = []
        if isinstance(result := entry.result, Searched):
            gaps += [(number, *span, 0.0) for span in result.silences]
            gaps += [(number, *gap) for gap in entry.origin.gaps]
            count = len(result.events)
            columns = result.columns
            found.add(number, result.events, {name: values[:count] for name, values in columns.items()})
            below.add(number, result.candidates, {name: values[count:] for name, values in columns.items()})
            floor = max(floor, result.floor)
            floors |= {
                label: max(value, floors.get(label, 0.0)) for label, value in result.raised_floors.items()
            }
    table = pd.concat([*parts, pd.DataFrame(rows)] if rows else parts, ignore_index=True)
    placed = apply_sites(table, sites, table["clock"].tolist())
    zones = (
        placed["timezone"].where(table["clock"] == "", table["clock"]).where(table["utc_offset"].isna(), "")
    )
    floors = {label: max(value, floor) for label, value in floors.items()}
    candidates = below.table(common_names)
    least = np.array([floors.get(label, floor) for label in candidates["label"].cat.categories])
    if (incomplete := candidates["score"] < least[candidates["label"].cat.codes]).any():
        candidates = candidates[~incomplete]  # Other recordings did not store such scores.
    return Collected(
        placed[[*RECORDING_COLUMNS, *([EXCERPTS] if (placed[EXCERPTS] != "").any() else [])]],
        found.table(common_names),
        candidates,
        gap_table(gaps),
        floors,
        floor,
        table["current"].to_numpy(),
        placed["deployment"].to_numpy() >= 0,
        zones.to_numpy(),
    )


def _row(entry: Entry) -> dict[str, Any]:
    origin, result, start = entry.origin, entry.result, entry.origin.start
    offset = start.utcoffset() if start else None
    row = RECORDING_COLUMNS | {
        "file": path_text(entry.file),
        "site": origin.site,
        "time": start.replace(tzinfo=None) if start else pd.NaT,
        "utc_offset": np.nan if offset is None else offset.total_seconds() / 3600,
        "time_source": origin.time_source,
        "path": path_text(entry.absolute if ".." not in entry.absolute else full_path(Path(entry.absolute))),
        EXCERPTS: "",
        "clock": origin.clock,
        "current": entry.current,
    }
    if isinstance(result, str):
        return row | {"fault": path_text(result)}
    info = result.info
    searched = _uncovered(info.seconds, [*result.silences, *(gap[:2] for gap in origin.gaps)])
    faults = {"cut short": info.truncated, "silent": info.silent, "channel 1 is dead": info.passed_over}
    return row | {
        "seconds": round(info.seconds, 6),
        "seconds_searched": round(searched, 6),
        "seconds_silent": round(info.seconds - searched, 6),
        "seconds_skipped": round(sum((gap[2] for gap in origin.gaps), 0.0), 6),
        "channel": str(info.channel),
        "fault": "; ".join(fault for fault, has in faults.items() if has),
        "checksum": result.audio,
        "stamp": result.stamp,
        EXCERPTS: result.excerpts,
    }


def _uncovered(seconds: float, spans: Iterable[Any]) -> float:
    """The seconds outside these spans, which may overlap."""
    left, reached = 0.0, 0.0
    for start, end in sorted(map(tuple, spans)):
        left, reached = left + max(start - reached, 0), max(reached, end)
    return left + max(seconds - reached, 0)


class _Events:
    """A table of events that grows by a recording at a time."""

    def __init__(self) -> None:
        self._recording, self._label, self._codes = array("i"), array("i"), dict[str, int]()
        self._numbers = {name: array("d") for name in ("start", "end", "score")}

    def add(self, recording: int, events: list[Any], columns: dict[str, list[Any]]) -> None:
        starts, ends, labels, scores = zip(*events, strict=True) if events else ((), (), (), ())
        given = {"start": starts, "end": ends, "score": scores, **columns}
        for name in given:
            if name not in self._numbers:
                self._numbers[name] = array("d", [np.nan]) * len(self._recording)
        for name, values in self._numbers.items():
            values.extend(
                np.nan if value is None else value for value in given.get(name, [None] * len(events))
            )
        self._recording.extend([recording] * len(events))
        self._label.extend(self._codes.setdefault(label, len(self._codes)) for label in labels)

    def table(self, common_names: dict[str, str] | None) -> pd.DataFrame:
        codes = np.asarray(self._label)
        columns: dict[str, Any] = {
            "recording": np.asarray(self._recording),
            "label": categorical(codes, self._codes),
        }
        if common_names:
            columns["common_name"] = categorical(codes, (common_names[label] for label in self._codes))
        columns |= {name: np.asarray(values) for name, values in self._numbers.items()}
        if UNFAMILIAR in columns:
            columns[UNFAMILIAR] = columns.pop(UNFAMILIAR) == 1
        return pd.DataFrame(columns, copy=False)

"""One annotation file, as a table of events: a Raven selection table, Audacity labels, or a spreadsheet."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bioacoustic.data.inputs import columns
from bioacoustic.data.inputs.names import clean
from bioacoustic.data.inputs.sheets import (
    MAX_ROWS,
    WORKBOOK_SUFFIXES,
    NoHeaderError,
    find_column,
    numbers,
    read_sheet,
    read_text,
    texts,
)
from bioacoustic.errors import InputError

Format = Literal["raven", "audacity", "table"]

_RECORDING = ("Begin Path", "Begin File", *columns.FILE)
_OFFSET = ("File Offset (s)",)
_LOW = ("Low Freq (Hz)", "low hz", "low freq", "low f", "freq min", "min freq", "f min", "min f")
_HIGH = ("High Freq (Hz)", "high hz", "high freq", "high f", "freq max", "max freq", "f max", "max f")
_KNOWN = (*columns.KNOWN, *_RECORDING, *_OFFSET, *_LOW, *_HIGH, "Selection", "View", "Channel")

# Raven's measurements end in a unit or "Relative", or are of a selection's edges or peak frequency contour.
_MEASUREMENT = re.compile(r".*(\(.*\)| rel\.| relative)$|(begin|beg|end|pfc) ", re.IGNORECASE)
_AUDACITY_START = re.compile(r"\s*-?\d[\d.,eE+-]* *\t")
_RAVEN_HEADER = re.compile(r"(begin[\W_]*time|file[\W_]*offset)[\W_]*s\b", re.IGNORECASE)


def annotation_format(path: Path) -> Format:
    """Which program wrote the file, going by its content. Audacity writes an empty file for no labels."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return "table"
    top = read_text(path)[:20_000]
    if not top.strip() or _AUDACITY_START.match(top):
        return "audacity"
    return "raven" if _RAVEN_HEADER.search(top) else "table"


def lists_events(path: Path) -> bool:
    """Whether a spreadsheet found in a folder holds annotations, and not notes or a run's predictions."""
    try:
        table = read_sheet(path, _KNOWN)
    except NoHeaderError:
        return False
    timed = find_column(table, (*columns.START, *_OFFSET)) and (
        columns.end_column(table) or find_column(table, (*columns.DURATION, *columns.LABEL))
    )
    return bool(timed) and not find_column(table, ["predicted"])


def read_annotations(path: Path, named: Mapping[str, str | None] | None = None) -> pd.DataFrame:
    """The file's events, indexed by line number.

    The result has `recording` (as the file names it, or empty), `start` and `end` (seconds within that
    recording; NaN for its edges), `low_hz` and `high_hz` (NaN if not given), `channel` and `label`, and
    `group` and `fold` if the file has them. `named` says which columns hold these last three.
    `attrs["label"]` names the label column when it had to be guessed.
    """
    format = annotation_format(path)
    events = (
        _read_audacity(path) if format == "audacity" else _read_table(path, named or {}, format == "raven")
    )
    for problem, wrong in [
        ("starts before 0 s", events["start"] < 0),
        ("ends before it starts", events["end"] < events["start"]),
    ]:
        if wrong.any():
            raise InputError(f"{path}, line {wrong.idxmax()}: the event {problem}. Correct or remove it.")
    events["label"] = events["label"].map(clean).astype(object)
    # Audacity writes -1 for an unset bound, and one frequency twice for a click on the spectrogram.
    events.loc[~((events["low_hz"] >= 0) & (events["high_hz"] > events["low_hz"])), ["low_hz", "high_hz"]] = (
        np.nan
    )
    return events


def _read_audacity(path: Path) -> pd.DataFrame:
    rows: dict[int, list[str]] = {}
    for line, text in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        first, second, third = [cell.strip() for cell in [*text.split("\t", 2), "", ""][:3]]
        if first == "\\" and rows:
            rows[next(reversed(rows))][3:] = second, third
        elif first and second and line <= MAX_ROWS:
            rows[line] = [first, second, third, "", ""]
        elif text.strip():
            raise InputError(
                f"{path}, line {line}: Audacity labels are a start, an end and a label with tabs between "
                f"them, on up to {MAX_ROWS:,} lines. Export the labels again."
            )
    cells = pd.DataFrame(
        list(rows.values()),
        index=list(rows),
        columns=["start", "end", "label", "low_hz", "high_hz"],
        dtype=object,
    )
    measured = {name: numbers(cells, name, path) for name in ("start", "end", "low_hz", "high_hz")}
    return cells.assign(**measured, recording="", channel=np.nan)


def _read_table(path: Path, named: Mapping[str, str | None], raven: bool) -> pd.DataFrame:
    table = read_sheet(path, [*_KNOWN, *filter(None, named.values())], raven)
    selection = find_column(table, ["Selection"])
    if selection:
        _settle_decimal_commas(table)
    recording = find_column(table, _RECORDING)
    events = pd.DataFrame({"recording": table[recording] if recording else ""}, index=table.index)
    if recording and (unnamed := events["recording"] == "").any():
        raise InputError(f"{path}, line {unnamed.idxmax()}: '{recording}' is empty. Name the recording.")
    events["start"], events["end"] = _times(table, events["recording"], path)
    events["low_hz"], events["high_hz"] = _measured(table, _LOW, path), _measured(table, _HIGH, path)
    events["channel"] = _measured(table, ["Channel"] if selection else [], path)

    events["label"] = ""
    if table.empty:  # It need not have the columns that the settings name.
        return events
    if name := named.get("label"):
        events["label"] = texts(table, columns.named_column(table, "label", name, path), path)
    elif candidates := columns.label_columns(table):
        events["label"] = texts(table, candidates[0], path)
        if len(candidates) > 1:
            events.attrs["label"] = candidates[0]
    elif not find_column(table, columns.LABEL) and (own := _own_column(table, named)):
        events["label"], events.attrs["label"] = texts(table, own, path), own
    for role in ("group", "fold"):
        if column := columns.optional_column(table, role, named.get(role), path):
            events[role] = texts(table, column, path)

    # Raven repeats a selection for each view. A waveform's row may span every frequency.
    if selection:
        view = find_column(table, ["View"]) or selection
        order = table[view].str.lower().str.startswith("waveform").sort_values(kind="stable").index
        keys = events[["recording", "start", "end", "channel"]].assign(selection=table[selection])
        events = events.drop(order[keys.loc[order].duplicated()])
    return events


def _settle_decimal_commas(table: pd.DataFrame) -> None:
    """Alone, `495,300` Hz could be thousands. Beside a time such as `23,3765` it is not."""
    time = find_column(table, (*columns.START, *_OFFSET))
    if time and table[time].str.fullmatch(r"\d+,\d{4,}").any():
        for column in filter(None, [find_column(table, _LOW), find_column(table, _HIGH)]):
            if table[column].str.fullmatch(r"\d+,\d{3}").all():
                table[column] = table[column].str.replace(",", ".")


def _own_column(table: pd.DataFrame, named: Mapping[str, str | None]) -> str | None:
    """The first column that the user added and that has no other use."""
    taken = [*_KNOWN, *filter(None, named.values())]
    own = (name for name in table if not _MEASUREMENT.match(name) and not find_column(table[[name]], taken))
    return next(own, None)


def _measured(table: pd.DataFrame, names: tuple[str, ...] | list[str], path: Path) -> np.ndarray:
    column = find_column(table, names)
    return numbers(table, column, path) if column else np.full(len(table), np.nan)


def _times(table: pd.DataFrame, recordings: pd.Series, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Start and end within each event's own recording."""
    if not find_column(table, (*columns.START, *_OFFSET)):
        raise InputError(
            f"{path} has no `start` column, so it does not say where the calls are. "
            "Add `start` and `end` in seconds, or set data.task=classify if each file is one clip."
        )
    end_column = columns.end_column(table)
    begin, offset = _measured(table, columns.START, path), _measured(table, _OFFSET, path)
    end = _measured(table, [end_column] if end_column else [], path)
    length = np.where(np.isnan(end - begin), _measured(table, columns.DURATION, path), end - begin)
    # Raven counts Begin Time through all the files that are open. File Offset, rounded, is within one.
    within_file = ~np.isnan(offset) & ~(np.abs(offset - begin) < 1e-3)
    named = recordings.nunique() if (recordings != "").any() else 0
    if not named and (within_file & ~np.isnan(begin)).any():
        raise InputError(f"{path} spans several recordings without naming them. Add Begin File in Raven.")
    if named > 1 and find_column(table, ["View"]) and not find_column(table, _OFFSET):
        raise InputError(f"{path} counts time through several recordings. Add File Offset (s) in Raven.")
    start = np.where(within_file, offset, begin)
    end = np.where(within_file | np.isnan(end), start + length, end)
    if not (end_column or find_column(table, columns.DURATION)):
        return start, start
    if (half := np.isnan(start) != np.isnan(end)).any():
        raise InputError(f"{path}, line {table.index[half.argmax()]}: give both a start and an end.")
    return start, end

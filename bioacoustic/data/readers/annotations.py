"""One annotation file, as a table of events: a Raven selection table, Audacity labels, or a spreadsheet.

warbleR's and Kaleidoscope's tables are spreadsheets with their own column names and units.
"""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bioacoustic.data.clips import BACKGROUND, IGNORE
from bioacoustic.data.readers import columns, verdicts
from bioacoustic.data.readers.names import clean
from bioacoustic.data.readers.sheets import (
    MAX_ROWS,
    WORKBOOK_SUFFIXES,
    NoHeaderError,
    find_column,
    numbers,
    read_sheet,
    read_text,
    texts,
    unquoted_row,
)
from bioacoustic.errors import InputError, listing

Format = Literal["raven", "audacity", "table"]

_RECORDING = ("Begin Path", "Begin File", *columns.FILE)
_OFFSET = ("File Offset (s)", "File Offset")
_LOW = ("Low Freq (Hz)", "low hz", "low freq", "low f", "freq min", "min freq", "f min", "min f")
_HIGH = ("High Freq (Hz)", "high hz", "high freq", "high f", "freq max", "max freq", "f max", "max f")
_LOW_KHZ = ("Low Freq (kHz)", "low khz", "bottom.freq")
_HIGH_KHZ = ("High Freq (kHz)", "high khz", "top.freq")
_KNOWN = (
    *(*columns.KNOWN, *_RECORDING, *_OFFSET, *_LOW, *_HIGH, *_LOW_KHZ, *_HIGH_KHZ),
    *("Selection", "View", "Channel", "selec", "annotated"),
)
_HIGHEST_KHZ = 500
_KALEIDOSCOPE_LABELS = {"noise": BACKGROUND, "noid": IGNORE}

# Raven's measurements end in a unit or "Relative", or are of a selection's edges or peak frequency contour.
_MEASUREMENT = re.compile(r".*(\(.*\)| rel\.| relative)$|(begin|beg|end|pfc) ", re.IGNORECASE)
_AUDACITY_START = re.compile(r'\s*"?-?\d[\d.,eE+-]* *\t')
_BIRDNET_LABEL = re.compile(r".*\t[01][.,]\d+")
_RAVEN_HEADER = re.compile(r"(begin[\W_]*time|file[\W_]*offset)[\W_]*s\b", re.IGNORECASE)


def annotation_format(path: Path) -> Format:
    """Which program wrote the file, going by its content. Audacity writes an empty file for no labels."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return "table"
    top = read_text(path)[:20_000]
    if not top.strip() or _AUDACITY_START.match(top):
        return "audacity"
    return "raven" if _RAVEN_HEADER.search(top) else "table"


def why_not_events(path: Path) -> str | None:
    """Why a spreadsheet found in a folder is not read as annotations. None if it is."""
    try:
        table = read_sheet(path, _KNOWN)
    except NoHeaderError:
        return "no row is a header with `start` and `end`"
    if not _start_column(table):
        return f"it has no `start` column, only {listing(table.columns)}"
    if not (columns.end_column(table) or find_column(table, (*columns.DURATION, *columns.LABEL))):
        return f"it has no `end`, `duration` or `label` column, only {listing(table.columns)}"
    if find_column(table, ["predicted"]) and not find_column(table, columns.VERDICT):
        return "it holds a model's predictions"
    return None


def read_annotations(path: Path, named: Mapping[str, str | None] | None = None) -> pd.DataFrame:
    """The file's events, indexed by line number.

    The result has `recording` (as the file names it, or empty), `start` and `end` (seconds within that
    recording; NaN for its edges), `low_hz` and `high_hz` (NaN if not given), `channel` and `label`, and
    `group` and `fold` if the file has them. `named` says which columns hold these last three.
    `annotated` is `fully`, `partly` or empty. In a detector's table, `checked` marks the rows that a person
    checked, and the others are labelled `ignore`.

    `attrs` has `column` (that of the labels), `detected` (whether a detector wrote the table) and `notes`.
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
        first, second, third = [cell.strip() for cell in [*unquoted_row(text).split("\t", 2), "", ""][:3]]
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
    events = cells.assign(**measured, recording="", channel=np.nan, annotated="", checked=True)
    # Audacity's format has no scores. `detect` marks the file's name, and BirdNET adds a fourth cell.
    scored = events["label"].str.fullmatch(_BIRDNET_LABEL).astype(bool)
    events["label"] = events["label"].mask(scored, events["label"].str.replace(r"\t.*", "", regex=True))
    by_name = bool(verdicts.DETECT_OUTPUT.fullmatch(path.name))
    detected = (by_name or scored.any()) and not verdicts.is_marked_checked(path)
    if detected:
        events["checked"] = ~(scored | by_name) | events["label"].str.lower().isin([BACKGROUND, IGNORE])
        events["label"] = events["label"].where(events["checked"], IGNORE)
    events.attrs = {"column": "label", "detected": detected, "notes": []}
    return events


def _read_table(path: Path, named: Mapping[str, str | None], raven: bool) -> pd.DataFrame:
    table = columns.without_na(read_sheet(path, [*_KNOWN, *filter(None, named.values())], raven))
    selection = find_column(table, ["Selection"])
    if selection:
        _settle_decimal_commas(table)
    notes: list[str] = []
    label = _label_column(table, named, path, notes)
    review = verdicts.review(table, label, path)
    if review and len(table) and not review.checked.any() and not _start_column(table):
        raise verdicts.unchecked_error([path])
    recording = find_column(table, _RECORDING)
    if recording and (unnamed := table[recording] == "").any():
        raise InputError(f"{path}, line {unnamed.idxmax()}: '{recording}' is empty. Name the recording.")
    events = pd.DataFrame(
        {"recording": columns.file_names(table, recording) if recording else ""}, table.index
    )
    events["start"], events["end"] = _times(table, events["recording"], path)
    events["low_hz"], events["high_hz"] = _band(table, path)
    events["channel"] = columns.channels(table, path)
    events["annotated"] = _coverage(table, path)
    events["checked"] = review.checked if review else True
    labels = (
        review.labels
        if review
        else pd.Series(texts(table, label, path) if label else "", table.index, object)
    )
    if columns.is_kaleidoscope(table):
        labels = labels.map(lambda name: _KALEIDOSCOPE_LABELS.get(name.lower(), name))
    events["label"] = labels.mask(events["start"].isna() & (labels == "NA"), "")
    for role in ("group", "fold"):
        # A table with no rows need not have the columns that the settings name.
        if len(table) and (column := columns.optional_column(table, role, named.get(role), path)):
            events[role] = texts(table, column, path)

    # Raven repeats a selection for each view. A waveform's row may span every frequency.
    if selection:
        view = find_column(table, ["View"]) or selection
        order = table[view].str.lower().str.startswith("waveform").sort_values(kind="stable").index
        keys = events[["recording", "start", "end", "channel"]].assign(selection=table[selection])
        events = events.drop(order[keys.loc[order].duplicated()])
    events.attrs = {"column": label or "label", "detected": review is not None, "notes": notes}
    return events


def _label_column(
    table: pd.DataFrame, named: Mapping[str, str | None], path: Path, notes: list[str]
) -> str | None:
    if table.empty:
        return None
    if name := named.get("label"):
        return columns.named_column(table, "label", name, path)
    candidates = columns.label_columns(table)
    if len(candidates) > 1:
        notes.append(f"Labels are read from the column '{candidates[0]}'. Set data.label to use another.")
    column = candidates[0] if candidates else find_column(table, columns.GUESS)
    if not column and (unused := _unused_columns(table, named)):
        notes.append(
            "A table has no label column, so its events are not told apart. "
            f"If one of these columns holds classes, name it with data.label: {listing(unused)}."
        )
    return column


def _coverage(table: pd.DataFrame, path: Path) -> pd.Series | str:
    """The `annotated` column, unless it holds something else, such as a date or a person's name."""
    column = find_column(table, ["annotated"])
    if not column or not table[column].str.lower().str.match("part|full").any():
        return ""
    said = table[column].str.lower().replace("na", "")
    if (unknown := ~said.isin(["fully", "partly", ""])).any():
        line = unknown.idxmax()
        raise InputError(f"{path}, line {line}: {column} is {table[column][line]!r}. Write fully or partly.")
    return said


def _band(table: pd.DataFrame, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each event's lowest and highest frequency, in Hz."""
    if columns.is_kaleidoscope(table):  # Its Fmin and Fmax do not state their unit.
        return np.full(len(table), np.nan), np.full(len(table), np.nan)
    low, high = _measured(table, (*_LOW, *_LOW_KHZ), path), _measured(table, (*_HIGH, *_HIGH_KHZ), path)
    in_hz = find_column(table, _HIGH)
    # warbleR works in kHz, though people also put Hz under its column names.
    in_khz = not in_hz or (find_column(table, ["selec"]) and "hz" not in in_hz.lower())
    scale = 1000 if in_khz and not (high > _HIGHEST_KHZ).any() else 1
    return low * scale, high * scale


def _start_column(table: pd.DataFrame) -> str | None:
    return columns.start_column(table) or find_column(table, _OFFSET)


def _settle_decimal_commas(table: pd.DataFrame) -> None:
    """Read the comma in `495,300` Hz as a decimal comma, if times such as `23,3765` have one."""
    time = _start_column(table)
    if time and table[time].str.fullmatch(r"\d+,\d{4,}").any():
        for column in filter(None, [find_column(table, _LOW), find_column(table, _HIGH)]):
            if table[column].str.fullmatch(r"\d+,\d{3}").all():
                table[column] = table[column].str.replace(",", ".")


def _unused_columns(table: pd.DataFrame, named: Mapping[str, str | None]) -> list[str]:
    """The filled columns that the user added and that have no other use."""
    taken = [*_KNOWN, *columns.SCORE, *columns.VERDICT, "indir", "folder", *filter(None, named.values())]
    return [
        name
        for name in table
        if not _MEASUREMENT.match(name)
        and not find_column(table[[name]], taken)
        and (table[name] != "").any()
    ]


def _measured(table: pd.DataFrame, names: tuple[str, ...] | list[str], path: Path) -> np.ndarray:
    column = find_column(table, names)
    return numbers(table, column, path) if column else np.full(len(table), np.nan)


def _times(table: pd.DataFrame, recordings: pd.Series, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Start and end within each event's own recording."""
    if not _start_column(table):
        raise InputError(
            f"{path} has no `start` column, so it does not say where the calls are. "
            "Add `start` and `end` in seconds, or set data.task=classify if each file is one clip."
        )
    start_column, end_column = columns.start_column(table), columns.end_column(table)
    begin, offset = (
        _measured(table, [start_column] if start_column else [], path),
        _measured(table, _OFFSET, path),
    )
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
    half = np.isnan(start) != np.isnan(end)
    if columns.is_kaleidoscope(table):  # A duration without an offset is not the whole recording.
        half |= np.isnan(start) & ~np.isnan(length)
    if half.any():
        raise InputError(f"{path}, line {table.index[half.argmax()]}: give both a start and an end.")
    return start, end

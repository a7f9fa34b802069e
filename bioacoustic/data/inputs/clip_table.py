"""Clips that a table lists."""

from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.inputs import columns
from bioacoustic.data.inputs.locate import audio_folder, locate
from bioacoustic.data.inputs.names import clean, from_names
from bioacoustic.data.inputs.sheets import TABLE_SUFFIXES, find_column, numbers, read_sheet, texts
from bioacoustic.errors import InputError, listing
from bioacoustic.settings import DataSettings

_POSSIBLE_GROUPS = ["session", "site", "individual", "deployment", "location", "recorder"]


def is_clip_table(path: Path) -> bool:
    """Whether this file lists files and labels, unlike a recorder's log."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        sheet = read_sheet(path, columns.KNOWN)
    except InputError:
        return False
    return all(find_column(sheet, names) for names in (columns.FILE, columns.LABEL))


def read_table(path: Path, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """A row for each row of the table. Choices that were made in reading it are added to `notes`."""
    asked = [name for name in (settings.label, settings.group, settings.fold) if name and name != "none"]
    sheet = read_sheet(path, [*asked, *columns.KNOWN])
    if sheet.empty:
        raise InputError(f"{path} has a header but no rows.")
    file_column = _required(sheet, columns.FILE, path, "Name the column of audio files `file`.")
    files = _filled(sheet, file_column, path)
    starts, ends = _times(sheet, path)
    labels = from_names(files, "label", settings.label_pattern, settings.label_level)
    if labels is None:
        labels = list(map(clean, texts(sheet, _label_column(sheet, settings.label, path, notes), path)))
    paths = locate(files, audio_folder(path, settings), notes)
    rows = pd.DataFrame({"file": files, "path": paths, "start": starts, "end": ends, "label": labels})

    groups = from_names(files, "group", settings.group_pattern, settings.group_level)
    if groups := groups or _optional(sheet, "group", settings.group, path):
        rows["group"] = groups
    if folds := _optional(sheet, "fold", settings.fold, path):
        rows["fold"] = [fold.removesuffix(".0") for fold in folds]
    if not groups and settings.group is None and (column := find_column(sheet, _POSSIBLE_GROUPS)):
        keys = f"data.group={column}" + (" data.fold=none" if folds else "")
        notes.append(f"To test on each {column} without having trained on it, set {keys}.")
    return rows


def _required(sheet: pd.DataFrame, names: tuple[str, ...], path: Path, way_out: str) -> str:
    if column := find_column(sheet, names):
        return column
    raise InputError(f"{path} has no `{names[0]}` column, only {listing(sheet.columns, limit=20)}. {way_out}")


def _label_column(sheet: pd.DataFrame, name: str | None, path: Path, notes: list[str]) -> str:
    if name is not None:
        return columns.named_column(sheet, "label", name, path)
    column, *rivals = columns.label_columns(sheet) or [
        _required(sheet, columns.LABEL, path, "Say which holds the labels with data.label=NAME.")
    ]
    if column.lower() != "label" and rivals:
        notes.append(f"Labels come from the column '{column}', not '{rivals[0]}'. data.label chooses.")
    return column


def _optional(sheet: pd.DataFrame, role: str, name: str | None, path: Path) -> list[str] | None:
    column = columns.optional_column(sheet, role, name, path)
    if column is None:
        return None
    return list(map(clean, _filled(sheet, column, path, f" Fill it in, or set data.{role}=none.")))


def _filled(sheet: pd.DataFrame, column: str, path: Path, way_out: str = "") -> list[str]:
    if len(lines := sheet.index[sheet[column] == ""]):
        raise InputError(f"{path}: the column '{column}' is empty on line {listing(lines)}.{way_out}")
    return texts(sheet, column, path)


def _times(sheet: pd.DataFrame, path: Path) -> tuple[np.ndarray, np.ndarray]:
    start, end = find_column(sheet, columns.START), columns.end_column(sheet)
    if not start and not end and find_column(sheet, columns.DURATION):
        start = find_column(sheet, columns.OFFSET)  # As librosa names a span: offset and duration.
    starts = numbers(sheet, start, path) if start else np.full(len(sheet), np.nan)
    ends = numbers(sheet, end, path) if end else np.full(len(sheet), np.nan)
    earliest = np.nan_to_num(starts)
    if start and not end and (duration := find_column(sheet, columns.DURATION)):
        ends = earliest + numbers(sheet, duration, path)
    if len(lines := sheet.index[(earliest < 0) | (ends <= earliest)]):
        raise InputError(
            f"{path}, line {listing(lines)}: a clip must start at 0 or later, and end after it starts. "
            "Times are seconds from the start of the file."
        )
    return starts, ends

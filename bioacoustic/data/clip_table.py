"""Clips that a table lists."""

from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.locate import locate
from bioacoustic.data.names import clean, from_names
from bioacoustic.data.sheets import TABLE_SUFFIXES, find_column, numbers, read_sheet
from bioacoustic.errors import InputError, listing, suggest
from bioacoustic.settings import DataSettings

# The usual names of each column, best first. Case, spaces and punctuation do not count.
COLUMNS = {
    "file": [
        *("file", "path", "file_path", "audio_path", "relative_path", "file_name", "fname", "files"),
        *("audio_file", "sound_file", "sound_files", "wav_file", "audio", "wav", "clip", "recording"),
    ],
    "label": [
        *("label", "labels", "class", "class_name", "species", "species_name", "common_name", "category"),
        *(
            "call_type",
            "primary_label",
            "scientific_name",
            "species_code",
            "annotation",
            "manual_id",
            "target",
        ),
    ],
    "start": ["start", "start_s", "start_sec", "start_seconds", "start_time", "start_time_s", "begin_time_s"],
    "end": ["end", "end_s", "end_sec", "end_seconds", "end_time", "end_time_s", "stop"],
    "group": ["group"],
    "fold": ["fold"],
}
_KNOWN = [name for names in COLUMNS.values() for name in names]
_POSSIBLE_GROUPS = ["session", "site", "individual", "deployment", "location", "recorder"]


def is_clip_table(path: Path) -> bool:
    """Whether this file lists files and labels, unlike a recorder's log."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        sheet = read_sheet(path, _KNOWN)
    except InputError:
        return False
    return all(find_column(sheet, COLUMNS[role]) for role in ("file", "label"))


def read_table(path: Path, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """A row for each row of the table. Choices that were made in reading it are added to `notes`."""
    asked = [name for name in (settings.label, settings.group, settings.fold) if name and name != "none"]
    sheet = read_sheet(path, ["file", "label", *asked, *_KNOWN])
    if sheet.empty:
        raise InputError(f"{path} has a header but no rows.")
    file_column = _required(sheet, "file", path, "Name the column of audio files `file`.")
    files = _filled(sheet, file_column, path)
    starts, ends = _times(sheet, path)
    labels = from_names(files, "label", settings.label_pattern, settings.label_level)
    if labels is None:
        labels = list(map(clean, sheet[_label_column(sheet, settings.label, path, notes)].tolist()))
    paths = locate(files, _audio_folder(path, settings), notes)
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


def _required(sheet: pd.DataFrame, role: str, path: Path, way_out: str) -> str:
    if column := find_column(sheet, COLUMNS[role]):
        return column
    raise InputError(f"{path} has no `{role}` column, only {listing(sheet.columns, limit=20)}. {way_out}")


def _named(sheet: pd.DataFrame, role: str, name: str, path: Path) -> str:
    if column := find_column(sheet, [name]):
        return column
    raise InputError(f"data.{role}: {path} has no column '{name}'. {suggest(name, sheet.columns)}")


def _label_column(sheet: pd.DataFrame, name: str | None, path: Path, notes: list[str]) -> str:
    if name is not None:
        return _named(sheet, "label", name, path)
    column = _required(sheet, "label", path, "Say which holds the labels with data.label=NAME.")
    if column.lower() != "label" and (rival := find_column(sheet.drop(columns=column), COLUMNS["label"])):
        notes.append(f"Labels come from the column '{column}', not '{rival}'. data.label chooses.")
    return column


def _optional(sheet: pd.DataFrame, role: str, name: str | None, path: Path) -> list[str] | None:
    if name == "none":
        return None
    column = find_column(sheet, COLUMNS[role]) if name is None else _named(sheet, role, name, path)
    if column is None:
        return None
    return list(map(clean, _filled(sheet, column, path, f" Fill it in, or set data.{role}=none.")))


def _filled(sheet: pd.DataFrame, column: str, path: Path, way_out: str = "") -> list[str]:
    if len(lines := sheet.index[sheet[column] == ""]):
        raise InputError(f"{path}: the column '{column}' is empty on line {listing(lines)}.{way_out}")
    return sheet[column].tolist()


def _times(sheet: pd.DataFrame, path: Path) -> tuple[np.ndarray, np.ndarray]:
    start, end = find_column(sheet, COLUMNS["start"]), find_column(sheet, COLUMNS["end"])
    starts = numbers(sheet, start, path) if start else np.full(len(sheet), np.nan)
    ends = numbers(sheet, end, path) if end else np.full(len(sheet), np.nan)
    earliest = np.nan_to_num(starts)
    if start and not end and (duration := find_column(sheet, ["duration", "duration_s"])):
        ends = earliest + numbers(sheet, duration, path)
    if len(lines := sheet.index[(earliest < 0) | (ends <= earliest)]):
        raise InputError(
            f"{path}, line {listing(lines)}: a clip must start at 0 or later, and end after it starts. "
            "Times are seconds from the start of the file."
        )
    return starts, ends


def _audio_folder(path: Path, settings: DataSettings) -> Path:
    if settings.audio is None:
        return path.parent
    folder = Path(settings.audio).expanduser()
    if not folder.is_dir():
        raise InputError(f"data.audio: {folder} is not a folder.")
    return folder

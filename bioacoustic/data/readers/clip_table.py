"""Clips that a table lists."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import BACKGROUND, IGNORE
from bioacoustic.data.readers import columns, verdicts
from bioacoustic.data.readers.locate import RecordingIndex, audio_folder, moved_note
from bioacoustic.data.readers.names import clean, from_names
from bioacoustic.data.readers.sheets import TABLE_SUFFIXES, find_column, numbers, read_sheet, texts
from bioacoustic.errors import InputError, listing

_POSSIBLE_GROUPS = ["session", "site", "individual", "deployment", "location", "recorder"]


def is_clip_table(path: Path) -> bool:
    """Whether this file lists files and labels, unlike a recorder's log."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        sheet = read_sheet(path, columns.KNOWN)
    except InputError:
        return False
    return all(find_column(sheet, names) for names in (columns.FILE, (*columns.LABEL, *columns.GUESS)))


def read_table(path: Path, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """A row for each row of the table. Choices that were made in reading it are added to `notes`.

    `attrs["column"]` names the column of labels, if they come from one.
    """
    asked = [name for name in (settings.label, settings.group, settings.fold) if name and name != "none"]
    sheet = columns.without_na(read_sheet(path, [*asked, *columns.KNOWN]))
    if sheet.empty:
        raise InputError(f"{path} has a header but no rows.")
    by_name = settings.label_pattern is not None or settings.label_level is not None
    label = None if by_name else _label_column(sheet, settings.label, path, notes)
    if label and (review := verdicts.review(sheet, label, path)):
        sheet = _checked_rows(sheet, label, review, settings.multilabel, path, notes)
    elif by_name and columns.start_column(sheet) and (review := verdicts.review(sheet, None, path)):
        if not review.checked.any():
            raise verdicts.unchecked_error([path])
        sheet = sheet[~review.labels.isin([BACKGROUND, IGNORE])]
        notes.append(f"Only the {len(sheet):,} confirmed row(s) of {path.name} are used.")
    sheet = _on_channel(sheet, settings, path, notes)
    file_column = _required(sheet, columns.FILE, path, "Name the column of audio files `file`.")
    _filled(sheet, file_column, path)
    files = columns.file_names(sheet, file_column).tolist()
    starts, ends = _times(sheet, path)
    if label:
        labels: list[str] | None = list(map(clean, texts(sheet, label, path)))
    else:
        labels = from_names(files, "label", settings.label_pattern, settings.label_level)
    paths = _paths(files, path, settings, notes)
    rows = pd.DataFrame({"file": files, "path": paths, "start": starts, "end": ends, "label": labels})
    rows.attrs["column"] = label

    groups = from_names(files, "group", settings.group_pattern, settings.group_level)
    if groups := groups or _optional(sheet, "group", settings.group, path):
        rows["group"] = groups
    if folds := _optional(sheet, "fold", settings.fold, path):
        rows["fold"] = [fold.removesuffix(".0") for fold in folds]
    if not groups and settings.group is None and (column := find_column(sheet, _POSSIBLE_GROUPS)):
        keys = f"data.group={column}" + (" data.fold=none" if folds else "")
        notes.append(f"To test on each {column} without having trained on it, set {keys}.")
    return rows


def _checked_rows(
    sheet: pd.DataFrame, label: str, review: verdicts.Review, multilabel: bool, path: Path, notes: list[str]
) -> pd.DataFrame:
    """The rows of a detector's table that a person confirmed or rejected."""
    if not review.checked.any():
        raise verdicts.unchecked_error([path])
    rejected, unknown = review.labels == BACKGROUND, review.labels.str.lower() == IGNORE
    if unknown.any():
        notes.append(f"{unknown.sum():,} row(s) of {path.name} are unchecked or unsure, and are left out.")
    # A clip may be rejected for one class and confirmed for another. Then only the confirmed row is kept.
    keys = [find_column(sheet, columns.FILE), find_column(sheet, ["folder"]), columns.start_column(sheet)]
    confirmed = (~rejected & ~unknown).groupby([sheet[key] for key in keys if key] or sheet.index)
    kept = ~unknown & ~(rejected & confirmed.transform("any"))
    sheet = sheet.copy()
    sheet[label] = review.labels.mask(rejected, "" if multilabel else BACKGROUND)
    return sheet[kept]


def _on_channel(sheet: pd.DataFrame, settings: DataSettings, path: Path, notes: list[str]) -> pd.DataFrame:
    if settings.channel == "mean":
        return sheet
    channel = 1 if settings.channel == "first" else settings.channel
    marked = columns.channels(sheet, path)
    elsewhere = ~np.isnan(marked) & (marked != channel)
    if elsewhere.any():
        problem = f"{elsewhere.sum():,} clip(s) of {path} are on another channel than {channel}"
        if elsewhere.all():
            raise InputError(f"All {problem}. Set data.channel to theirs, or to mean.")
        notes.append(f"{problem}, and are left out. See data.channel.")
    return sheet[~elsewhere]


def _paths(files: list[str], table: Path, settings: DataSettings, notes: list[str]) -> list[str]:
    """Where each file is. One that is not found keeps its written path, and is later reported as missing."""
    folder, beside = audio_folder(table, settings).resolve(), table.parent.resolve()
    matches = RecordingIndex(folder, beside).named(files, beside / table.name)
    if doubted := [name for name, match in matches.items() if match.doubt]:
        notes.append(
            f"{len(doubted):,} file(s) are not where listed, such as {doubted[0]}. {matches[doubted[0]].doubt}"
        )
    notes += moved_note(matches, folder)
    return [matches[name].path or os.path.normpath(folder / name.replace("\\", "/")) for name in files]


def _required(sheet: pd.DataFrame, names: tuple[str, ...], path: Path, way_out: str) -> str:
    if column := find_column(sheet, names):
        return column
    raise InputError(f"{path} has no `{names[0]}` column, only {listing(sheet.columns, limit=20)}. {way_out}")


def _label_column(sheet: pd.DataFrame, name: str | None, path: Path, notes: list[str]) -> str:
    if name is not None:
        return columns.named_column(sheet, "label", name, path)
    way_out = "Say which holds the labels with data.label=NAME."
    column, *rivals = columns.label_columns(sheet) or [
        find_column(sheet, columns.GUESS) or _required(sheet, columns.LABEL, path, way_out)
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
    start, end = columns.start_column(sheet), columns.end_column(sheet)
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

"""The names that tables of clips and of events give their columns, best first.

Case, spaces and punctuation do not count.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.config.validation import SettingError
from bioacoustic.data.readers.sheets import find_column, numbers
from bioacoustic.errors import suggest

FILE = (
    *("file", "in_file", "path", "file_path", "audio_path", "relative_path", "file_name", "fname", "files"),
    *("audio_file", "audio_filename", "sound_file", "sound_files", "wav_file"),
    *("audio", "wav", "clip", "recording"),
)
LABEL = (
    *("label", "labels", "class", "class_name", "species", "species_name", "common_name", "category"),
    *("call_type", "sound_type", "primary_label", "scientific_name", "species_code", "annotation"),
    *("manual_id", "tags", "target", "annotations", "species_id", "taxon", "song_type"),
    "prediction_comments",  # acodet
)
START = (
    *("begin_time_s", "start", "start_s", "start_sec", "start_seconds", "start_time", "start_time_s"),
    *("begin_time", "begin", "onset", "onset_s", "t_min", "min_t"),
)
DURATION = ("delta_time_s", "duration", "duration_s")
_END = ("end_time_s", "end", "end_s", "end_sec", "end_seconds", "end_time", "stop", "t_max", "max_t")
OFFSET = ("offset", "offset_s")

GUESS = ("predicted", "auto_id", "top1match")
"""A program's answer: `predict`'s, or Kaleidoscope's."""
SCORE = (
    "score",
    "confidence",
    "probability",
    "prob",
    "conf",
    "confidence_score",
    "detection_score",
    "det_prob",
)
LOOKED_AT = ("checked", "reviewed")
VERDICT = ("verdict", "correct", "valid", "validation", "validated", "verified", "confirmed", *LOOKED_AT)

KNOWN = ("group", "fold", *FILE, *LABEL, *START, *_END, *OFFSET, *DURATION, *GUESS)


def is_kaleidoscope(table: pd.DataFrame) -> bool:
    return find_column(table, ["in_file"]) is not None


def file_names(table: pd.DataFrame, column: str) -> pd.Series:
    """The cells of the column of files. Kaleidoscope writes their folders in two more columns."""
    names = table[column]
    if is_kaleidoscope(table):
        for folder in filter(None, (find_column(table, [name]) for name in ("folder", "indir"))):
            names = names.where(table[folder].isin(["", "NA"]), table[folder].str.rstrip("/\\") + "/" + names)
    return names


def channels(table: pd.DataFrame, path: Path) -> np.ndarray:
    """Each row's channel, counted from 1, in tables of Raven, warbleR and Kaleidoscope. Otherwise NaN."""
    column = find_column(table, ["channel"])
    if not column or not find_column(table, ["selection", "selec", "in_file"]):
        return np.full(len(table), np.nan)
    return numbers(table, column, path) + is_kaleidoscope(table)  # Kaleidoscope counts from 0.


def without_na(table: pd.DataFrame) -> pd.DataFrame:
    """R writes `NA` in empty cells. It may also be a label, so it is emptied only where the start is `NA` too."""
    start = start_column(table)
    if not start or not (untimed := table[start] == "NA").any():
        return table
    table = table.copy()
    table.loc[untimed] = table.loc[untimed].replace("NA", "")
    # R fills a row that a bad index made with NA throughout.
    return table[(table != "").any(axis=1)]


def start_column(table: pd.DataFrame) -> str | None:
    """`offset` is a start beside a duration, as librosa and Kaleidoscope write it."""
    spans = find_column(table, DURATION) and not find_column(table, _END)
    return find_column(table, START + OFFSET if spans else START)


def end_column(table: pd.DataFrame) -> str | None:
    """`offset` is an end only beside a start, as in onset and offset."""
    return find_column(table, _END + OFFSET if find_column(table, START) else _END)


def label_columns(table: pd.DataFrame) -> list[str]:
    """The columns that could hold the labels and are not empty, best first."""
    found = dict.fromkeys(find_column(table, [name]) for name in LABEL)
    return [column for column in found if column and (table[column] != "").any()]


def named_column(table: pd.DataFrame, role: str, name: str, path: Path) -> str:
    """The column that the setting `data.ROLE` names."""
    if column := find_column(table, [name]):
        return column
    raise SettingError(f"data.{role}", f"{path} has no column '{name}'. {suggest(name, table.columns)}")


def optional_column(table: pd.DataFrame, role: str, name: str | None, path: Path) -> str | None:
    """The column of groups or folds: that named, or else one called `role`. `none` asks for neither."""
    if name == "none":
        return None
    return find_column(table, [role]) if name is None else named_column(table, role, name, path)

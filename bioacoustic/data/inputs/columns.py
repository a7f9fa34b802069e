"""The names that tables of clips and of events give their columns, best first.

Case, spaces and punctuation do not count.
"""

from pathlib import Path

import pandas as pd

from bioacoustic.data.inputs.sheets import find_column
from bioacoustic.errors import suggest
from bioacoustic.validation import SettingError

FILE = (
    *("file", "path", "file_path", "audio_path", "relative_path", "file_name", "fname", "files"),
    *("audio_file", "audio_filename", "sound_file", "sound_files", "wav_file"),
    *("audio", "wav", "clip", "recording"),
)
LABEL = (
    *("label", "labels", "class", "class_name", "species", "species_name", "common_name", "category"),
    *("call_type", "sound_type", "primary_label", "scientific_name", "species_code", "annotation"),
    *("manual_id", "tags", "target"),
)
START = (
    *("begin_time_s", "start", "start_s", "start_sec", "start_seconds", "start_time", "start_time_s"),
    *("begin_time", "begin", "onset", "onset_s", "t_min", "min_t"),
)
DURATION = ("delta_time_s", "duration", "duration_s")
_END = ("end_time_s", "end", "end_s", "end_sec", "end_seconds", "end_time", "stop", "t_max", "max_t")
OFFSET = ("offset", "offset_s")

KNOWN = ("group", "fold", *FILE, *LABEL, *START, *_END, *OFFSET, *DURATION)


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

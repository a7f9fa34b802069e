"""Clips whose labels are the names of their folders or files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.audio.files import find_audio
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import EVENTS_HINT
from bioacoustic.data.readers.annotations import why_not_events
from bioacoustic.data.readers.clip_table import is_clip_table
from bioacoustic.data.readers.names import LONG_NUMBER, by_level, clean, from_names, without_number
from bioacoustic.data.readers.recordings import unreviewed_tables
from bioacoustic.data.readers.verdicts import HOW_TO_CHECK
from bioacoustic.errors import InputError, listing
from bioacoustic.storage import allow_in_tables

_SPLIT_NAME = re.compile(
    r"(train(ing)?|test(ing)?|val(id(ation)?)?|eval(uation)?|dev)[ _-]?(data|set)?", re.I
)


def read_folder(folder: Path, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """A row for each recording under `folder`. How the labels were read is added to `notes`."""
    for key in ("label", "group", "fold", "audio"):
        if getattr(settings, key) not in (None, "none"):
            raise InputError(
                f"data.{key} is for tables, but {folder} is a folder. Give a table as data.path, or read "
                "names with data.label_level, data.group_level, data.label_pattern or data.group_pattern."
            )
    root = folder.resolve()
    depth = len(root.parts)
    paths = {"/".join(path.parts[depth:]): str(path) for path in find_audio([root])}
    allow_in_tables(paths.values())
    files = list(paths)
    if not files:
        _refuse_if_it_holds_a_table(folder)
        raise InputError(f"{folder} holds no audio files (WAV, FLAC, MP3, OGG, AIFF or M4A).")
    labels = from_names(files, "label", settings.label_pattern, settings.label_level)
    if labels is None:
        files, labels = _default_labels(folder, files, 2 if settings.group_level == 1 else 1, notes)
    rows = pd.DataFrame(
        {
            "file": files,
            "path": [paths[file] for file in files],
            "start": np.nan,
            "end": np.nan,
            "label": labels,
        }
    )
    if groups := from_names(files, "group", settings.group_pattern, settings.group_level):
        rows["group"] = groups
    return rows


def _default_labels(
    folder: Path, files: list[str], level: int, notes: list[str]
) -> tuple[list[str], list[str]]:
    """The files that have a label, and those labels: their folders' at `level`, or else their own names'."""
    nested = [file for file in files if file.count("/") >= level]
    if not nested:
        _refuse_if_it_holds_a_table(folder)
        return files, _numbered_names(folder, files, notes)
    labels = by_level(nested, level, "data.label_level")
    names = sorted(set(labels))
    if len(names) == 1:
        _refuse_if_it_holds_a_table(folder)
    if all(map(_SPLIT_NAME.fullmatch, names)):
        raise InputError(
            f"The folders in {folder} ({listing(names)}) look like parts of a split, not classes. If the "
            f"classes are the folders inside them, set data.label_level={level + 1}; if they are in the "
            "file names, set data.label_pattern."
        )
    if loose := [file for file in files if file.count("/") < level]:
        notes.append(f"{len(loose):,} file(s) outside the class folders are left out: {listing(loose)}.")
    if all(file.count("/") > level for file in nested):
        notes.append(
            f"The classes are the folders at level {level} ({listing(names, limit=4)}). If they are the "
            f"folders inside those, set data.label_level={level + 1}."
        )
    return nested, labels


def _numbered_names(folder: Path, files: list[str], notes: list[str]) -> list[str]:
    stems = [clean(file.rsplit("/", 1)[-1].rsplit(".", 1)[0]) for file in files]
    labels = list(map(without_number, stems))
    names = sorted(set(labels))
    if not (all(names) and 2 <= len(names) <= len(files) / 2) or any(map(LONG_NUMBER.search, stems)):
        raise InputError(
            f"{folder} has no class folders, and its file names ({listing(files, limit=3)}) are not a class "
            "and a number. Sort the clips into a folder per class, list them in a table with `file` and "
            "`label` columns, or say where the label is in the name, as in data.label_pattern='^([^_]+)_'."
        )
    notes.append(
        f"There are no class folders, so each label is the file's name less its number: {files[0]} is "
        f"'{labels[0]}' ({len(names)} classes). data.label_pattern reads names another way."
    )
    return labels


def _refuse_if_it_holds_a_table(folder: Path) -> None:
    if tables := unreviewed_tables(folder):
        raise InputError(
            f"{folder} has no folder per class, but it holds tables that detect wrote: "
            f"{listing((table.name for table in tables), limit=3)}. {HOW_TO_CHECK}"
        )
    if tables := [path for path in sorted(folder.iterdir()) if is_clip_table(path)]:
        others = f" (or {listing(table.name for table in tables[1:])})" if tables[1:] else ""
        events = "" if why_not_events(tables[0]) else f" {EVENTS_HINT}"
        raise InputError(
            f"{folder} has no folder per class, but it holds a table. "
            f"Give that as the data: {tables[0]}{others}.{events}"
        )

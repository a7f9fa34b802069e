"""Labelled clips from a folder or a table. No audio is opened here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.audio.files import is_audio
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import IGNORE, ClipSet, joined_labels
from bioacoustic.data.readers.clip_folder import read_folder
from bioacoustic.data.readers.clip_table import read_table
from bioacoustic.data.readers.measurements import refuse_measurements
from bioacoustic.data.readers.names import clean, refuse_rival_keys
from bioacoustic.errors import InputError, listing

MAX_CLASSES = 20_000
MAX_TARGETS = 2**31

_CLIP = ["path", "start", "end"]


def read_clips(settings: DataSettings, classes: Sequence[str] = ()) -> ClipSet:
    """The clips that `settings.path` holds or lists. Listed files that are missing stay in the table.

    `classes` are labels that are known to be classes, such as a model's, even if they look like measurements.
    """
    path = Path(settings.path or "").expanduser()
    if not settings.path or not path.exists():
        raise InputError(f"data.path: '{settings.path}' does not exist (looked in {Path.cwd()}).")
    refuse_rival_keys(settings)
    notes: list[str] = []
    if path.is_dir():
        rows = read_folder(path, settings, notes)
    elif is_audio(path):
        raise InputError(f"data.path: {path} is one recording. Give a folder per class, or a table of clips.")
    else:
        rows = read_table(path, settings, notes)
    column = rows.attrs.pop("column", None)
    if settings.multilabel:
        rows = rows.assign(label=rows["label"].str.split(";")).explode("label", ignore_index=True)
        rows["label"] = rows["label"].map(clean)
    rows = _without_repeats(_renamed(rows, settings, notes), path, notes)
    if column:
        refuse_measurements(rows["label"], [*classes, *settings.labels.values()], str(path), column)
    return _clip_set(rows, settings.multilabel, path, notes)


def _renamed(rows: pd.DataFrame, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    renames = {clean(old): clean(new) for old, new in settings.labels.items()}
    present = set(rows["label"]) - {""}
    if unused := sorted(set(renames) - present):
        notes.append(f"data.labels names {listing(unused)}, which no clip has.")
    if settings.other_labels is not None:
        renames = dict.fromkeys(present, clean(settings.other_labels)) | renames
    ignored = rows["label"].isin([old for old, new in renames.items() if new == IGNORE])
    if ignored.any():
        notes.append(
            f"Ignored as asked: {ignored.sum():,} labelled {listing(rows['label'][ignored].unique())}."
        )
    return rows.assign(label=[renames.get(label, label) for label in rows["label"].tolist()])[~ignored]


def _without_repeats(rows: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    clip = rows.groupby(_CLIP, dropna=False, sort=False).ngroup()
    for column in rows.columns.intersection(["group", "fold"]):
        torn = rows[column].groupby(clip).transform("nunique") > 1
        if torn.any():
            raise InputError(
                f"{path} puts one clip in several {column}s: {listing(rows['file'][torn].unique())}."
            )
    repeated = rows.duplicated([*_CLIP, "label"])
    if repeated.any():
        notes.append(f"Repeated rows count once: {listing(rows['file'][repeated].unique())}.")
    return rows.assign(clip=clip)[~repeated]


def _clip_set(rows: pd.DataFrame, multilabel: bool, path: Path, notes: list[str]) -> ClipSet:
    labelled = rows[rows["label"] != ""]
    classes = sorted(set(labelled["label"]))
    if not classes:
        raise InputError(f"{path} has no labelled clips.")
    if len(classes) > MAX_CLASSES or len(classes) * len(rows) > MAX_TARGETS:
        raise InputError(
            f"{path} has {len(classes):,} classes ({listing(classes, limit=3)}) for {len(rows):,} clips. "
            f"The limits are {MAX_CLASSES:,} classes and {MAX_TARGETS:,} clips × classes. Check data.label."
        )
    if len(blank := rows["file"][~rows["clip"].isin(labelled["clip"])]):
        fate = "count as holding none of the classes" if multilabel else "are left out"
        notes.append(f"{len(blank):,} clip(s) with no label {fate}: {listing(blank)}.")
    if multilabel:
        table = rows.drop_duplicates("clip")
        positions = pd.Index(table["clip"]).get_indexer(labelled["clip"])
    else:
        table, positions = labelled, np.arange(len(labelled))
        if len(twice := table["file"][table["clip"].duplicated()].unique()):
            notes.append(
                f"{len(twice):,} clip(s) are listed under several labels: {listing(twice)}. "
                "If a clip can hold several classes, set data.multilabel=true."
            )
    targets = np.zeros((len(table), len(classes)), bool)
    targets[positions, pd.Index(classes).get_indexer(labelled["label"])] = True
    if multilabel:
        table = table.assign(label=joined_labels(classes, targets))
    return ClipSet(
        table.drop(columns="clip").reset_index(drop=True), classes, targets, multilabel, notes=notes
    )

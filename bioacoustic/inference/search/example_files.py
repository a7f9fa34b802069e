"""The examples that the user gives: a clip, a folder or table of clips, or annotations."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import Channel
from bioacoustic.audio.files import find_audio, is_audio, walk
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.readers.annotations import annotation_format, why_not_events
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.readers.names import clean
from bioacoustic.data.readers.recordings import is_annotated, read_recordings
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.inference.search.boxes import Box
from bioacoustic.inference.search.example import MAX_EXAMPLES, Example, load_example

MAX_CLASSES = 50

_COLUMNS = ["path", "start", "end", "low_hz", "high_hz", "label"]


def read_examples(
    path: Path, channel: Channel, band: tuple[float, float] | None, notes: list[str]
) -> Iterator[tuple[str, list[Example]]]:
    """A class at a time, since its examples hold minutes of sound."""
    try:
        rows = _rows(path, channel, notes).reindex(columns=_COLUMNS)
    except InputError as error:
        if not re.search(r"\bdata\.[a-z_]+(=| |$)", str(error)):
            raise
        raise InputError(
            f"{error}\n`search` takes no settings. Correct this, or list a few good calls in a table with the "
            "columns file, start, end, label, freq_min and freq_max."
        ) from error
    if band:
        rows[["low_hz", "high_hz"]] = [float(edge) for edge in band]
    if (noise := rows["label"].map(is_background_name).astype(bool)).any() and not is_audio(path):
        notes.append(f"Not searched for: {listing(rows['label'][noise].unique())}.")
        rows = rows[~noise]
    if (points := rows["start"] == rows["end"]).any():
        if points.all():
            raise InputError(
                f"{path} marks only points in time. Mark at least one call from its start to its end."
            )
        notes.append(
            f"Left out: {counted(int(points.sum()), 'point')} of {listing(rows['label'][points].unique())}. "
            "An example needs a start and an end."
        )
        rows = rows[~points]
    if not 0 < (classes := rows["label"].nunique()) <= MAX_CLASSES:
        raise InputError(
            f"{path} has examples of {classes:,} classes, and `search` takes 1 to {MAX_CLASSES}."
        )
    if rows["high_hz"].isna().any():
        notes.append("A call's band was taken from the loudest sound. If it is wrong, give --band LOW HIGH.")
    for label, own in rows.groupby("label"):
        if len(own) > MAX_EXAMPLES:
            notes.append(
                f"{MAX_EXAMPLES} of the {len(own):,} examples of {label} are used. `bioacoustic fit` uses them all."
            )
            own = own.iloc[np.linspace(0, len(own) - 1, MAX_EXAMPLES).astype(int)]
        yield (
            str(label),
            [load_example(Path(file), Box(*box), channel) for file, *box, _ in own.itertuples(index=False)],
        )


def _rows(path: Path, channel: Channel, notes: list[str]) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a clip, a folder of clips, or annotations.")
    if is_audio(path) and not path.is_dir():
        return pd.DataFrame({"path": [path], "label": clean(path.stem)})
    settings = DataSettings(path=str(path), channel="mean" if isinstance(channel, int) else channel)
    if is_annotated(settings) or _has_events(path):
        annotations = read_recordings(settings)
        notes += [note for note in annotations.notes if "have no annotations" not in note]
        return annotations.calls
    if path.is_dir() and (files := find_audio([path])) and all(file.parent == path for file in files):
        label = clean(path.resolve().name)
        notes.append(
            f"The {counted(len(files), 'clip')} in {path} are taken as one class, {label}. For several, "
            "give each a folder."
        )
        return pd.DataFrame({"path": files, "label": label})
    clips = read_clips(settings)
    notes += clips.notes
    return clips.table


def _has_events(path: Path) -> bool:
    tables = [file for file in walk(path) if file.suffix.lower() == ".csv"] if path.is_dir() else [path]
    return any(annotation_format(table) != "table" or not why_not_events(table) for table in tables)

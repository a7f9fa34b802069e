"""The user's examples: a clip, a folder or table of clips, or annotations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import Channel, probe, read
from bioacoustic.audio.files import find_audio, is_audio, walk
from bioacoustic.audio.silence import is_silent, trim_silence
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.readers.annotations import annotation_format, why_not_events
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.readers.names import clean
from bioacoustic.data.readers.recordings import is_annotated, read_recordings
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.inference.search.boxes import Box, find_band, find_call, in_noise

MAX_CLASSES, MAX_EXAMPLES = 50, 32
MAX_SECONDS = 120

_COLUMNS = ["path", "start", "end", "low_hz", "high_hz", "label"]


@dataclass(frozen=True)
class Example:
    """A call with a few seconds of sound around it."""

    samples: np.ndarray
    rate: int
    box: Box
    """In seconds from the first sample."""


def read_examples(path: Path, channel: Channel, notes: list[str]) -> dict[str, list[Example]]:
    rows = _rows(path, channel, notes).reindex(columns=_COLUMNS)
    if (noise := rows["label"].map(is_background_name).astype(bool)).any() and not is_audio(path):
        notes.append(f"Not searched for: {listing(rows['label'][noise].unique())}.")
        rows = rows[~noise]
    if not 0 < (classes := rows["label"].nunique()) <= MAX_CLASSES:
        raise InputError(
            f"{path} has examples of {classes:,} classes, and `search` takes 1 to {MAX_CLASSES}."
        )
    examples = {}
    for label, own in rows.groupby("label"):
        if len(own) > MAX_EXAMPLES:
            notes.append(
                f"{MAX_EXAMPLES} of the {len(own):,} examples of {label} are used. `bioacoustic fit` uses them all."
            )
            own = own.iloc[np.linspace(0, len(own) - 1, MAX_EXAMPLES).astype(int)]
        examples[str(label)] = [
            load_example(Path(file), Box(*box), channel) for file, *box, _ in own.itertuples(index=False)
        ]
    return examples


def load_example(path: Path, box: Box, channel: Channel) -> Example:
    """NaN stands for a file's edge, or for a band that is to be found."""
    info = probe(path, channel)
    box = box._replace(start=np.fmax(box.start, 0.0), end=np.fmin(box.end, info.seconds))
    where = f"The example in {path} from {box.start:g} s to {box.end:g} s"
    if not 0 < box.seconds <= MAX_SECONDS:
        raise InputError(
            f"{where} must last over 0 and at most {MAX_SECONDS} s. Cut out one call, or draw a box around one "
            "in Raven or Audacity and give that table."
        )
    samples, rate = read(path, box.start, box.end, channel)
    if is_silent([samples]):
        raise InputError(f"{where} is silent.")
    if box.low >= np.fmin(box.high, rate / 2):
        raise InputError(f"{where} has the band {box.low:g} to {box.high:g} Hz, which holds no sound.")
    # Selections that were made without a spectrogram span every frequency.
    drawn = box.high > 0 and not (np.fmax(box.low, 0) == 0 and box.high >= 0.499 * rate)
    box = box._replace(low=np.fmax(box.low, 0.0), high=np.fmin(box.high, rate / 2))
    faint = InputError(
        f"{where} has no sound that rises above its noise. Draw a box around the call, with its band."
    )
    if box.seconds >= 0.999 * info.seconds and not drawn:
        trimmed = trim_silence(samples)
        if not (found := find_call(trimmed, rate)):
            raise faint
        return _surrounded(trimmed, rate, found)
    begin = max(box.start - _reach(box), 0.0)
    samples, box = read(path, begin, box.end + _reach(box), channel)[0], _later(box, -begin)
    if not drawn:
        if not (band := find_band(samples, rate, box.start, box.end)):
            raise faint
        box = Box(box.start, box.end, *band)
    return _surrounded(samples, rate, box)


def _surrounded(samples: np.ndarray, rate: int, box: Box) -> Example:
    """A call that fills much of its file would be taken for the background."""
    if len(samples) / rate >= max(3 * box.seconds, min(3, 100 * box.seconds)):
        return Example(samples, rate, box)
    pad = round(_reach(box) * rate) / rate
    return Example(in_noise(samples, rate, pad), rate, _later(box, pad))


def _reach(box: Box) -> float:
    return max(float(np.clip(100 * box.seconds, 1.5, 10)), 3 * box.seconds)


def _later(box: Box, seconds: float) -> Box:
    return box._replace(start=box.start + seconds, end=box.end + seconds)


def _rows(path: Path, channel: Channel, notes: list[str]) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a clip, a folder of clips, or annotations.")
    if is_audio(path) and not path.is_dir():
        return pd.DataFrame({"path": [path], "label": clean(path.stem)})
    settings = DataSettings(path=str(path), channel=channel)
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

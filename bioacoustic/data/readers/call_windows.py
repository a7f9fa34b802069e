"""Annotated recordings as a call detector's windows, each long enough for many calls."""

from itertools import pairwise

import numpy as np
import pandas as pd

from bioacoustic.audio.scanning import scan_starts
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import BACKGROUND, IGNORE, Annotations, ClipSet, joined_labels
from bioacoustic.data.readers.call_scale import choose_scale_and_band
from bioacoustic.data.readers.event_windows import STRETCHES_NOTE, read_classes, stretch_cuts
from bioacoustic.data.spans import Spans
from bioacoustic.errors import InputError, counted

MAX_CLASSES, MAX_WINDOWS = 200, 5_000_000


def read_call_windows(settings: DataSettings) -> tuple[ClipSet, DataSettings]:
    """Windows on `detect`'s grid, and the settings with the time scale and band chosen from all the calls."""
    annotations, classes = read_classes(settings, MAX_CLASSES, noise_is_background=True)
    _require_learnable(annotations, settings)
    settings = choose_scale_and_band(annotations.calls, annotations, settings)
    table, targets = cut_call_windows(annotations, classes, settings)
    notes = annotations.notes + [STRETCHES_NOTE] * ("stretch" in table)
    return ClipSet(table, classes, targets, True, annotations, notes, holds_background=True), settings


def _require_learnable(annotations: Annotations, settings: DataSettings) -> None:
    calls, recordings = annotations.calls, annotations.recordings
    seconds = calls["path"].map(recordings.set_index("path")["seconds"])
    if (calls["end"] - calls["start"] >= 0.99 * seconds).mean() > 0.5:
        raise InputError(
            f"Most labels in {settings.path} cover a whole recording, so they do not say where each call is. "
            "The recipe `presence` takes such labels."
        )
    if calls["path"].nunique() == 1 and not len(stretch_cuts(calls)):
        raise InputError(
            f"{settings.path} marks {counted(len(calls), 'call')} in one place, and a detector needs one more to be "
            "tested on. To find more from one example, use `bioacoustic search`."
        )


def cut_call_windows(
    annotations: Annotations, classes: list[str], settings: DataSettings
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each window, and the classes of the calls whose middle is in it."""
    window, hop, recordings = settings.window, settings.hop, annotations.recordings
    assert window and hop
    if recordings["seconds"][~recordings["partly"]].sum() / hop > MAX_WINDOWS:
        raise InputError(
            f"For calls of {settings.call_seconds:g} s, a fit takes up to {MAX_WINDOWS * hop / 3600:,.0f} h of fully "
            "annotated recordings. Leave out some of those that have no calls."
        )
    events = dict(list(annotations.events.groupby("path")))
    divided = annotations.calls["path"].nunique() == 1
    tables, targets = [], []
    for recording in recordings.to_dict("records"):
        own = events.get(recording["path"], annotations.events[:0])
        calls = own[own["label"].isin(classes)]
        edges = [0.0, *(stretch_cuts(calls) if divided and len(calls) else ()), recording["seconds"]]
        for number, span in enumerate(pairwise(edges), start=1):
            table = _windows(recording, own, *span, window, hop)
            if divided:
                group = f"stretch {number}" if len(calls) else recording["group"]
                table = table.drop(columns="fold", errors="ignore").assign(
                    group=group, stretch=len(calls) > 0
                )
            tables.append(table)
            middles = [
                (each["start"] + each["end"]) / 2
                for each in (calls[calls["label"] == name] for name in classes)
            ]
            targets.append(np.column_stack([_touched(table, middle, middle) for middle in middles]))
    table, target = pd.concat(tables, ignore_index=True), np.concatenate(targets)
    table = table.assign(
        label=joined_labels(classes, target), window=window, hop=hop, call_seconds=settings.call_seconds
    )
    rows = _sample_background(table, settings.max_background)
    return table.drop(columns="marked").iloc[rows].reset_index(drop=True), target[rows]


def _windows(
    recording: dict, events: pd.DataFrame, first: float, last: float, window: float, hop: float
) -> pd.DataFrame:
    """The windows from `first` to `last` seconds. Of a partly annotated recording, only those with annotations."""
    rate = recording["sample_rate"]
    frames, size = round((last - first) * rate), max(round(window * rate), 1)
    starts = scan_starts(frames, size, max(round(hop * rate), 1))
    table = pd.DataFrame(
        {"start": first + starts / rate, "end": first + np.minimum(starts + size, frames) / rate}
    )
    # `detect` leaves the calls in a window's margins to its neighbours.
    margin, place = (window - hop) / 2, np.arange(len(starts))
    table["before"], table["after"] = margin * (place > 0), margin * (place < place[-1])
    said = events[(events["label"] != IGNORE) & (events["end"] >= first) & (events["start"] < last)]
    # Long stretches of background are sampled. Short ones are likely hard negatives, so all are kept.
    brief = said[(said["label"] != BACKGROUND) | (said["end"] - said["start"] <= window)]
    table["marked"], seconds = _touched(table, brief["start"], brief["end"]), last - first
    if recording["partly"]:
        table = table[_touched(table, said["start"], said["end"])]
        seconds = (said["end"].clip(upper=last) - said["start"].clip(lower=first)).sum()
    about = {key: recording[key] for key in ("file", "path", "group", "fold") if key in recording}
    return table.assign(**about, seconds=seconds / max(len(table), 1), weight=1.0)


def _touched(windows: pd.DataFrame, starts: pd.Series, ends: pd.Series) -> np.ndarray:
    """Whether each window touches any of these spans, which may be points at its very edge."""
    return Spans(starts - 1e-9, ends + 1e-9).touch(windows["start"], windows["end"])


def _sample_background(table: pd.DataFrame, limit: int) -> np.ndarray:
    """The rows that are marked, and up to `limit` evenly spread others, whose weights are raised to match."""
    background = np.flatnonzero(~table["marked"])
    if len(background) > limit:
        table.loc[background, "weight"] = len(background) / limit
        background = background[(2 * np.arange(limit) + 1) * len(background) // (2 * limit)]
    return np.union1d(np.flatnonzero(table["marked"]), background)

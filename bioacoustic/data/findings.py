"""Faults in labelled data: in its files, its copies and its classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.splits import conflicting
from bioacoustic.data.survey import Survey
from bioacoustic.errors import counted, listing

TINY_CLASS = 5
_FAULTS = {
    "truncated": "Cut short, so only the audio that is there is used",
    "dead_channel": "The first channel is silent (dead), so the next one with sound is used",
    "silent": "Silent, with every sample the same",
    "clipped": "Clipped, with the peaks flattened",
}


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    files: list[str] = field(default_factory=list)
    sets: list[list[str]] = field(default_factory=list)
    """For copies, which clips hold the same audio."""
    causes: list[str] = field(default_factory=list)
    """For unreadable files, what is wrong with each."""


def findings(clips: ClipSet, survey: Survey) -> list[Finding]:
    """Faults in the files, copies, and classes that are too small or can be recognised without the calls."""
    readable = clips.select(survey.readable), survey.select(survey.readable)
    return [
        *_faulty_files(clips, survey),
        *_copies(*readable),
        *_similar_labels(clips.classes),
        *_weak_classes(*readable),
    ]


def _faulty_files(clips: ClipSet, survey: Survey) -> Iterator[Finding]:
    problems, files = survey.table["problem"], clips.table["file"]
    if (bad := problems != "").any():
        names = list(files[bad].unique())
        message = f"Unreadable: {counted(len(names), 'file')}. data.skip_bad_files=true goes on without them."
        yield Finding("unreadable", message, names, causes=list(problems[bad].unique()))
    for kind, fault in _FAULTS.items():
        if names := list(files[survey.table[kind]].unique()):
            clip_count = counted(survey.table[kind].sum(), "clip")
            within = f" in {counted(len(names), 'file')}" if survey.table[kind].sum() > len(names) else ""
            yield Finding(kind, f"{fault}: {clip_count}{within}.", names)


def _copies(clips: ClipSet, survey: Survey) -> Iterator[Finding]:
    names = np.array(
        [
            file if np.isnan(start) else f"{file} at {start:g} s"
            for file, start in zip(clips.table["file"], clips.table["start"], strict=True)
        ],
        object,
    )
    identical = _sets(survey.identical)
    copies = _sets(survey.copies)
    conflicts = conflicting(clips, survey.copies)
    for kind, description, sets in [
        ("identical", "Identical audio", identical),
        (
            "near_copies",
            "The same audio, but re-encoded, resampled, cut or changed in gain",
            [rows for rows in copies if len(set(survey.identical[rows])) > 1],
        ),
        (
            "conflicting_labels",
            "The same audio under different labels",
            [rows for rows in copies if conflicts[rows[0]]],
        ),
    ]:
        if sets:
            rows = np.concatenate(sets)
            size = counted(len(sets), "pair")
            if len(rows) > 2 * len(sets):
                size = f"{len(rows):,} clips in {counted(len(sets), 'set')}"
            files = list(clips.table["file"].iloc[rows].unique())
            yield Finding(kind, f"{description}: {size}.", files, [list(names[rows]) for rows in sets])


def _sets(ids: np.ndarray) -> list[np.ndarray]:
    """The rows of each id that occurs more than once."""
    rows = np.flatnonzero(pd.Series(ids).duplicated(keep=False))
    return [rows[members] for members in pd.Series(rows).groupby(ids[rows], sort=False).indices.values()]


def _similar_labels(classes: list[str]) -> Iterator[Finding]:
    spellings: dict[str, list[str]] = {}
    for name in classes:
        plain = "".join(name.casefold().replace("_", " ").replace("-", " ").split())
        spellings.setdefault(plain, []).append(name)
    if alike := [" / ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        yield Finding(
            "similar_labels",
            f"Labels that differ only in case or spacing are separate classes: {listing(alike, 30)}. "
            "data.labels can rename them.",
        )


def _weak_classes(clips: ClipSet, survey: Survey) -> Iterator[Finding]:
    rates, bandwidths = survey.table["sample_rate"].to_numpy(), survey.table["bandwidth"].to_numpy()
    tiny, one_group, one_rate, one_bandwidth = [], [], [], []
    for name, members in zip(clips.classes, clips.targets.T, strict=True):
        if "group" in clips.table and clips.table["group"][members].nunique() == 1:
            one_group.append(name)
        if members.sum() < TINY_CLASS:
            tiny.append(f"{name} ({members.sum()})")
        if members.sum() < 2 or members.all():
            continue
        rate = rates[members][0]
        low, high = np.quantile(bandwidths[members], [0.1, 0.9])
        others = bandwidths[~members]
        if (rates[members] == rate).all() and np.mean(rates[~members] == rate) < 0.5:
            one_rate.append(f"{name} ({rate:,} Hz)")
        elif high <= 2 * low and np.mean((others >= low / 1.2) & (others <= high * 1.2)) < 0.1:
            one_bandwidth.append(f"{name} (up to {high:,.0f} Hz)")
    for kind, description, classes in [
        ("tiny_classes", f"Classes of under {TINY_CLASS} clips, too few for a reliable score", tiny),
        ("one_group", "Classes from a single group, which cannot be tested on a new one", one_group),
        ("one_sample_rate", "Classes that their sample rate may give away", one_rate),
        ("one_bandwidth", "Classes that their recordings' bandwidth may give away", one_bandwidth),
    ]:
        if classes:
            yield Finding(kind, f"{description}: {', '.join(classes)}.")

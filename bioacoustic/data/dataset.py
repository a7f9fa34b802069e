"""Labelled audio that is ready to train on: read, checked, divided into folds, and given audio settings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bioacoustic.config.settings import DataSettings, SplitSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.defaults import choose_audio_settings
from bioacoustic.data.findings import Finding, findings
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.readers.event_windows import choose_window_and_band, cut_again
from bioacoustic.data.readers.load import load_clips
from bioacoustic.data.splits import Folds, make_folds
from bioacoustic.data.stratify import validation_split
from bioacoustic.data.survey import Survey, usable
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.storage import digest


@dataclass(frozen=True)
class Dataset:
    given: DataSettings
    """The data settings as the recipe has them."""
    settings: DataSettings
    """The same, with the rate, band, window and hop that the training clips suggest."""
    clips: ClipSet
    """With a `unit` column, as in `folds.units`."""
    reader: ClipReader
    survey: Survey
    folds: Folds
    findings: list[Finding]
    holdout: ClipSet | None = None
    """The clips that `split.holdout` keeps out of the run."""
    settings_notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, given: DataSettings, split: SplitSettings) -> "Dataset":
        """The data, with the settings for the final model."""
        clips, settings = load_clips(given)
        clips, reader, survey = usable(clips, settings)
        found = findings(clips, survey)
        clips, rows = without_silent_clips(clips, survey)
        survey, aside = survey.select(rows), None
        reader.keep(rows)
        if split.holdout:
            clips, aside, rows = _set_aside(clips, survey, split)
            survey = survey.select(rows)
            reader.keep(rows)
        folds = make_folds(clips, survey.copies, split)
        whole = cls(given, settings, _with_columns(clips, survey, folds), reader, survey, folds, found, aside)
        return whole._chosen_on(folds.final)

    def for_fold(self, name: str) -> "Dataset":
        """The data with settings chosen without this fold. Usually those are the same, and so is the data."""
        return self._chosen_on(self.folds.train(name))

    def _chosen_on(self, rows: np.ndarray) -> "Dataset":
        data, settings = self, self.given
        if self.clips.annotations:
            settings = choose_window_and_band(self.clips.take(rows).calls(), self.clips.annotations, settings)
            if (settings.window, settings.hop) != (self.settings.window, self.settings.hop):
                data, origin = self._cut_again(settings)
                rows = np.flatnonzero(np.isin(origin, rows))
        settings, notes = choose_audio_settings(settings, data.clips.take(rows), data.survey.select(rows))
        if data is self and (settings, tuple(notes)) == (self.settings, self.settings_notes):
            return self
        return replace(data, settings=settings, settings_notes=tuple(notes))

    def _cut_again(self, settings: DataSettings) -> tuple["Dataset", np.ndarray]:
        clips, origin = cut_again(self.clips, settings)
        clips, reader, survey = usable(clips, settings.model_copy(update={"skip_bad_files": False}))
        folds = self.folds.take(origin)
        return replace(
            self, clips=_with_columns(clips, survey, folds), reader=reader, survey=survey, folds=folds
        ), origin

    @property
    def notes(self) -> list[str]:
        faults = [
            f"{finding.message.removesuffix('.')} ({listing(finding.files, 3)})."
            for finding in self.findings
            if finding.kind in ("truncated", "dead_channel")
            or (finding.kind == "silent" and self.clips.annotations)
        ]
        return [
            *faults,
            *self.clips.notes,
            *self.clips.window_notes(),
            *self.settings_notes,
            *self.folds.notes,
        ]

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each clip's group, or failing that for its recording."""
        return pd.factorize(self.clips.table["group"])[0] if "group" in self.clips.table else self.folds.units

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Names for the labelled audio and for its division into folds, whatever the order of the rows."""
        keys = self.reader.keys()
        return {
            "data": digest(sorted(zip(keys, self.clips.table["label"], strict=True))),
            "folds": digest(sorted(zip(keys, self.folds.fold.tolist(), strict=True))),
        }


def without_silent_clips(clips: ClipSet, survey: Survey) -> tuple[ClipSet, np.ndarray]:
    """The clips that hold sound, and their rows. A detector keeps its silent windows, as background."""
    silent = survey.table["silent"].to_numpy() & (clips.annotations is None)
    rows = np.flatnonzero(~silent)
    if not len(rows):
        raise InputError("Every clip is silent. If the sound is on another channel, set data.channel.")
    if not silent.any():
        return clips, rows
    files = listing(clips.table["file"][silent].unique())
    note = f"Left out {counted(silent.sum(), 'silent clip')}: {files}."
    return replace(clips.select(rows), notes=[*clips.notes, note]), rows


def _set_aside(clips: ClipSet, survey: Survey, split: SplitSettings) -> tuple[ClipSet, ClipSet, np.ndarray]:
    """The clips to keep, those set aside, and the rows of the first. Units stay whole."""
    assert split.holdout
    folds = make_folds(clips, survey.copies, split)
    kept, aside = validation_split(clips.targets, folds.units, split.holdout, split.seed)
    if not clips.weights[aside].any():
        raise InputError("Nothing can be set aside: every group or recording is needed to train on.")
    note = f"{len(aside):,} of {len(clips):,} clips were set aside, and are not in this run."
    held = _with_columns(clips, survey, folds).take(aside)
    return replace(clips.select(kept), notes=[*clips.notes, note]), held, kept


def _with_columns(clips: ClipSet, survey: Survey, folds: Folds) -> ClipSet:
    return replace(clips, table=clips.table.assign(unit=folds.units, silent=survey.table["silent"]))

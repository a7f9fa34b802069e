"""Labelled audio that is ready to train on: read, checked, divided into folds, and given audio settings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bioacoustic.config.recipe import Recipe
from bioacoustic.config.settings import DataSettings, SplitSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.defaults import choose_audio_settings
from bioacoustic.data.findings import Finding, findings
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.readers.load import load_clips
from bioacoustic.data.silent_clips import without_silent_clips
from bioacoustic.data.splits import Folds, make_folds
from bioacoustic.data.stratify import validation_split
from bioacoustic.data.survey import Survey, usable
from bioacoustic.errors import InputError, listing
from bioacoustic.models.transfer import inherit_audio_settings
from bioacoustic.storage import digest
from bioacoustic.tasks.base import Task
from bioacoustic.tasks.choose import task_for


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
    usual_window: float | None = None
    """A pretrained encoder's window, in place of one that suits the clips' lengths."""
    settings_notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, given: DataSettings, split: SplitSettings, usual_window: float | None = None) -> "Dataset":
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
        whole = cls(
            given,
            settings,
            _with_columns(clips, survey, folds),
            reader,
            survey,
            folds,
            found,
            aside,
            usual_window,
        )
        return whole._chosen_on(folds.final)

    def for_fold(self, name: str) -> "Dataset":
        """The data with settings chosen without this fold. Usually those are the same, and so is the data."""
        return self._chosen_on(self.folds.train(name))

    def with_folds(self, split: SplitSettings) -> "Dataset":
        """The same clips, divided anew."""
        folds = make_folds(self.clips, self.survey.copies, split)
        return replace(self, folds=folds)._chosen_on(folds.final)

    def _chosen_on(self, rows: np.ndarray) -> "Dataset":
        data, settings = self, self.task.choose_settings(self.given, self.clips.take(rows))
        clips, origin = self.task.cut(self.clips, settings)
        if clips is not self.clips:
            clips, reader, survey = usable(clips, settings.model_copy(update={"skip_bad_files": False}))
            folds, rows = self.folds.take(origin), np.flatnonzero(np.isin(origin, rows))
            data = replace(
                self, clips=_with_columns(clips, survey, folds), reader=reader, survey=survey, folds=folds
            )
        settings, notes = choose_audio_settings(
            settings, data.clips.take(rows), data.survey.select(rows), self.usual_window
        )
        if data is self and (settings, tuple(notes)) == (self.settings, self.settings_notes):
            return self
        return replace(data, settings=settings, settings_notes=tuple(notes))

    @property
    def task(self) -> Task:
        return task_for(self.settings)

    def identity(self) -> str:
        """A name for all that a fit reads from the data."""
        clips, folds = self.clips, self.folds
        rows = [
            array.tolist()
            for array in (folds.fold, folds.validation, folds.withheld, self.groups, clips.weights)
        ]
        tables = [clips.table[["file", "label"]]]
        if clips.annotations:
            tables += [clips.annotations.recordings, clips.annotations.events]
        return digest(
            self.given.model_dump(mode="json"), self.reader.keys(), rows, [t.to_csv() for t in tables]
        )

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
        if self.task.keeps_time:  # Its scores are of calls, whatever the windows are.
            return self._calls_fingerprint()
        keys = self.reader.keys()
        return {
            "data": digest(sorted(zip(keys, self.clips.table["label"], strict=True))),
            "folds": digest(sorted(zip(keys, self.folds.fold.tolist(), strict=True))),
        }

    def _calls_fingerprint(self) -> dict[str, str]:
        assert self.clips.annotations
        table, events = self.clips.table, self.clips.annotations.events
        contents = {
            path: digest(self.reader.content(path), self.reader.channel) for path in table["path"].unique()
        }
        events = events[events["path"].isin(list(contents))]
        marks = zip(
            events["path"].map(contents), events["start"], events["end"], events["label"], strict=True
        )
        partly = self.clips.annotations.recordings.query("partly")["path"].map(contents).dropna()
        parts = zip(table["path"].map(contents), table["group"], self.folds.fold.tolist(), strict=True)
        return {
            "data": digest(sorted(contents.values()), sorted(marks), sorted(partly)),
            "folds": digest(sorted(set(parts))),
        }


def load_dataset(recipe: Recipe) -> Dataset:
    data, source = recipe.data, recipe.train.init_from
    return Dataset.load(
        inherit_audio_settings(data, source) if source else data, recipe.split, recipe.preset_window
    )


def with_settings(recipe: Recipe, dataset: Dataset) -> Recipe:
    """The recipe with the dataset's rate, band and window filled in."""
    return recipe.model_copy(update={"data": dataset.settings})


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

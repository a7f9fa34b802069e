"""Several models that answer as one, by their mean probability for each class."""

from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from os.path import lexists
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from bioacoustic import console
from bioacoustic.audio.decode import Channel
from bioacoustic.audio.windows import Windows
from bioacoustic.errors import InputError, listing
from bioacoustic.models.model import Model, ModelSource, load_model
from bioacoustic.pipeline.presets import BIRDNET
from bioacoustic.storage import digest

ModelSources = ModelSource | Iterable[ModelSource]
"""One model, or several to use as an ensemble."""


class _MemberWindows(Windows):
    """A clip as the leading member's windows, with every member's own in `each`."""

    def __init__(self, each: list[Windows]) -> None:
        super().__init__(each[0])
        self.each = each


class Ensemble:
    """Offers what `predict`, `evaluate` and `detect` use of a `Model`.

    The classes' order and the data settings are the first model's. The member with the shortest window leads:
    it is first in `members`, and its windows give the times of detections.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        first = models[0]
        self.classes, self.multilabel, self.data = first.classes, first.multilabel, first.data
        self.members = sorted(models, key=lambda m: (m.window / m.sample_rate, -m.sample_rate))
        self.sample_rate, self.window = self.members[0].sample_rate, self.members[0].window
        self.hop = max(1, round(self.window * min(model.hop / model.window for model in models)))
        self.band = min(model.band[0] for model in models), max(model.band[1] for model in models)
        self.thresholds = self._mean([model.thresholds for model in self.members])

    @property
    def channel(self) -> Channel:
        first, *others = channels = dict.fromkeys(model.channel for model in self.members)
        if others:
            raise InputError(
                f"The models were fitted on different channels: {listing(channels)}. "
                "Choose one with --channel, or with data.channel for evaluate."
            )
        return first

    @property
    def fingerprint(self) -> str:
        return digest(self.classes, sorted(model.fingerprint for model in self.members))

    def band_warning(self, native_rate: int) -> str | None:
        return max(self.members, key=lambda model: model.band[1]).band_warning(native_rate)

    def windows(self, samples: np.ndarray, sample_rate: int) -> Windows:
        return _MemberWindows([model.windows(samples, sample_rate) for model in self.members])

    def score_clips(self, clips: Sequence[Windows]) -> np.ndarray:
        """`[clips, classes]` probabilities. Each clip comes from `windows`."""
        by_member = zip(*(cast(_MemberWindows, clip).each for clip in clips), strict=True)
        return self._mean([m.score_clips(own) for m, own in zip(self.members, by_member, strict=True)])

    def assess_clips(self, clips: Sequence[Windows]) -> tuple[np.ndarray, np.ndarray]:
        """What `score_clips` gives, and the mean novelty from the members that have one."""
        by_member = zip(*(cast(_MemberWindows, clip).each for clip in clips), strict=True)
        assessed = [m.assess_clips(own) for m, own in zip(self.members, by_member, strict=True)]
        scores, novelty = zip(*assessed, strict=True)
        return self._mean(scores), mean_novelty(novelty)

    def _mean(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The mean of one array for each member, whose last axis is that member's classes."""
        aligned = [
            np.asarray(own)[..., columns_of(model, self.classes)]
            for model, own in zip(self.members, values, strict=True)
        ]
        return np.mean(aligned, axis=0)


Scorer = Model | Ensemble


class WindowScorer(Protocol):
    """What scanning a recording needs of a model."""

    @property
    def sample_rate(self) -> int: ...
    @property
    def window(self) -> int: ...
    @property
    def hop(self) -> int: ...
    @property
    def classes(self) -> list[str]: ...
    def score_windows(self, windows: Sequence[np.ndarray]) -> np.ndarray: ...


def members_of(scorer: Scorer) -> list[Model]:
    return scorer.members if isinstance(scorer, Ensemble) else [scorer]


def marks_unfamiliar(scorer: Scorer) -> bool:
    return any(isinstance(model, Model) and model.familiar for model in members_of(scorer))


def mean_novelty(each: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over the members that give a number, or NaN where none does."""
    return np.ma.masked_invalid(each).mean(axis=0).filled(np.nan)


def columns_of(model: WindowScorer, classes: Iterable[str]) -> list[int]:
    """Where these classes are in the model's scores."""
    columns = {name: column for column, name in enumerate(model.classes)}
    return [columns[name] for name in classes]


def listed(sources: ModelSources) -> list[ModelSource]:
    return list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]


def is_birdnet(source: ModelSource) -> bool:
    """Whether this names the pretrained BirdNET. A run or model folder of that name comes first, with a note."""
    if not isinstance(source, str | PathLike) or fspath(source) != BIRDNET.name:
        return False
    marks = ("model.json", "model/model.json", "metrics.json", ".unfinished")
    if is_run := any(lexists(Path(source, mark)) for mark in marks):
        console.note_once(
            f"Note: Using your own model in {Path(source).absolute()}. "
            "For the pretrained BirdNET, rename that folder or work in another."
        )
    return not is_run


def load_scorer(sources: ModelSources) -> Scorer:
    """Open one model, or several as an ensemble."""
    given = listed(sources)
    if not given:
        raise InputError("The list of models is empty. Give at least one run or model.")
    if any(map(is_birdnet, given)):
        raise InputError(
            "The pretrained BirdNET works alone, and only in `bioacoustic detect birdnet AUDIO --out DIR`. "
            "That also takes clips."
        )
    models = [load_model(source) if isinstance(source, str | PathLike) else source for source in given]
    names = [
        fspath(source) if isinstance(source, str | PathLike) else f"model {number}"
        for number, source in enumerate(given, start=1)
    ]
    for name, model in zip(names[1:], models[1:], strict=True):
        _check_alike(names[0], models[0], name, model)
    return Ensemble(models) if len(models) > 1 else models[0]


def _check_alike(first_name: str, first: Model, name: str, model: Model) -> None:
    if (model.data.task == "calls") != (first.data.task == "calls"):
        calls, other = (name, first_name) if model.data.task == "calls" else (first_name, name)
        raise InputError(
            f"An ensemble's models must be of one kind, but {calls} finds each call, and {other} classifies "
            "windows. Use them separately."
        )
    if model.multilabel != first.multilabel:
        multi, single = (name, first_name) if model.multilabel else (first_name, name)
        raise InputError(
            f"An ensemble's models must be of one kind, but {multi} is a detector or multi-label, and "
            f"{single} gives each clip one class. Use them separately."
        )
    if different := sorted(set(model.classes) ^ set(first.classes)):
        raise InputError(
            f"An ensemble's models must have the same classes, but only one of {first_name} and {name} has "
            f"{listing(different)}. Use them separately, or fit them with the same labels."
        )

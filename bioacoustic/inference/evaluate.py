"""`evaluate`: score a saved model on other labelled data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import probe
from bioacoustic.audio.faults import fault_notes
from bioacoustic.config.overrides import Overrides, data_settings, parse_overrides
from bioacoustic.config.settings import DataSettings
from bioacoustic.config.validation import SettingError
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.readers.recordings import is_annotated
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.clips import run_clips
from bioacoustic.inference.detection.scan import checked_threshold
from bioacoustic.inference.ensemble import ModelSources, Scorer, load_scorer, members_of
from bioacoustic.inference.evaluate_detections import DetectionScores, evaluate_detections
from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.summary import show_summary
from bioacoustic.metrics.types import Metrics
from bioacoustic.models.model import AUDIO_SETTINGS, Model
from bioacoustic.tasks.choose import task_for

# How the training data were labelled applies to new data too, unless overridden.
# How completely they were annotated does not.
_INHERITED = {
    "task",
    "label",
    "label_pattern",
    "labels",
    "other_labels",
    "multilabel",
}
_LABEL_SOURCES = {"label", "label_pattern", "label_level"}
# What to do when an inherited setting does not suit the new data.
_WAYS_OUT = {
    "data.label": "That name comes from the model's fit. Name this table's column, as in data.label=label.",
    "data.label_pattern": (
        "That pattern comes from the model's fit. Give another data.label_pattern, or set "
        "data.label_pattern=null to read the labels from the folders, table or annotations."
    ),
}
_FIXED_BY_FIT = (*AUDIO_SETTINGS, "max_background")


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    predictions: Predictions
    failed: dict[str, str]

    def show(self) -> None:
        show_summary(self.metrics)


def evaluate(
    model: ModelSources, data: str | Path, overrides: Overrides = (), threshold: float | None = None
) -> Evaluation | DetectionScores:
    """Score a model on labelled clips, or its detections on annotated recordings.

    A list of models is an ensemble. `overrides` are `data.` settings, such as `data.label=species`.
    `threshold` replaces the model's own.
    """
    scorer = load_scorer(model)
    given = parse_overrides(overrides)
    settings = _settings(scorer, Path(data).expanduser(), given)
    annotated = is_annotated(settings)
    for member in members_of(scorer):
        _refuse_changes(member, settings, _FIXED_BY_FIT if annotated else (*_FIXED_BY_FIT, "hop"))
    try:
        return (evaluate_detections if annotated else _evaluate_clips)(
            scorer, settings, checked_threshold(threshold)
        )
    except SettingError as error:
        if error.key not in _WAYS_OUT or error.key in given:
            raise
        raise SettingError(error.key, f"{error.cause} {_WAYS_OUT[error.key]}") from None


def _refuse_changes(model: Model, settings: DataSettings, keys: tuple[str, ...]) -> None:
    given = settings.model_dump(include=set(keys), exclude_unset=True, exclude_none=True)
    fitted = model.data.model_dump() | {"tight_clips": bool(model.data.tight_clips)}  # Format 1 has none.
    for key, value in given.items():
        if value != fitted[key]:
            raise SettingError(
                f"data.{key}",
                f"{_as_typed(value)} cannot apply here: the saved model has {_as_typed(fitted[key])}. "
                "Leave it out, or fit another model with it.",
            )


def _as_typed(value: float | bool | None) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else f"{value:.10g}"


def _evaluate_clips(model: Scorer, settings: DataSettings, threshold: float | None) -> Evaluation:
    if threshold and not model.multilabel:
        raise InputError(
            "This model gives each clip its likeliest class, so a threshold has no part. Leave it out."
        )
    clips = read_clips(settings, model.classes)
    if not set(clips.classes) & set(model.classes):
        raise InputError(
            f"{settings.path} has the labels {listing(clips.classes)}, and the model knows {listing(model.classes)}. "
            "Rename them with data.labels, such as data.labels.orca=killer_whale."
        )
    outputs = run_clips(model, len(clips), ClipReader(clips, settings.channel).read, model.score_clips)
    failed = {clips.table["file"][row]: cause for row, cause in outputs.failed.items()}
    if not outputs.rows:
        raise InputError(f"None of the clips in {settings.path} can be read. {next(iter(failed.values()))}")
    audible = ~np.isin(outputs.rows, outputs.silent)
    if not audible.any():
        raise InputError(f"Every clip in {settings.path} is silent. See data.channel.")
    rows, read = np.array(outputs.rows)[audible], clips.table.iloc[outputs.rows].drop_duplicates("path")
    predictions = _predictions(model, clips.select(rows), np.array(outputs.values)[audible], threshold)
    files = {
        file: probe(path, settings.channel) for file, path in zip(read["file"], read["path"], strict=True)
    }
    notes = clips.notes + outputs.notes + fault_notes(files)
    if outputs.silent:
        notes.append(f"Not scored, being silent: {listing(clips.table['file'][outputs.silent].unique())}.")
    if unknown := predictions.classes[len(model.classes) :]:
        notes.append(f"The model does not know {listing(unknown)}. Those clips count as errors.")
    meaning = "The score is believable only if the model was fitted on other recordings than these."
    return Evaluation(measure(predictions) | {"notes": notes, "meaning": meaning}, predictions, failed)


def _settings(model: Scorer, data: Path, overrides: dict[str, Any]) -> DataSettings:
    inherited = _INHERITED
    if any(overrides.get(f"data.{key}") for key in _LABEL_SOURCES):
        inherited = inherited - _LABEL_SOURCES
    fitted = model.data.model_dump(include=inherited)
    if "data.channel" not in overrides:
        fitted["channel"] = model.channel
    settings = data_settings(data, overrides, **fitted)
    if data.is_dir() and not is_annotated(settings):  # Folders have no label column.
        fitted.pop("label", None)
        return data_settings(data, overrides, **fitted)
    return settings


def _predictions(model: Scorer, clips: ClipSet, scores: np.ndarray, threshold: float | None) -> Predictions:
    classes = list(dict.fromkeys(model.classes + clips.classes))
    unknown = ((0, 0), (0, len(classes) - len(model.classes)))
    targets = pd.DataFrame(clips.targets, columns=clips.classes).reindex(columns=classes, fill_value=False)
    return Predictions(
        clips.table[["file", "start", "end"]],
        classes,
        targets.to_numpy(bool),
        np.pad(scores, unknown),
        np.pad(task_for(model.data).decide(scores, np.asarray(threshold or model.thresholds)), unknown),
        pd.factorize(clips.table["group" if "group" in clips.table else "path"])[0],
        clips.weights,
        model.multilabel or clips.multilabel,
    )

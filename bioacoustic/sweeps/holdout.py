"""Scoring a run's final model on the clips that `split.holdout` kept from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.readers.event_windows import cut_again
from bioacoustic.errors import InputError
from bioacoustic.inference.clips import run_clips
from bioacoustic.metrics.clips import measure
from bioacoustic.models.model import Model
from bioacoustic.tasks.window_events import with_event_scores
from bioacoustic.training.folds import predictions_of


def score_holdout(model: Model, clips: ClipSet) -> dict[str, Any]:
    if clips.annotations:  # The model chose its window without these recordings.
        windows, origin = cut_again(clips, model.data)
        clips = replace(windows, table=windows.table.assign(unit=clips.table["unit"].to_numpy()[origin]))
    outputs = run_clips(model, len(clips), ClipReader(clips, model.channel).read, model.score_clips)
    if outputs.failed:
        raise InputError(next(iter(outputs.failed.values())))
    clips = replace(clips, table=clips.table.drop(columns="fold", errors="ignore")).take(
        np.array(outputs.rows)
    )
    scores = np.array(outputs.values)
    scores[outputs.silent] = 0  # Only a detector's windows can be silent here.
    metrics = measure(predictions_of(clips, scores, model.thresholds)) | {
        "meaning": "No trial was trained, tested or chosen on them.",
        "files": list(clips.table["file"].unique()),
    }
    return with_event_scores(metrics, clips, scores, model.thresholds) if clips.annotations else metrics

"""Scoring a run's final model on the clips that `split.holdout` kept from it."""

from dataclasses import replace

import numpy as np

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.reader import ClipReader
from bioacoustic.errors import InputError
from bioacoustic.inference.clips import run_clips
from bioacoustic.metrics.types import Metrics
from bioacoustic.models.model import Model
from bioacoustic.tasks.choose import task_for


class HoldoutMetrics(Metrics):
    files: list[str]


def score_holdout(model: Model, clips: ClipSet) -> HoldoutMetrics:
    task = task_for(model.data)
    clips, _ = task.cut(clips, model.data)  # A detector chose its window without these recordings.
    outputs = run_clips(model, len(clips), ClipReader(clips, model.channel).read, model.score_clips)
    if outputs.failed:
        raise InputError(next(iter(outputs.failed.values())))
    clips = replace(clips, table=clips.table.drop(columns="fold", errors="ignore")).take(
        np.array(outputs.rows)
    )
    scores = np.array(outputs.values)
    scores[outputs.silent] = 0  # Only a detector's windows can be silent here.
    return {
        **task.measure(clips, scores, model.thresholds),
        "meaning": "No trial was trained, tested or chosen on them.",
        "files": list(clips.table["file"].unique()),
    }

"""Scoring a run's final model on the clips that `split.holdout` kept from it."""

from dataclasses import replace

import numpy as np

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.reader import ClipReader
from bioacoustic.errors import InputError
from bioacoustic.inference.clips import run_clips
from bioacoustic.metrics.events import LOWEST_SCORE
from bioacoustic.metrics.types import Metrics
from bioacoustic.models.model import Model
from bioacoustic.tasks.calls import with_found
from bioacoustic.tasks.choose import task_for
from bioacoustic.tasks.found import placed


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
    if task.keeps_time:
        clips = _with_calls(model, clips)
    return {
        **task.measure(clips, scores, model.thresholds),
        "meaning": "No trial was trained, tested or chosen on them.",
        "files": list(clips.table["file"].unique()),
    }


def _with_calls(model: Model, clips: ClipSet) -> ClipSet:
    reader, found = ClipReader(clips, model.channel), []
    for row, window in enumerate(clips.table[["start", "end", "before", "after"]].to_numpy()):
        (own,) = model.find_calls(model.windows(*reader.read(row)), LOWEST_SCORE)
        own["window"] = row
        found.append(placed(own, *window))
    return with_found(clips, np.concatenate(found))

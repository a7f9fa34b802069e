"""Scoring a run's final model on the clips that `split.set_aside` kept from it."""

from typing import Any

import numpy as np

from bioacoustic.data.reader import ClipReader
from bioacoustic.errors import InputError
from bioacoustic.evaluation.metrics import measure
from bioacoustic.evaluation.predictions import Predictions
from bioacoustic.inference.clips import run_clips
from bioacoustic.inference.model import Model, decide
from bioacoustic.training.experiment import SetAside
from bioacoustic.training.thresholds import event_scores


def score_set_aside(model: Model, aside: SetAside) -> dict[str, Any]:
    clips, rows = aside.clips, aside.rows
    reader = ClipReader(clips, model.channel)
    outputs = run_clips(model, len(rows), lambda place: reader.read(rows[place]), model.score_clips)
    if outputs.failed:
        raise InputError(next(iter(outputs.failed.values())))
    scores = np.array(outputs.values)
    predictions = Predictions(
        clips.table[["file", "start", "end"]].iloc[rows].reset_index(drop=True),
        clips.classes,
        clips.targets[rows],
        scores,
        decide(scores, model.thresholds, model.multilabel),
        aside.units,
        clips.weights[rows],
        model.multilabel,
    )
    metrics = measure(predictions) | {
        "meaning": "No trial was trained, tested or chosen on them.",
        "files": list(predictions.table["file"].unique()),
    }
    if clips.events is not None:
        metrics["events"] = event_scores(clips, rows, scores, model.thresholds, model.data)
    return metrics

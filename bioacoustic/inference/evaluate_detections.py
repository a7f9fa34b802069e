"""A saved model's detections, scored against annotated recordings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bioacoustic import console
from bioacoustic.data.inputs.recordings import read_recordings
from bioacoustic.errors import InputError, listing
from bioacoustic.evaluation.events import (
    LOWEST_SCORE,
    Referee,
    Tally,
    annotated_seconds,
    event_metrics,
    show_event_metrics,
)
from bioacoustic.inference.detection.search import Hits, Search, search_recording
from bioacoustic.inference.model import Model
from bioacoustic.settings import DataSettings


@dataclass(frozen=True)
class DetectionScores:
    metrics: dict[str, Any]
    failed: dict[str, str]

    def show(self) -> None:
        metrics = self.metrics
        console.say(
            f"Event F1 {metrics['f1']:.2f}: {metrics['found']} of {metrics['calls']} calls found, with "
            f"{metrics['false_alarms']} false alarm(s) in {metrics['hours']:.2f} h."
        )
        show_event_metrics(metrics)
        for note in metrics["notes"]:
            console.say(note)


def evaluate_detections(model: Model, settings: DataSettings) -> DetectionScores:
    """Event precision, recall, F1, average precision and false alarms per hour, at the model's thresholds."""
    data = read_recordings(settings)
    search = Search.plan(model, hop=settings.hop, channel=settings.channel)
    labels, notes = set(data.calls["label"]), list(data.notes)
    if unknown := sorted(labels - set(search.thresholds)):
        problem = f"The model does not detect {listing(unknown)}"
        if len(unknown) == len(labels):
            raise InputError(
                f"{problem}, only {listing(search.thresholds)}. Rename the labels with data.labels."
            )
        notes.append(f"{problem}, so those annotations are not scored.")

    low = replace(
        search, thresholds={name: min(own, LOWEST_SCORE) for name, own in search.thresholds.items()}
    )
    hits: dict[str, Hits] = {}
    failed = {}
    for path in console.track(data.recordings["path"], "Recordings", len(data.recordings)):
        try:
            hits[path] = search_recording(model, Path(path), low)
        except InputError as error:
            failed[path] = str(error)
    if not hits:
        raise InputError("\n".join(failed.values()))

    events, partly = data.events[data.events["path"].isin(list(hits))], settings.annotated == "partly"
    decided, ranked = {}, {}
    for name, threshold in search.thresholds.items():
        referee = Referee(events, name, partly)
        decided[name], ranked[name] = _tally(referee, hits, name, threshold), _tally(referee, hits, name, 0)
    seconds = annotated_seconds(events) if partly else sum(found.seconds for found in hits.values())
    notes += filter(None, map(model.band_warning, sorted(set(data.recordings["sample_rate"]))))
    metrics = event_metrics(decided, ranked, seconds)
    return DetectionScores(metrics | {"thresholds": search.thresholds, "notes": notes}, failed)


def _tally(referee: Referee, hits: dict[str, Hits], label: str, threshold: float) -> Tally:
    return referee.tally(
        {
            path: np.reshape([(e.start, e.end, e.score, 1) for e in found.events(label, threshold)], (-1, 4))
            for path, found in hits.items()
        }
    )

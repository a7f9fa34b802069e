"""A saved model's detections, scored against annotated recordings."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from bioacoustic import console
from bioacoustic.audio.faults import fault_notes
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import IGNORE, Annotations
from bioacoustic.data.readers.recordings import read_recordings
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.detection.scan import Hits, Scan, scan_recording
from bioacoustic.inference.ensemble import Scorer
from bioacoustic.metrics.events import (
    DETECTION_COLUMNS,
    LOWEST_SCORE,
    Matcher,
    covered_seconds,
    event_metrics,
)
from bioacoustic.metrics.summary import show_event_metrics
from bioacoustic.metrics.types import EventMetrics


class DetectionMetrics(EventMetrics):
    thresholds: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class DetectionScores:
    metrics: DetectionMetrics
    failed: dict[str, str]

    def show(self) -> None:
        show_event_metrics(self.metrics)
        for note in self.metrics["notes"]:
            console.say(note)


def evaluate_detections(model: Scorer, settings: DataSettings) -> DetectionScores:
    """Event precision, recall, F1, average precision and false alarms per hour, at the model's thresholds."""
    data = read_recordings(settings)
    scan = Scan.plan(model, hop=settings.hop, channel=settings.channel)
    labels, notes = set(data.calls["label"]), list(data.notes)
    if unknown := sorted(labels - set(scan.thresholds)):
        problem = f"The model does not detect {listing(unknown)}"
        if len(unknown) == len(labels):
            raise InputError(
                f"{problem}, only {listing(scan.thresholds)}. Rename the labels with data.labels."
            )
        notes.append(f"{problem}, so those annotations are not scored.")

    low = replace(scan, thresholds={name: min(own, LOWEST_SCORE) for name, own in scan.thresholds.items()})
    hits: dict[str, Hits] = {}
    failed = {}
    for path in console.track(data.recordings["path"], "Recordings", len(data.recordings)):
        try:
            hits[path] = scan_recording(model, Path(path), low)
        except InputError as error:
            failed[path] = str(error)
    if not hits:
        raise InputError("\n".join(failed.values()))

    recordings = data.recordings[data.recordings["path"].isin(list(hits))]
    annotations = Annotations(recordings, data.events[data.events["path"].isin(list(hits))])
    detections, ranked = (_detections(hits, each.thresholds) for each in (scan, low))
    matcher, seconds = Matcher(annotations.calls, annotations), _judged_seconds(annotations, hits)
    metrics = event_metrics(matcher, list(scan.thresholds), detections, ranked, seconds)
    notes += filter(None, map(model.band_warning, sorted(set(recordings["sample_rate"]))))
    notes += fault_notes({path: found.info for path, found in hits.items() if found.info})
    return DetectionScores({**metrics, "thresholds": scan.thresholds, "notes": notes}, failed)


def _detections(hits: dict[str, Hits], thresholds: dict[str, float]) -> pd.DataFrame:
    rows = [
        (path, event.start, event.end, label, event.score, 1.0)
        for path, found in hits.items()
        for label, threshold in thresholds.items()
        for event in found.events(label, threshold)
    ]
    return pd.DataFrame(rows, columns=DETECTION_COLUMNS)


def _judged_seconds(annotations: Annotations, hits: dict[str, Hits]) -> float:
    """All the sound of fully annotated recordings, and the annotated stretches of the others."""
    paths, partly, events = (
        annotations.recordings["path"],
        annotations.recordings["partly"],
        annotations.events,
    )
    heard = events[events["path"].isin(paths[partly]) & (events["label"] != IGNORE)]
    return sum(hits[path].sound_seconds for path in paths[~partly]) + covered_seconds(heard)

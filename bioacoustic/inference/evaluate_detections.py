"""A saved model's detections, scored against annotated recordings."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import pandas as pd

from bioacoustic import console
from bioacoustic.audio.faults import fault_notes
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import IGNORE, Annotations
from bioacoustic.data.readers.recordings import read_recordings
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.detection.jobs import search_of
from bioacoustic.inference.detection.scan import Hits, Scan
from bioacoustic.inference.ensemble import Scorer
from bioacoustic.metrics.boxes import box_errors
from bioacoustic.metrics.events import (
    DETECTION_COLUMNS,
    LOWEST_SCORE,
    Counts,
    Matcher,
    covered_seconds,
    event_metrics,
    rate_intervals,
    unit_counts,
)
from bioacoustic.metrics.summary import show_event_metrics, span, unit_cautions
from bioacoustic.metrics.types import EventMetrics, Interval


class DetectionMetrics(EventMetrics):
    intervals: dict[str, Interval]
    """Of `precision`, `recall` and `f1`, from resampling groups, or else recordings."""
    thresholds: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class DetectionScores:
    metrics: DetectionMetrics
    failed: dict[str, str]

    def show(self) -> None:
        show_event_metrics(self.metrics)
        if (intervals := self.metrics["intervals"])["f1"]:
            spans = (f"{name.replace('f1', 'F1')} {span(interval)}" for name, interval in intervals.items())
            console.say(f"95% intervals: {', '.join(spans)}.")
        for note in self.metrics["notes"]:
            console.say(note)


def evaluate_detections(
    model: Scorer, settings: DataSettings, threshold: float | None = None
) -> DetectionScores:
    """Event precision, recall, F1, average precision and false alarms per hour. `threshold` replaces the model's."""
    data = read_recordings(settings)
    scan = Scan.plan(model, threshold, hop=settings.hop, channel=settings.channel)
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
            hits[path] = search_of(model)(model, Path(path), low)
        except InputError as error:
            failed[path] = str(error)
    if not hits:
        raise InputError("\n".join(failed.values()))

    recordings = data.recordings[data.recordings["path"].isin(list(hits))]
    annotations = Annotations(recordings, data.events[data.events["path"].isin(list(hits))])
    detections, ranked = (_detections(hits, each.thresholds) for each in (scan, low))
    row_of = {path: row for row, path in enumerate(recordings["path"])}
    calls = annotations.calls[annotations.calls["label"].isin(list(scan.thresholds))]
    matcher = Matcher(
        calls.assign(row=calls["path"].map(row_of).astype(int)), annotations, model.data.call_seconds
    )
    metrics = event_metrics(
        matcher, list(scan.thresholds), detections, ranked, _judged_seconds(annotations, hits)
    )
    matched = matcher.match(detections.assign(row=detections["path"].map(row_of)))
    if "freq_min" in matched:
        metrics["errors"] = box_errors(matched, matcher.calls)
    counts = unit_counts(recordings.assign(unit=recordings["group"]), matcher.calls, matched)
    by_unit = counts.groupby("unit")[list(Counts._fields)].sum().to_numpy(float)
    notes += unit_cautions(len(by_unit))
    notes += filter(None, map(model.band_warning, sorted(set(recordings["sample_rate"]))))
    notes += fault_notes({path: found.info for path, found in hits.items() if found.info})
    return DetectionScores(
        {**metrics, "intervals": rate_intervals(by_unit), "thresholds": scan.thresholds, "notes": notes},
        failed,
    )


def _detections(hits: dict[str, Hits], thresholds: dict[str, float]) -> pd.DataFrame:
    bounds = [name for name in ("freq_min", "freq_max") if name in next(iter(hits.values())).measures]
    rows = []
    for (path, found), (label, threshold) in product(hits.items(), thresholds.items()):
        passed = found.windows[label][:, 2] >= threshold
        edges = [found.measures[name][label][passed] for name in bounds]
        for event in found.events(label, threshold):
            rows.append(
                (path, event.start, event.end, label, event.score, 1.0, *(edge[event.peak] for edge in edges))
            )
    return pd.DataFrame(rows, columns=[*DETECTION_COLUMNS, *bounds])


def _judged_seconds(annotations: Annotations, hits: dict[str, Hits]) -> float:
    """All the sound of fully annotated recordings, and the annotated stretches of the others."""
    paths, partly, events = (
        annotations.recordings["path"],
        annotations.recordings["partly"],
        annotations.events,
    )
    heard = events[events["path"].isin(paths[partly]) & (events["label"] != IGNORE)]
    return sum(hits[path].sound_seconds for path in paths[~partly]) + covered_seconds(heard)

"""What `detect` tells the user about the model and the audio."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bioacoustic.audio.decode import AudioInfo
from bioacoustic.audio.faults import fault_notes
from bioacoustic.errors import counted, duration, listing
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan
from bioacoustic.inference.detection.scan import Scan
from bioacoustic.inference.ensemble import Scorer
from bioacoustic.metrics.predictions import UNFAMILIAR


def search_notes(
    model: Scorer | BirdNetModel,
    scan: Scan | SpeciesScan,
    recordings: pd.DataFrame,
    events: pd.DataFrame,
    infos: Mapping[Path, AudioInfo],
) -> list[str]:
    """About the model, and the audio of this run's recordings."""
    rates = sorted({info.sample_rate for info in infos.values()})
    notes = [warning for rate in rates if (warning := model.band_warning(rate))]
    if isinstance(scan, SpeciesScan):
        notes += scan.notes(recordings["file"][recordings["time"].isna()].tolist())
    elif not isinstance(model, BirdNetModel):
        notes += _class_notes(
            model, scan, (events["end"] - events["start"]).sum(), recordings["seconds"].sum()
        )
    if UNFAMILIAR in events and (marked := events[UNFAMILIAR].sum()):
        notes.append(
            f"{marked:,} of {counted(len(events), 'detection')} marked unfamiliar: far from all that the "
            "model trained on. Listen before you count those."
        )
    notes += fault_notes(infos)
    if len(silent := recordings[recordings["seconds_silent"] >= 0.05]):
        notes.append(
            f"{duration(silent['seconds_silent'].sum())} of digital silence is not counted as searched: "
            f"{listing(silent['file'], 3)}."
        )
    return notes


def _class_notes(model: Scorer, scan: Scan, covered: float, seconds: float) -> list[str]:
    notes = []
    if passed_over := [name for name in model.classes if name not in scan.thresholds]:
        notes.append(f"Taken as background and not reported: {listing(passed_over)}.")
    elif not model.multilabel:
        notes.append(
            "This model must give every sound one of its classes, so it also reports plain background. "
            "Train it with a class named `noise`, or train the `detector` recipe on annotations."
        )
    if model.multilabel and covered > 0.8 * max(seconds, 60):
        notes.append("Detections cover nearly all the audio. Listen to some: the threshold may be too low.")
    return notes

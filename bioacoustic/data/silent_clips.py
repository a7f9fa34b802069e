"""Leaving out the clips that hold no sound."""

from dataclasses import replace

import numpy as np

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.survey import Survey
from bioacoustic.errors import InputError, counted, listing


def without_silent_clips(clips: ClipSet, survey: Survey) -> tuple[ClipSet, np.ndarray]:
    """The clips that hold sound, and their rows. A detector keeps its silent windows, as background."""
    silent = survey.table["silent"].to_numpy() & (clips.annotations is None)
    rows = np.flatnonzero(~silent)
    if not len(rows):
        raise InputError("Every clip is silent. If the sound is on another channel, set data.channel.")
    if not silent.any():
        return clips, rows
    files = listing(clips.table["file"][silent].unique())
    note = f"Left out {counted(silent.sum(), 'silent clip')}: {files}."
    return replace(clips.select(rows), notes=[*clips.notes, note]), rows

"""Telling the user what was wrong with recordings that could still be read."""

from collections.abc import Mapping
from typing import Any

from bioacoustic.audio.decode import AudioInfo
from bioacoustic.errors import listing


def fault_notes(files: Mapping[Any, AudioInfo]) -> list[str]:
    """A sentence for each kind of fault, given each file's name and what `probe` said of it."""
    found: dict[str, list[Any]] = {}
    for name, info in files.items():
        for fault in _faults(info):
            found.setdefault(fault, []).append(name)
    return [f"{fault}: {listing(names, 3)}." for fault, names in found.items()]


def _faults(info: AudioInfo) -> list[str]:
    faults = []
    if info.truncated:
        faults.append("Cut short or never finished, and read as far as the audio goes")
    if info.silent and info.channels > 1 and info.channel != "mean":
        faults.append(f"Channel {info.channel} is silent (dead) from start to end")
    elif info.silent:
        faults.append("Silent from start to end")
    if info.passed_over:
        faults.append(f"Channel 1 is silent (dead), so channel {info.channel} was used")
    if info.time_expansion != 1:
        faults.append(f"Time-expanded ×{info.time_expansion:.3g} (GUANO's TE), so times are real seconds")
    return faults

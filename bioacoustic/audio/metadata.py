"""What a recorder wrote besides the sound: its GUANO, its comment, and the gaps of a triggered AudioMoth."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from bioacoustic.audio.chunks import LAYOUTS, audio_chunks
from bioacoustic.audio.parts import read_at
from bioacoustic.audio.recording import open_recording
from bioacoustic.errors import InputError

# In place of quiet blocks, an AudioMoth writes one block: their number as 32 samples of ±1, and then zeros.
_BLOCK, _BITS = 256, 32
_AUDIOMOTH_DATA_AT = 480
_TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T(?![A-Za-z\d])")
_TRIGGER_SETTING = re.compile(r"Amplitude threshold|Frequency trigger")


@dataclass(frozen=True)
class Metadata:
    guano: bytes = b""
    comment: str = ""
    audiomoth_header: bool = False
    """The header has the size that an AudioMoth gives it, so no other program has rewritten the samples."""


def read_metadata(path: Path) -> Metadata:
    """As much as can be read. A damaged file may still say when it began."""
    guano, comment, untouched = b"", "", False
    with suppress(OSError, InputError, soundfile.LibsndfileError, TypeError):
        if not path.is_file():
            return Metadata()
        with path.open("rb") as file:
            if (magic := read_at(file, 0, 4)) in LAYOUTS:
                untouched = read_at(file, _AUDIOMOTH_DATA_AT, 4) == b"data"
                guano = next(audio_chunks(path, file, path.stat().st_size)).guano
            if magic in (*LAYOUTS, b"fLaC"):
                file.seek(0)
                with soundfile.SoundFile(file) as sound:
                    comment = sound.comment
    return Metadata(guano, comment, untouched and "AudioMoth" in comment)


def trigger_gaps(
    path: Path, metadata: Metadata, read: bool = True
) -> list[tuple[float, float, float]] | None:
    """The start and end in the file of each gap's marker, and the further seconds that it stands for.

    None if the file is triggered but has lost its markers, so that no time within it can be known.
    """
    named = bool(_TRIGGERED_NAME.search(path.name))
    if not (named or _TRIGGER_SETTING.search(metadata.comment)):
        return []
    try:
        gaps = _markers(path) if read else []
    except InputError:
        return None
    return None if named and not gaps and not metadata.audiomoth_header else gaps


def _markers(path: Path) -> list[tuple[float, float, float]]:
    sound = open_recording(path)
    gaps, rest, first = [], np.empty(0, np.float32), 0
    for block in sound.blocks(0, sound.frames):
        samples = np.concatenate([rest, block[:, 0] * 2**15])
        edges = np.flatnonzero(np.diff(samples == 0, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2]
        for at in (starts[(ends - starts >= _BLOCK - _BITS) & (starts >= _BITS)] - _BITS).tolist():
            bits = samples[at : at + _BITS]
            if (np.abs(bits) == 1).all() and (count := int((bits > 0) @ 2 ** np.arange(_BITS))):
                frames = (first + at, first + at + _BLOCK, (count - 1) * _BLOCK)
                gaps.append((frames[0] / sound.rate, frames[1] / sound.rate, frames[2] / sound.rate))
        rest = samples[-(_BLOCK - 1) :]
        first += len(samples) - len(rest)
    return gaps

"""The built-in demo: synthetic clips, written to the cache the first time that they are needed."""

import io
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock

from bioacoustic import console
from bioacoustic.data import synthesis
from bioacoustic.data.cache import cache_folder
from bioacoustic.errors import InputError
from bioacoustic.storage import digest, file_digest, write_bytes, write_csv

SESSIONS = 10
CLIPS_PER_CLASS_AND_SESSION = 5
_SEED = 0


def demo_table() -> Path:
    """The demo's table of `file`, `label` and `group`. Its clips lie beside it, in a folder per class."""
    folder = cache_folder() / "demo" / _generator_digest()
    table = folder / "clips.csv"
    clips = list(product(synthesis.CALLS, range(SESSIONS), range(CLIPS_PER_CLASS_AND_SESSION)))
    files = [f"{label}/{_session_name(session)}_{take}.wav" for label, session, take in clips]
    if table.exists() and all((folder / file).exists() for file in files):
        return table
    with _locked(folder):
        for index, (label, session, _) in enumerate(console.track(clips, "Making the demo", len(clips))):
            if not (folder / files[index]).exists():
                write_bytes(folder / files[index], _wav(label, session, index))
        if not table.exists():
            rows = [(label, _session_name(session)) for label, session, _ in clips]
            write_csv(table, pd.DataFrame(rows, files, ["label", "group"]).reset_index(names="file"))
    return table


def _session_name(session: int) -> str:
    return f"session{session:02}"


def _wav(label: str, session: int, index: int) -> bytes:
    conditions = synthesis.Session.draw(np.random.default_rng([_SEED, 0, session]))
    samples = synthesis.synthesise(label, conditions, np.random.default_rng([_SEED, 1, index]))
    wav = io.BytesIO()
    soundfile.write(wav, samples, synthesis.SAMPLE_RATE, "PCM_16", format="WAV")
    return wav.getvalue()


def _locked(folder: Path) -> AbstractContextManager:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".lock").acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write the demo in {folder}: {error.strerror}. Set BIOACOUSTIC_CACHE to another folder."
        ) from error


def _generator_digest() -> str:
    return digest(file_digest(Path(__file__)), file_digest(Path(synthesis.__file__)), np.__version__)[:12]

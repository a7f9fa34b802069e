"""The built-in demo: synthetic clips and recordings, written to the cache when they are first needed."""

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
from bioacoustic.sources import Sources
from bioacoustic.storage import digest, write_bytes, write_csv, write_text

SESSIONS = 10
CLIPS_PER_CLASS_AND_SESSION = 5
RECORDINGS = 3
_SEED = 0
_QUIET = "ambient_noise"
_SCRIPT = [_QUIET, _QUIET, "sperm_whale_clicks", _QUIET, _QUIET, "dolphin_clicks"] * 4 + [_QUIET]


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
                write_bytes(folder / files[index], _wav(_clip(label, session, index)))
        if not table.exists():
            rows = [(label, _session_name(session)) for label, session, _ in clips]
            write_csv(table, pd.DataFrame(rows, files, ["label", "group"]).reset_index(names="file"))
    return table


def demo_recordings() -> Path:
    """The demo for detectors: a folder of recordings, each with its Audacity labels beside it."""
    folder = cache_folder() / "demo" / f"recordings-{_generator_digest()}"
    for number in range(1, RECORDINGS + 1):
        audio = folder / f"202406{number:02}_060000.wav"
        if not (audio.exists() and audio.with_suffix(".txt").exists()):
            with _locked(folder):
                _complete_recording(audio, np.random.default_rng(number))
    return folder


def _complete_recording(audio: Path, random: np.random.Generator) -> None:
    """Write only what is missing: Windows cannot replace a file that another process is reading."""
    session = synthesis.Session.draw(random)
    parts = [synthesis.synthesise(label, session, random) for label in _SCRIPT]
    if not audio.exists():
        write_bytes(audio, _wav(np.concatenate(parts)))
    if not (labels := audio.with_suffix(".txt")).exists():
        edges = np.cumsum([0, *map(len, parts)]) / synthesis.SAMPLE_RATE
        calls = [(edges[i], edges[i + 1], label) for i, label in enumerate(_SCRIPT) if label != _QUIET]
        write_text(labels, "".join("{:.3f}\t{:.3f}\t{}\n".format(*call) for call in calls))


def _session_name(session: int) -> str:
    return f"session{session:02}"


def _clip(label: str, session: int, index: int) -> np.ndarray:
    conditions = synthesis.Session.draw(np.random.default_rng([_SEED, 0, session]))
    return synthesis.synthesise(label, conditions, np.random.default_rng([_SEED, 1, index]))


def _wav(samples: np.ndarray) -> bytes:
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
    return digest(Sources(Path(__file__), Path(synthesis.__file__)).code_digest(), np.__version__)[:12]

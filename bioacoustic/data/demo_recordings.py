"""The demo for detectors: synthetic recordings with Audacity labels, kept in the cache."""

import io
from pathlib import Path

import numpy as np
import soundfile

from bioacoustic.data import synthesis
from bioacoustic.data.cache import cache_folder
from bioacoustic.storage import digest, file_digest, write_bytes, write_text

RECORDINGS = 3
_QUIET = "ambient_noise"
_SCRIPT = [_QUIET, _QUIET, "sperm_whale_clicks", _QUIET, _QUIET, "dolphin_clicks"] * 4 + [_QUIET]


def demo_recordings() -> Path:
    """The folder that holds the recordings, each with its labels beside it."""
    version = digest(file_digest(Path(__file__)), file_digest(Path(synthesis.__file__)), np.__version__)
    folder = cache_folder() / "demo" / f"recordings-{version[:12]}"
    for number in range(1, RECORDINGS + 1):
        audio = folder / f"202406{number:02}_060000.wav"
        if audio.exists() and audio.with_suffix(".txt").exists():
            continue
        random = np.random.default_rng(number)
        session = synthesis.Session.draw(random)
        parts = [synthesis.synthesise(label, session, random) for label in _SCRIPT]
        edges = np.cumsum([0, *map(len, parts)]) / synthesis.SAMPLE_RATE
        wav = io.BytesIO()
        soundfile.write(wav, np.concatenate(parts), synthesis.SAMPLE_RATE, "PCM_16", format="WAV")
        write_bytes(audio, wav.getvalue())
        calls = [(edges[i], edges[i + 1], label) for i, label in enumerate(_SCRIPT) if label != _QUIET]
        write_text(audio.with_suffix(".txt"), "".join("{:.3f}\t{:.3f}\t{}\n".format(*call) for call in calls))
    return folder

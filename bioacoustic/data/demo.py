"""The built-in demo: synthetic clips, written to the cache the first time that they are needed."""

import io
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from bioacoustic import console
from bioacoustic.data import synthesis
from bioacoustic.data.cache import cache_folder
from bioacoustic.storage import digest, file_digest, write_bytes, write_csv

SESSIONS = 10
CLIPS_PER_CLASS_AND_SESSION = 5
_SEED = 0


def demo_table() -> Path:
    """The demo's table of `file`, `label` and `group`. Its clips lie beside it, in a folder per class."""
    folder = cache_folder() / "demo" / _generator_digest()
    table = folder / "clips.csv"
    clips = list(product(synthesis.CALLS, range(SESSIONS), range(CLIPS_PER_CLASS_AND_SESSION)))
    rows = [
        (f"{label}/session{session:02}_{take}.wav", label, f"session{session:02}")
        for label, session, take in clips
    ]
    # Each file is seeded alone and appears whole, so processes that race write the same thing.
    missing = [index for index, (file, _, _) in enumerate(rows) if not (folder / file).exists()]
    for index in console.track(missing, "Synthesising the demo", len(missing)) if missing else ():
        label, session, _ = clips[index]
        conditions = synthesis.Session.draw(np.random.default_rng([_SEED, 0, session]))
        samples = synthesis.synthesise(label, conditions, np.random.default_rng([_SEED, 1, index]))
        wav = io.BytesIO()
        soundfile.write(wav, samples, synthesis.SAMPLE_RATE, "PCM_16", format="WAV")
        write_bytes(folder / rows[index][0], wav.getvalue())
    if not table.exists():
        write_csv(table, pd.DataFrame(rows, columns=["file", "label", "group"]))
    return table


def _generator_digest() -> str:
    return digest(file_digest(Path(__file__)), file_digest(Path(synthesis.__file__)), np.__version__)[:12]

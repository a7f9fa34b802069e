"""Measuring every clip before training: whether it decodes, what it holds and which clips are its copies."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.fft
import soundfile

from bioacoustic import console
from bioacoustic.audio import decode
from bioacoustic.audio.silence import trim_silence
from bioacoustic.audio.spectrum import peak_frequency
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.cache import DiskCache
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.copies import find_copies
from bioacoustic.data.landmarks import LANDMARK, landmarks
from bioacoustic.data.reader import ClipReader
from bioacoustic.errors import InputError, listing
from bioacoustic.sources import Sources
from bioacoustic.storage import digest

_FFT = 1024
_WINDOW = np.hanning(_FFT).astype(np.float32)
# Mel-like bands, the same for every rate. They are dense enough that a 1 kHz recording has about thirty.
_BAND_EDGES_HZ = 100 * (np.geomspace(1, 2501, 129) - 1)
_MAX_FRAMES = 16_384
_FLOOR_FRAMES = 200
_NO_SOUND_DB = -200.0
_BANDWIDTH_DB = 70
_CLIPPED_SHARE = 0.001
_FACTS = {
    "sample_rate": int,
    "seconds": float,
    "sound_seconds": float,
    "bandwidth": float,
    "peak_hz": float,
    "dead_channel": bool,
    "truncated": bool,
    "silent": bool,
    "clipped": bool,
}
_UNMEASURED: dict[str, np.ndarray] = {
    "facts": np.zeros(len(_FACTS)),
    "floor": np.full(len(_BAND_EDGES_HZ) - 1, _NO_SOUND_DB, np.float32),
    "content": np.zeros(16, np.uint8),
    "landmarks": np.zeros(0, np.uint8),
}

Entry = dict[str, np.ndarray]


@dataclass(frozen=True)
class Survey:
    table: pd.DataFrame
    """A row per clip: `problem` (why it cannot be read, or ""), `sample_rate`, `seconds`, `sound_seconds`
    (without digital silence at the ends), `bandwidth`, `peak_hz`, `dead_channel`, `truncated`, `silent`, `clipped`."""
    floor: np.ndarray
    """The noise floor in dB, `[clips, bands]`."""
    copies: np.ndarray
    """Equal for clips that share audio, even if cut, re-encoded, resampled or changed in gain."""
    identical: np.ndarray
    """Equal for clips that hold the very same samples."""

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero(self.table["problem"] == "")

    def select(self, rows: np.ndarray) -> "Survey":
        table = self.table.iloc[rows].reset_index(drop=True)
        return Survey(table, self.floor[rows], self.copies[rows], self.identical[rows])


def survey(clips: ClipSet, reader: ClipReader) -> Survey:
    """Measure every clip. One that cannot be read gets a `problem`, and stops nothing."""
    problems, entries = zip(*console.track(_entries(reader), "Checking audio", len(clips)), strict=True)
    found = {name: np.stack([entry[name] for entry in entries]) for name in ("facts", "floor", "content")}
    table = pd.DataFrame(found["facts"], columns=list(_FACTS)).astype(_FACTS)
    table.insert(0, "problem", problems)

    identical = np.unique(found["content"], axis=0, return_inverse=True)[1].ravel()
    # Silent clips do not count as copies, or they would link unrelated recordings.
    alone = ((table["problem"] != "") | table["silent"]).to_numpy()
    identical[alone] = len(clips) + np.flatnonzero(alone)
    copies = find_copies(identical, [entry["landmarks"].view(LANDMARK) for entry in entries], table, reader)
    return Survey(table, found["floor"], copies, identical)


def usable(clips: ClipSet, settings: DataSettings) -> tuple[ClipSet, ClipReader, Survey]:
    """The clips that can be read. Bad files are refused all at once, unless the settings skip them."""
    reader = ClipReader(clips, settings.channel)
    found = survey(clips, reader)
    good = found.readable
    bad = found.table["problem"] != ""
    if bad.any():
        causes = "\n".join(f"  {problem}" for problem in found.table["problem"][bad].unique())
        if not len(good):
            raise InputError(f"None of the clips can be read:\n{causes}")
        count = f"{bad.sum():,} of {len(clips):,} clips"
        if not settings.skip_bad_files:
            raise InputError(
                f"{count} cannot be read:\n{causes}\n"
                "Repair or remove them, or go on without them: data.skip_bad_files=true"
            )
        kept = clips.select(good)
        note = f"Skipped {count} that cannot be read: {listing(clips.table['file'][bad].unique())}."
        if lost := sorted(set(clips.classes) - set(kept.classes)):
            note += f" No clip is left of: {listing(lost)}."
        clips, found = replace(kept, notes=[*clips.notes, note]), found.select(good)
        reader.keep(good)
    return clips, reader, found


def _measuring_code() -> str:
    """A digest of the code between a file and its measurements."""
    here = Path(__file__)
    code = Sources(here, here.with_name("landmarks.py"), Path(decode.__file__).parent).code_digest()
    return digest(code, soundfile.__libsndfile_version__, version("av"))


def _entries(reader: ClipReader) -> Iterator[tuple[str, Entry]]:
    """Each row's problem and measurements, from the cache where it has them."""
    cache = DiskCache(_measuring_code())
    probe = lru_cache(maxsize=64)(decode.probe)

    def measure_row(row: int) -> tuple[str, Entry]:
        path = Path(reader.spans[row][0])
        try:
            key = reader.key(row)
            if entry := cache.get(key):
                return "", entry
            entry = _measure(*reader.read(row), probe(path, reader.channel))
        except InputError as error:
            return str(error), _UNMEASURED
        cache.put(key, entry)
        return "", entry

    rows = range(len(reader.spans))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for first in rows[::256]:  # In batches, so that Ctrl-C need not wait for every clip.
            yield from pool.map(measure_row, rows[first : first + 256])


def _measure(samples: np.ndarray, rate: int, info: decode.AudioInfo) -> Entry:
    content = hashlib.sha256(samples.data)
    content.update(str(rate).encode())
    lowest, highest = float(samples.min()), float(samples.max())
    silent = lowest == highest
    # Clipping is a flat top at any level: recorders clip below full scale, and clips are rescaled afterwards.
    at_limit = (samples == lowest) | (samples == highest)
    flat = at_limit[1:] & (samples[1:] == samples[:-1])
    clipped = min(-lowest, highest) > 0.1 and flat.sum() > max(2, _CLIPPED_SHARE * len(samples))

    # Scaled to unit range, so that no level overflows or underflows when squared.
    scale = (highest - lowest) / 2 or 1.0
    centred = samples / np.float32(scale)
    centred -= centred.mean()
    sound = trim_silence(centred)
    power = _frame_power(sound)
    bandwidth = 0.0 if silent else _bandwidth(power, rate)
    facts = [rate, len(samples) / rate, len(sound) / rate, bandwidth, peak_frequency(power, rate)]
    return {
        "facts": np.array([*facts, info.passed_over, info.truncated, silent, clipped], float),
        "floor": _noise_floor(power, rate, scale),
        "content": np.frombuffer(content.digest()[:16], np.uint8),
        "landmarks": landmarks(centred, rate).view(np.uint8),
    }


def _frame_power(samples: np.ndarray) -> np.ndarray:
    """The power spectra of frames laid end to end, `[frames, bins]`."""
    size = min(_FFT, len(samples))
    window = _WINDOW if size == _FFT else np.hanning(size + 2)[1:-1].astype(np.float32)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    frames = _at_most(_MAX_FRAMES, frames)
    return np.abs(scipy.fft.rfft(frames * window, _FFT)) ** 2 / np.square(window).sum()


def _at_most(count: int, frames: np.ndarray) -> np.ndarray:
    return frames[:: -(-len(frames) // count)]


def _bandwidth(power: np.ndarray, rate: int) -> float:
    """The highest frequency that ever comes within `_BANDWIDTH_DB` of the loudest."""
    peaks = power.max(axis=0)
    return float(np.flatnonzero(peaks >= peaks.max() * 10 ** (-_BANDWIDTH_DB / 10))[-1] * rate / _FFT)


def _noise_floor(power: np.ndarray, rate: int, scale: float) -> np.ndarray:
    """The 10th percentile over time of the power per hertz in each band."""
    frames = _at_most(_FLOOR_FRAMES, power)
    first_bins = np.round(_BAND_EDGES_HZ * _FFT / rate).astype(int)
    first_bins = first_bins[: np.searchsorted(first_bins, _FFT // 2) + 1].clip(max=_FFT // 2)
    # A band narrower than a bin takes that bin, which is also what `reduceat` gives.
    bands = np.add.reduceat(frames, first_bins, axis=1)[:, :-1] / np.diff(first_bins).clip(min=1)
    quiet = np.sort(bands, axis=0)[len(bands) // 10] * 2 * scale**2 / rate
    floor = _UNMEASURED["floor"].copy()
    floor[: len(quiet)] = 10 * np.log10(quiet.clip(min=10 ** (_NO_SOUND_DB / 10)))
    return floor

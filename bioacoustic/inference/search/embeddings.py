"""BirdNET's embedding of every step of a recording, and of the examples. Torch is imported only to compute one."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from bioacoustic.audio.decode import resample
from bioacoustic.audio.scanning import scan
from bioacoustic.inference.search.descriptors import as_bytes
from bioacoustic.inference.search.example import Example
from bioacoustic.inference.search.query import STEP
from bioacoustic.inference.search.spectrogram import Scale
from bioacoustic.inference.search.store import Columns
from bioacoustic.pipeline.presets import BIRDNET

if TYPE_CHECKING:
    from bioacoustic.inference.birdnet.model import BirdNetModel

TABLE, EXAMPLES_TABLE = "birdnet-2.4", "birdnet-2.4-examples"
SIZE = 1024
HEARD = 150, 15_000
"""Hertz."""

_WINDOW = round(STEP * BIRDNET.sample_rate)
_LENGTH = 400
_WINDOWS_AT_ONCE = 32


def hears(scale: Scale) -> bool:
    return HEARD[0] <= scale.centre <= HEARD[1]


def embed_recording(blocks: Iterable[np.ndarray], rate: int) -> Iterator[tuple[float, Columns]]:
    """A row for each step, after the time that has been reached. The last step ends with the recording."""
    windows = scan(blocks, round(STEP * rate), round(STEP * rate))
    while batch := list(islice(windows, _WINDOWS_AT_ONCE)):
        yield batch[-1][0] / rate + STEP, {"vector": _embed([(samples, rate) for _, samples in batch])}


def embed_examples(examples: list[Example]) -> np.ndarray:
    windows = []
    for each in examples:
        size = round(STEP * each.rate)
        first = int(np.clip(each.box.middle * each.rate - size / 2, 0, max(len(each.samples) - size, 0)))
        windows.append((each.samples[first : first + size], each.rate))
    return _embed(windows)


def _embed(windows: list[tuple[np.ndarray, int]]) -> np.ndarray:
    # A short window is repeated. Padded with zeros, it would be near all other padded windows.
    whole = [np.resize(resample(*window, BIRDNET.sample_rate), _WINDOW) for window in windows]
    return as_bytes(_model().embed_windows(whole).cpu().numpy(), _LENGTH)


@cache
def _model() -> "BirdNetModel":
    from bioacoustic.inference.birdnet.model import BirdNetModel

    return BirdNetModel()

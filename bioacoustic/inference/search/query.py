"""What one class's examples become: templates that find candidates, and descriptors to compare those with."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from bioacoustic.audio.scanning import scan
from bioacoustic.errors import InputError
from bioacoustic.inference.search import descriptors
from bioacoustic.inference.search.example import Example
from bioacoustic.inference.search.extent import fitted_edges
from bioacoustic.inference.search.spectrogram import COLUMNS, MARGIN, ROWS, Scale, spectrogram
from bioacoustic.inference.search.store import Columns, Store
from bioacoustic.inference.search.templates import Templates
from bioacoustic.storage import digest, write_bytes

STEP = 3.0
"""Seconds. Each step of a recording keeps its best candidate, and has an embedding."""

# Raise this when the same examples would give other candidates or descriptors.
_VERSION = 1
_MOST_TEMPLATES = 4
_BLOCK_SECONDS, _BLOCK_SAMPLES = 60, 2**22
_LEAST_MATCH, _MOST_OVERLAP = 0.01, 0.5
_ALSO_KEPT = {0.2: 25, 0.45: 200}
"""A block also keeps up to this many candidates that match this well."""


@dataclass(frozen=True)
class Query:
    name: str
    """Stands for the examples' sound and boxes, wherever their files are."""
    templates: Templates
    boxes: np.ndarray
    """The seconds, and the lowest and highest frequency, of each template's example."""
    descriptors: np.ndarray
    """Of every example."""

    @classmethod
    def of(cls, examples: list[Example]) -> "Query":
        sizes = np.log([(each.box.seconds, max(each.box.low, 1), each.box.high) for each in examples])
        scale = Scale.of(*np.exp(np.median(sizes, axis=0)))
        patches = np.stack([_patch(each, scale) for each in examples])
        oddness = abs(sizes - np.median(sizes, axis=0)).sum(axis=1)
        typical = np.argsort(oddness, kind="stable")[:_MOST_TEMPLATES]
        boxes = np.exp(sizes[typical])
        boxes[:, 0] = np.minimum(boxes[:, 0], 1.5 * scale.seconds)
        name = digest(
            _VERSION, [(zlib.crc32(e.samples.data), e.rate, np.round(e.box, 5).tolist()) for e in examples]
        )
        return cls(name, Templates(scale, patches[typical]), boxes, _as_they_are(patches))

    @classmethod
    def load(cls, store: Store, name: str) -> "Query":
        path = store.root / "queries" / f"{name}.safetensors"
        try:
            saved = load(path.read_bytes())
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read {path}. Give the examples and the recordings again.") from error
        templates = Templates(Scale(*saved["scale"].tolist()), saved["patches"])
        return cls(name, templates, saved["boxes"], saved["descriptors"])

    def save(self, store: Store) -> None:
        arrays = {"scale": np.array(astuple(self.scale)), "patches": self.templates.patches}
        content = save(arrays | {"boxes": self.boxes, "descriptors": self.descriptors})
        write_bytes(store.root / "queries" / f"{self.name}.safetensors", content)

    @property
    def table(self) -> str:
        """The name of its candidates in the store."""
        return f"candidates-{self.name}"

    @property
    def scale(self) -> Scale:
        return self.templates.scale

    @property
    def band(self) -> tuple[float, float]:
        return round(float(self.boxes[:, 1].min()), 1), round(float(self.boxes[:, 2].max()), 1)

    def describe(self, examples: list[Example]) -> np.ndarray:
        return _as_they_are(np.stack([_patch(each, self.scale) for each in examples]))

    def candidates(self, blocks: Iterable[np.ndarray], rate: int) -> Iterator[tuple[float, Columns]]:
        """The candidates of each block of a recording, after the time that has been reached."""
        margin = int(np.ceil(self.scale.reach * rate))
        hop = max(min(_BLOCK_SECONDS * rate, _BLOCK_SAMPLES), 4 * margin)
        done, held = 0.0, None
        for block in scan(blocks, hop + 2 * margin, hop):
            if held:
                until = (held[0] + len(held[1]) - margin) / rate
                yield until, self._in_block(*held, rate, done, until)
                done = until
            held = block
        assert held
        yield (until := (held[0] + len(held[1])) / rate), self._in_block(*held, rate, done, until)

    def _in_block(self, first: int, samples: np.ndarray, rate: int, since: float, until: float) -> Columns:
        image = spectrogram(samples, rate, self.scale)
        peaks = self.templates.peaks(image.values)
        middles = first / rate + image.origin + peaks.columns * image.step
        order = np.argsort(-peaks.match, kind="stable")
        order = order[((middles >= since) & (middles < until) & (peaks.match > _LEAST_MATCH))[order]]
        good = max(min(int((peaks.match[order] >= least).sum()), most) for least, most in _ALSO_KEPT.items())
        kept = np.union1d(order[:good], order[np.unique(middles[order] // STEP, return_index=True)[1]])
        patches, (seconds, low, high) = image.patches(peaks.columns[kept]), self.boxes[peaks.template[kept]].T
        match, stretch, shift = peaks.match[kept], peaks.stretch[kept], peaks.shift[kept]
        edges = fitted_edges(
            patches, shift, self.templates.patches[0], np.outer(seconds * stretch / image.step, [-0.5, 0.5])
        )
        start, end = np.clip(middles[kept] + edges.T * image.step, 0, (first + len(samples)) / rate)
        pitch = 2 ** (shift * self.scale.octaves / ROWS)
        found = {
            "start": start,
            "end": end,
            "freq_min": np.minimum(low * pitch, 0.45 * rate).astype(np.float32),
            "freq_max": np.minimum(high * pitch, rate / 2).astype(np.float32),
            "match": match,
            "vector": descriptors.describe(patches, stretch, shift),
        }
        distinct = _distinct(start, end, match)
        return {name: values[distinct] for name, values in found.items()}


def _distinct(start: np.ndarray, end: np.ndarray, match: np.ndarray) -> np.ndarray:
    """False for a box that shares much of its time with one that matches better: one call, found twice."""
    shared = np.minimum.outer(end, end) - np.maximum.outer(start, start)
    same = shared > _MOST_OVERLAP * np.minimum.outer(end - start, end - start)
    return (end > start) & ~(same & np.less.outer(match, match)).any(axis=1)


def _patch(example: Example, scale: Scale) -> np.ndarray:
    """Around the middle of the box, or of its loudest part if it is too long to match whole."""
    image, box = spectrogram(example.samples, example.rate, scale), example.box
    middle = image.column(box.middle)
    if box.seconds > 1.5 * scale.seconds:
        level = np.convolve(image.values[:, MARGIN:-MARGIN].sum(axis=1), np.ones(COLUMNS), "same")
        first, last = image.column(box.start + scale.seconds / 2), image.column(box.end - scale.seconds / 2)
        middle = first + int(level[first : last + 1].argmax())
    return image.patches(np.array([middle]))[0]


def _as_they_are(patches: np.ndarray) -> np.ndarray:
    return descriptors.describe(patches, np.ones(len(patches)), np.zeros(len(patches)))

"""What a candidate looks like: a few views of its patch, which fail in different places."""

from functools import cache

import numpy as np
import scipy  # It loads `scipy.fft` at first use, which ranking again does not reach.

from bioacoustic.inference.search.spectrogram import COLUMNS, HEIGHT, MARGIN, PATCH, ROWS

_DIRECTIONS, _EDGE_BANDS = 6, 4
_RIPPLES = np.r_[0:10, -9:0]
_WIDE_RATES, _NEAR_RATES = 13, 5
_SHAPE_COLUMNS, _SHAPE_ROWS = 16, 16
_SIZES = {
    "edges": _DIRECTIONS * _EDGE_BANDS,
    "rhythm": len(_RIPPLES) * _WIDE_RATES,
    "texture": len(_RIPPLES) * _NEAR_RATES,
    "shape": _SHAPE_COLUMNS * _SHAPE_ROWS,
}
_ENDS = np.cumsum([0, *_SIZES.values()]).tolist()
VIEWS = {name: slice(*_ENDS[place : place + 2]) for place, name in enumerate(_SIZES)}
"""Where each view lies in a descriptor."""
SIZE = _ENDS[-1]
LENGTHS = {name: 20 * size**0.5 for name, size in _SIZES.items()}
"""The length at which each view is stored, so that its values fill a byte."""

_AT_ONCE = 32


def describe(patches: np.ndarray, stretch: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """`[patches, SIZE]` bytes. `stretch` and `shift` are how each differs from the template that it matched."""
    described = np.empty((len(patches), SIZE), np.int8)
    for first in range(0, len(patches), _AT_ONCE):
        rows = slice(first, first + _AT_ONCE)
        own = patches[rows]
        near = own[:, PATCH // 2 - COLUMNS : PATCH // 2 + COLUMNS]
        views = {
            "edges": _edges(own),
            "rhythm": _modulation(own, _WIDE_RATES),
            "texture": _modulation(near, _NEAR_RATES),
            "shape": _shape(own, stretch[rows], shift[rows]),
        }
        for name, values in views.items():
            described[rows, VIEWS[name]] = as_bytes(values.reshape(len(own), -1), LENGTHS[name])
    return described


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + np.float32(1e-12))


def as_bytes(vectors: np.ndarray, length: float) -> np.ndarray:
    """The vectors at this length, rounded to int8."""
    return np.clip(np.rint(unit(vectors) * length), -127, 127).astype(np.int8)


def _edges(patches: np.ndarray) -> np.ndarray:
    """How much the image rises in each direction, in a few bands, at any time."""
    (blur_time, slope_time), (blur_pitch, slope_pitch) = _filters(PATCH), _filters(HEIGHT)
    along, across = slope_time @ patches @ blur_pitch.T, blur_time @ patches @ slope_pitch.T
    energies = []
    for angle in np.arange(_DIRECTIONS // 2) * 2 * np.pi / _DIRECTIONS:
        slope = along * np.float32(np.cos(angle)) + across * np.float32(np.sin(angle))
        energies += [np.einsum("ptr,ptr->pr", part, part) for part in (slope.clip(min=0), slope.clip(max=0))]
    return (np.stack(energies, axis=1) @ _pooling(HEIGHT, _EDGE_BANDS)) ** 0.25


def _modulation(patches: np.ndarray, rates: int) -> np.ndarray:
    """The modulation spectrum: slopes, harmonics and repetition, wherever in the patch they lie."""
    taper = np.hanning(patches.shape[1] + 2)[1:-1, None].astype(np.float32)
    centred = (patches - patches.mean(axis=(1, 2), keepdims=True)) * taper
    spectrum = scipy.fft.fft(scipy.fft.rfft(centred, axis=1)[:, : 3 * rates + 1], axis=2)[..., _RIPPLES]
    return (_pooling(3 * rates + 1, rates).T @ np.square(abs(spectrum))) ** 0.25


def _shape(patches: np.ndarray, stretch: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """A thumbnail, brought to the example's length and pitch."""
    columns = PATCH // 2 + np.linspace(-0.75, 0.75, _SHAPE_COLUMNS) * COLUMNS * stretch[:, None]
    rows = MARGIN + np.linspace(0, ROWS - 1, _SHAPE_ROWS) + shift[:, None]
    small = _triangles(columns, PATCH, 2) @ patches @ _triangles(rows, HEIGHT, 1.6).transpose(0, 2, 1)
    return small - small.mean(axis=(1, 2), keepdims=True)


def _triangles(centres: np.ndarray, size: int, reach: float) -> np.ndarray:
    """Weights over `size` places, which fall to 0 at `reach` from each centre."""
    return np.maximum(1 - abs(centres[..., None] - np.arange(size)) / reach, 0).astype(np.float32)


@cache
def _pooling(size: int, parts: int) -> np.ndarray:
    return _triangles((np.arange(parts) + 0.5) * size / parts - 0.5, size, size / parts).T


@cache
def _filters(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that blur, and that blur and differentiate."""
    blur = _triangles(np.arange(size), size, 2.5)
    blur /= blur.sum(axis=1, keepdims=True)
    return blur, np.gradient(blur, axis=0)

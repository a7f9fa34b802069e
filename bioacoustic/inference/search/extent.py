"""Fitting a candidate's start and end to its sound, since calls of one kind differ in length."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bioacoustic.inference.search.spectrogram import COLUMNS, HEIGHT, MARGIN, PATCH

_SHARE, _PAUSE = 0.15, 3
"""A call lasts while it has this share of its peak, with pauses of up to this many columns."""
_NOISE, _CLEAR = 0.08, 0.25
"""The level that noise reaches, and the lowest peak that has edges to find."""
_MOST_SLACK, _FEWEST_COLUMNS = 4, 4
_MIDDLE = PATCH // 2


def fitted_edges(
    patches: np.ndarray, shift: np.ndarray, example: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """`[patches, 2]`, in columns from each middle. A faint sound keeps its `given` edges.

    `shift` is each one's pitch above the example's, in rows.
    A box leaves as much room around its sound as the example's box does.
    """
    bands = np.zeros(HEIGHT, np.float32)
    bands[MARGIN:-MARGIN] = example[_MIDDLE - COLUMNS // 2 : _MIDDLE + COLUMNS // 2, MARGIN:-MARGIN].mean(
        axis=0
    )
    bands = np.convolve(bands, np.ones(7, np.float32), "same")
    bands /= bands.sum() + 1e-9
    shifted = np.pad(bands, MARGIN)[MARGIN + np.arange(HEIGHT) - shift[:, None]]
    edges, peaks = _edges(np.concatenate([[example @ bands], np.einsum("ptr,pr->pt", patches, shifted)]))
    slack = np.clip(np.array([-COLUMNS, COLUMNS]) / 2 - edges[0], -_MOST_SLACK, _MOST_SLACK)
    edges = edges[1:] + slack
    clear = (peaks[1:] > _CLEAR) & (edges[:, 1] - edges[:, 0] > _FEWEST_COLUMNS)
    return np.where(clear[:, None], edges, given)


def _edges(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges and the height of the sound at the middle of each row."""
    levels = sliding_window_view(np.pad(levels, ((0, 0), (1, 1)), mode="edge"), 3, axis=1) @ [0.25, 0.5, 0.25]
    levels -= np.sort(levels, axis=1)[:, PATCH // 5, None]
    near = slice(_MIDDLE - COLUMNS // 3, _MIDDLE + COLUMNS // 3 + 1)
    rows, peak = np.arange(len(levels)), near.start + levels[:, near].argmax(axis=1)
    loud = levels > np.maximum(_SHARE * levels[rows, peak, None], _NOISE)
    held = sliding_window_view(np.pad(loud, ((0, 0), (_PAUSE, 0))), _PAUSE + 1, axis=1).any(axis=2)
    sounds = np.cumsum(~held, axis=1)
    own = loud & (sounds == sounds[rows, peak, None])
    edges = np.column_stack([own.argmax(axis=1) - 0.5, PATCH - own[:, ::-1].argmax(axis=1) - 0.5])
    return edges - _MIDDLE, levels[rows, peak]

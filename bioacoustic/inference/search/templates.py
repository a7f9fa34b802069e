"""Normalised cross-correlation of a spectrogram with examples, each at several lengths and pitches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from bioacoustic.inference.search.spectrogram import COLUMNS, HEIGHT, MARGIN, PATCH, ROWS, Scale

STRETCHES = (0.7, 0.84, 1.0, 1.19, 1.41)

_MOST_OCTAVES = 0.25
_CONTEXT = 1.8
"""A template is this much longer than the call, so that a longer sound does not match it."""
_PENALTY = 0.04
"""The share of its correlation that the largest stretch, or the largest shift, loses."""
_ANY_SOUND = 0.5
"""The weight of a plain block in the example's band. It keeps a box on the sound where the shapes differ."""
_LENGTH = int(COLUMNS * _CONTEXT * max(STRETCHES)) | 1
_FFT_COLUMNS = 256
_COLUMNS_AT_ONCE = 4096


@dataclass(frozen=True)
class Peaks:
    columns: np.ndarray
    match: np.ndarray
    """The correlation, at most 1."""
    template: np.ndarray
    stretch: np.ndarray
    shift: np.ndarray
    """In rows."""


@dataclass(frozen=True)
class Templates:
    scale: Scale
    patches: np.ndarray
    """`[templates, PATCH, HEIGHT]`, each centred on an example."""

    def peaks(self, image: np.ndarray) -> Peaks:
        """The columns that match better than all others within half a call."""
        padded = np.pad(image, ((_LENGTH // 2, _LENGTH // 2), (0, 0)), mode="symmetric")
        best, variant = np.empty(len(image), np.float32), np.empty(len(image), int)
        for first in range(0, len(image), _COLUMNS_AT_ONCE):
            scores = self._correlations(padded[first : first + _COLUMNS_AT_ONCE + _LENGTH - 1])
            variant[first : first + len(scores)] = chosen = scores.argmax(axis=1)
            best[first : first + len(scores)] = scores[np.arange(len(scores)), chosen]
        around = sliding_window_view(np.pad(best, COLUMNS // 2), COLUMNS + 1)
        columns = np.flatnonzero(around.argmax(axis=1) == COLUMNS // 2)
        shape = len(self.patches), len(STRETCHES), len(self._shifts)
        template, stretch, shift = np.unravel_index(variant[columns], shape)
        return Peaks(columns, best[columns], template, np.array(STRETCHES)[stretch], self._shifts[shift])

    def _correlations(self, image: np.ndarray) -> np.ndarray:
        """`[columns, templates × stretches × shifts]`, for the columns that have a whole template around them."""
        count, step = len(image) - _LENGTH + 1, _FFT_COLUMNS - _LENGTH + 1
        padded = np.pad(image, ((0, -count % step), (0, 0)))
        blocks = sliding_window_view(padded, _FFT_COLUMNS, axis=0)[::step].transpose(2, 0, 1)
        products = scipy.fft.irfft(scipy.fft.rfft(blocks, axis=0) @ self._spectra, axis=0)[:step]
        products = products.transpose(1, 0, 2).reshape(
            -1, len(self.patches), len(STRETCHES), len(self._shifts)
        )
        return (products[:count] / self._deviations(image, count)[:, None]).reshape(count, -1)

    def _deviations(self, image: np.ndarray, count: int) -> np.ndarray:
        """`[columns, stretches, shifts]`: the norm of what lies under each template, less its mean."""
        rows = np.arange(HEIGHT)[:, None] - MARGIN - self._shifts
        inside = ((rows >= 0) & (rows < ROWS)).astype(np.float32)
        totals = np.zeros((2, len(image) + 1, len(self._shifts)))
        np.cumsum([image @ inside, np.square(image) @ inside], axis=1, dtype=float, out=totals[:, 1:])
        deviations = np.empty((count, len(STRETCHES), len(self._shifts)), np.float32)
        for place, width in enumerate(map(_width, STRETCHES)):
            first = (_LENGTH - width) // 2
            sums, squares = totals[:, first + width :][:, :count] - totals[:, first:][:, :count]
            deviations[:, place] = squares - sums**2 / (width * ROWS)
        return np.sqrt(np.maximum(deviations, 1e-3))

    @cached_property
    def _shifts(self) -> np.ndarray:
        most = min(round(_MOST_OCTAVES * ROWS / self.scale.octaves), MARGIN)
        return np.arange(-most, most + 1)

    @cached_property
    def _spectra(self) -> np.ndarray:
        """`[frequencies, HEIGHT, variants]`"""
        kernels = np.zeros(
            (_LENGTH, HEIGHT, len(self.patches), len(STRETCHES), len(self._shifts)), np.float32
        )
        for place, stretch in enumerate(STRETCHES):
            width = _width(stretch)
            wanted = PATCH // 2 + (np.arange(width) - width // 2) / stretch
            weights = np.maximum(1 - abs(wanted[:, None] - np.arange(PATCH)), 0)
            cut = weights @ self.patches[:, :, MARGIN:-MARGIN]
            inside = abs(wanted - PATCH // 2) <= COLUMNS / 2
            cut = _standard(
                _standard(cut) + _ANY_SOUND * _standard(inside[:, None] * cut.mean(axis=1, keepdims=True))
            )
            for at, shift in enumerate(self._shifts):
                octaves = shift * self.scale.octaves / ROWS
                far = (np.log(stretch) / np.log(max(STRETCHES))) ** 2 + (octaves / _MOST_OCTAVES) ** 2
                under = kernels[(_LENGTH - width) // 2 :, MARGIN + shift :, :, place, at]
                under[:width, :ROWS] = cut.transpose(1, 2, 0) * (1 - _PENALTY * far)
        return scipy.fft.rfft(kernels.reshape(_LENGTH, HEIGHT, -1), _FFT_COLUMNS, axis=0).conj()


def _width(stretch: float) -> int:
    return int(COLUMNS * _CONTEXT * stretch) | 1


def _standard(images: np.ndarray) -> np.ndarray:
    images = images - images.mean(axis=(1, 2), keepdims=True)
    return images / (np.linalg.norm(images, axis=(1, 2), keepdims=True) + 1e-9)

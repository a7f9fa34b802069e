"""How far a sound is from all that a model trained on.

A window is seen in two views: the frozen prefix's features, and the shape of its spectrum. Neither is learned,
so a held-out training group lies as far from the rest as a new group will.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import scipy.fft
import torch
from torch import Tensor

from bioacoustic.errors import InputError, first_line
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.heads.pooling import summarise
from bioacoustic.pipeline.padding import Streams
from bioacoustic.pipeline.scaling import DAMPING, Scaler

_NEIGHBOURS, _SPACING_NEIGHBOURS = 3, 5
_FFT, _FRAMES, _BANDS = 1024, 32, 64
_TAPER = np.hanning(_FFT).astype(np.float32)
_FLOOR = 1e-13
"""Of the band's power. It is below a 16-bit recorder's noise, so an empty band differs from a quiet one."""
_LEAST_DISTANCE = 1e-2
"""In standard deviations. Anything less is rounding."""
_VIEWS = ("features", "spectra")


def pooled_features(streams: Streams) -> Tensor:
    """The mean and maximum over time of each of the frozen prefix's features, `[windows, features]`."""
    pooled = [
        summarise(values.reshape(len(values), -1, values.shape[-1]).float().mT, lengths, statistic)
        for values, lengths in streams
        for statistic in ("mean", "max")
    ]
    return torch.cat(pooled, dim=1)


def spectrum_shape(window: np.ndarray, context: Context) -> np.ndarray:
    """The mean and the median spectrum in the model's band, each in dB about its average, so without the gain."""
    size = min(_FFT, len(window))
    starts = np.linspace(0, len(window) - size, min(_FRAMES, -(-2 * len(window) // size))).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(window, size)[starts]
    frames -= frames.mean()
    frames /= np.abs(frames).max() or 1
    frames *= _TAPER if size == _FFT else np.hanning(size + 2)[1:-1]
    low, high = (int(hertz * _FFT / context.sample_rate) for hertz in (context.low_hz, context.high_hz))
    power = np.square(np.abs(scipy.fft.rfft(frames, _FFT)[:, low + 1 : max(high, low + 1) + 1]))
    spectra = np.stack([power.mean(axis=0), np.sort(power, axis=0)[len(power) // 2]])
    count = min(_BANDS, power.shape[1])
    bands = np.add.reduceat(spectra, np.arange(count) * power.shape[1] // count, axis=1)
    decibels = 10 * np.log10(bands / (bands[0].sum() or 1) + _FLOOR)
    return (decibels - decibels.mean(axis=1, keepdims=True)).ravel().astype(np.float32)


@dataclass(frozen=True)
class Neighbours:
    """Training windows in one view, standardised."""

    mean: Tensor
    scale: Tensor
    points: Tensor
    """In half precision, as they are stored."""
    spacing: Tensor
    """Each point's distance to its nearest points in other groups, to the power `local`."""

    @classmethod
    def of(cls, rows: Tensor, groups: Tensor, local: float) -> "Neighbours":
        """`local` is from 0, for plain distances, to 1, for distances in units of the nearby points' spacing."""
        scaler = Scaler(rows.shape[1])
        scaler.fit(rows, DAMPING)
        points = scaler(rows).half()
        apart = _distances(points.float(), points.float()).masked_fill_(groups[:, None] == groups, torch.inf)
        nearest = apart.topk(min(_SPACING_NEIGHBOURS, len(rows)), largest=False).values
        spacing = nearest.nan_to_num(posinf=torch.nan).nanmean(dim=1).nan_to_num(1.0)
        return cls(scaler.mean, scaler.scale, points, spacing**local)

    @cached_property
    def _points(self) -> Tensor:
        return self.points.float()

    def distance(self, rows: Tensor) -> Tensor:
        """The log distance to the nearest points. It counts for less where the points themselves lie far apart."""
        apart = _distances((rows - self.mean) / self.scale, self._points)
        nearest, places = apart.topk(min(_NEIGHBOURS, len(self.points)), largest=False)
        return (nearest.mean(dim=1) / self.spacing[places].mean(dim=1)).log()


def _distances(rows: Tensor, points: Tensor) -> Tensor:
    """The root mean square difference of each row from each point."""
    return torch.cdist(rows, points).div_(rows.shape[1] ** 0.5).clamp_(min=_LEAST_DISTANCE)


@dataclass(frozen=True)
class Familiar:
    """A sample of what a model trained on, and how far from it a sound may lie."""

    columns: Tensor
    """Which of `pooled_features` are used."""
    features: Neighbours
    spectra: Neighbours
    weights: Tensor
    """Of the two views."""
    limits: Tensor
    """For one window, and for the mean of a clip's windows."""

    def novelty(self, features: Tensor, spectra: Tensor, counts: np.ndarray) -> np.ndarray:
        """How far past the limit each clip of `counts` windows lies. Above 0, it is unfamiliar."""
        views = [self.features.distance(features), self.spectra.distance(spectra)]
        distances = clip_means((torch.stack(views, dim=1) @ self.weights).numpy(), counts)
        return distances - np.where(counts == 1, *self.limits.numpy())

    def to_bytes(self) -> bytes:
        tensors = {"columns": self.columns, "weights": self.weights, "limits": self.limits}
        for view in _VIEWS:
            own = getattr(self, view)
            tensors |= {f"{view}.{name}": getattr(own, name) for name in Neighbours.__dataclass_fields__}
        return safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()})

    @cached_property
    def checksum(self) -> str:
        return _checksum(self.to_bytes())

    @classmethod
    def load(cls, path: Path, checksum: str) -> "Familiar":
        try:
            content = path.read_bytes()
            if _checksum(content) != checksum:
                raise InputError(f"{path} is damaged, or belongs to another model.")
            tensors = safetensors.torch.load(content)
            features, spectra = (
                Neighbours(*(tensors[f"{view}.{name}"] for name in Neighbours.__dataclass_fields__))
                for view in _VIEWS
            )
            return cls(tensors["columns"], features, spectra, tensors["weights"], tensors["limits"])
        except (KeyError, OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def clip_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.cumsum(counts) - counts) / counts

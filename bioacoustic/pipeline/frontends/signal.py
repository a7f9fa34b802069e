"""The signal processing that front ends share."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Context, Frontend
from bioacoustic.pipeline.padding import centre_rows, standardize_rows, zero_padding

FftSize = Annotated[int, Field(ge=16, le=2**16)]
Bands = Annotated[int, Field(ge=1, le=2048)]
Scale = Literal["htk", "slaney", "linear", "log", "relative"]

FRAMES_PER_WINDOW = 256
MAX_FRAMES = 2**15
MAX_SPECTRUM_VALUES = 2**26
QUIETEST_RMS = 1e-10
_BANDS_TOGETHER = 16


class ConditionedFrontend(Frontend):
    """A front end that starts with a `Conditioner`."""

    @classmethod
    def removes_level(cls, arguments: dict[str, Any]) -> bool:
        return arguments.get("normalize", True)


class Conditioner(nn.Module):
    """Removes DC offset, applies an optional Butterworth high-pass, and sets each window to unit RMS."""

    response: Tensor | None

    def __init__(self, context: Context, highpass_hz: float | None = None, order: int = 4) -> None:
        super().__init__()
        response = _highpass_response(context, highpass_hz, order) if highpass_hz else None
        self.register_buffer("response", response, persistent=False)

    def forward(self, waves: Tensor, lengths: Tensor) -> Tensor:
        # Subtract the first sample first. The mean alone leaves a rounding error, which scaling would amplify.
        waves = waves - waves[:, :1]
        if self.response is not None:
            waves = convolve(centre_rows(waves, lengths), self.response)
        return standardize_rows(waves, lengths, QUIETEST_RMS)


def _highpass_response(context: Context, cutoff_hz: float, order: int) -> Tensor:
    """The filter's impulse response, cut off at float32's precision. Convolution is fast on batches."""
    from scipy import signal

    if cutoff_hz >= context.sample_rate / 2:
        raise SettingError("highpass_hz", f"must be below half the sample rate of {context.sample_rate} Hz.")
    sections = signal.butter(order, cutoff_hz, "highpass", fs=context.sample_rate, output="sos")
    response = signal.sosfilt(sections, signal.unit_impulse(context.window))
    remaining = np.cumsum(np.abs(response)[::-1])[::-1]
    return torch.tensor(response[remaining > 1e-7], dtype=torch.float32)


def convolve(waves: Tensor, response: Tensor) -> Tensor:
    """Causal convolution by overlap-save, in blocks small enough to stay in the processor's cache."""
    history = len(response) - 1
    size = max(4096, 2 ** math.ceil(math.log2(4 * len(response))))
    fresh = size - history
    blocks = nn.functional.pad(waves, (history, fresh - 1)).unfold(-1, size, fresh)
    filtered = torch.fft.irfft(torch.fft.rfft(blocks).mul_(torch.fft.rfft(response, size)), size)
    return filtered[..., history:].flatten(1)[:, : waves.shape[-1]]


def choose_hop(context: Context, hop: int | None) -> int:
    hop = hop or max(1, math.ceil(context.window / (FRAMES_PER_WINDOW - 0.5)))
    if context.window // hop > MAX_FRAMES:
        raise SettingError(
            "hop", f"gives over {MAX_FRAMES:,} frames a window. Raise it, or lower data.window."
        )
    return hop


class BandPower(nn.Module):
    """Power in triangular bands, scaled so that white noise of unit RMS gives 1 in each."""

    taper: Tensor

    def __init__(
        self, context: Context, bands: int, n_fft: int | None, hop: int | None, scale: Scale
    ) -> None:
        super().__init__()
        self.hop = choose_hop(context, hop)
        self.n_fft = n_fft or min(2**16, max(512, 2 ** round(math.log2(2 * self.hop))))
        if self.n_fft * (context.window // self.hop) > MAX_SPECTRUM_VALUES:
            raise SettingError("n_fft", f"gives over {MAX_SPECTRUM_VALUES:,} values a window. Raise the hop.")
        taper = torch.hann_window(self.n_fft)
        filters = triangles(band_edges(context, bands, scale), context.sample_rate, self.n_fft)
        self.groups = nn.ModuleList(
            map(_BandGroup, np.split(filters, range(_BANDS_TOGETHER, bands, _BANDS_TOGETHER)))
        )
        self.register_buffer("taper", taper / taper.norm(), persistent=False)

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Zeros at the edges, as in a padded batch, so that a clip's frames never depend on its neighbours.
        edged = nn.functional.pad(waves, (self.n_fft // 2, self.n_fft - self.n_fft // 2))
        spectrum = torch.fft.rfft(edged.unfold(-1, self.n_fft, self.hop) * self.taper)
        squares = torch.view_as_real(spectrum).flatten(2).square_()
        power = torch.cat([group(squares) for group in self.groups], dim=2)
        frames = lengths // self.hop + 1
        return zero_padding(power.transpose(1, 2), frames), frames


class _BandGroup(nn.Module):
    """Neighbouring bands, which need only a few of the bins. A bin is its squared real and imaginary parts."""

    filters: Tensor

    def __init__(self, filters: np.ndarray) -> None:
        super().__init__()
        filters = filters.repeat(2, axis=1)
        self.used = slice(*(np.flatnonzero(filters.any(axis=0))[[0, -1]] + [0, 1]).tolist())
        self.register_buffer("filters", torch.tensor(filters[:, self.used].T).float(), persistent=False)

    def forward(self, squares: Tensor) -> Tensor:
        return squares[..., self.used] @ self.filters


def band_edges(context: Context, bands: int, scale: Scale) -> np.ndarray:
    """`bands + 2` frequencies: each band's centre, and one more at either end."""
    low, high, count = context.low_hz, context.high_hz, bands + 2
    if scale == "linear":
        return np.linspace(low, high, count)
    if scale == "log":
        return np.geomspace(max(low, high / 512), high, count)
    if scale in ("htk", "relative"):
        knee = 700 if scale == "htk" else high / 4
        return np.geomspace(low + knee, high + knee, count) - knee
    # Slaney's scale is linear up to 15 mels at 1 kHz, and logarithmic above.
    step = math.log(6.4) / 27
    ends = [hz * 0.015 if hz < 1000 else 15 + math.log(hz / 1000) / step for hz in (low, high)]
    mels = np.linspace(ends[0], ends[1], count)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * step))


def triangles(edges: np.ndarray, sample_rate: int, n_fft: int) -> np.ndarray:
    """`[bands, bins]` filters that sum to 1. Each side spans at least one bin, so that none is empty."""
    offsets = np.fft.rfftfreq(n_fft, 1 / sample_rate) - edges[1:-1, None]
    sides = np.maximum(np.diff(edges), sample_rate / n_fft)[:, None]
    filters = np.maximum(0, 1 - np.where(offsets < 0, -offsets / sides[:-1], offsets / sides[1:]))
    return filters / filters.sum(axis=1, keepdims=True)


def decibels(power: Tensor, range_db: float) -> Tensor:
    """Power in dB, floored at `range_db` below each row's peak."""
    level = 10 * torch.log10(power.clamp(min=1e-10))
    return torch.maximum(level, level.amax((1, 2), keepdim=True) - range_db)

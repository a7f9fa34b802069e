"""Mel spectrograms, compressed by a logarithm or by PCEN."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.frontends.signal import (
    BandPower,
    Bands,
    ConditionedFrontend,
    Conditioner,
    FftSize,
    Scale,
    decibels,
)
from bioacoustic.pipeline.padding import mask_like
from bioacoustic.registry import register

FilterOrder = Annotated[int, Field(ge=1, le=16)]
_SMOOTHING_BLOCK = 64


@register("log_mel")
class LogMel(ConditionedFrontend):
    """A mel spectrogram in decibels, with the window's peak at 0.

    `hop` and `n_fft` are in samples; left empty, they give 256 frames a window at any sample rate.
    `scale` spaces the bands, and `range_db` is the depth kept below the peak.
    `foreground` keeps only what rises above each band's median, which removes the recorder's steady noise.
    `data.tight_clips` turns it on.
    """

    def __init__(
        self,
        context: Context,
        bands: Bands = 128,
        n_fft: FftSize | None = None,
        hop: PositiveInt | None = None,
        scale: Scale = "htk",
        highpass_hz: PositiveFloat | None = None,
        highpass_order: FilterOrder = 4,
        range_db: PositiveFloat = 80.0,
        foreground: bool = False,
    ) -> None:
        super().__init__(context)
        self.condition = Conditioner(context, highpass_hz, highpass_order)
        self.power = BandPower(context, bands, n_fft, hop, scale)
        self.range_db, self.foreground = range_db, foreground or context.tight_clips
        self.levels = (-20.0, 20.0) if self.foreground else (-range_db, 0.0)

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        power, frames = self.power(self.condition(waves, lengths), lengths)
        level = decibels(power, self.range_db)
        if self.foreground:
            return (level - _median(level, frames)).relu(), frames
        return level - level.amax((1, 2), keepdim=True), frames


def _median(level: Tensor, frames: Tensor) -> Tensor:
    ordered = torch.where(mask_like(level, frames), level, torch.inf).sort().values
    return ordered.gather(2, ((frames - 1) // 2)[:, None, None].expand(-1, level.shape[1], 1))


@register("mel_pcen")
class MelPcen(ConditionedFrontend):
    """A mel spectrogram with per-channel energy normalisation, after an optional Butterworth high-pass.

    Each band is divided by its running mean over about `smoothing_frames`, raised to `gain`; then `bias` is
    added and the `power` root taken. A `gain` near 1 removes steady sound altogether. The default keeps half
    of the spectrum's shape, which tells species apart. The other arguments are `log_mel`'s.
    With `data.tight_clips`, each band is first divided by its median.
    """

    decay: Tensor

    def __init__(
        self,
        context: Context,
        bands: Bands = 128,
        n_fft: FftSize | None = None,
        hop: PositiveInt | None = None,
        scale: Scale = "htk",
        highpass_hz: PositiveFloat | None = None,
        highpass_order: FilterOrder = 4,
        gain: Annotated[float, Field(ge=0, le=1)] = 0.5,
        bias: NonNegativeFloat = 0.01,
        power: Annotated[float, Field(gt=0, le=1)] = 0.125,
        smoothing_frames: Annotated[float, Field(ge=1)] = 32.0,
    ) -> None:
        super().__init__(context)
        self.condition = Conditioner(context, highpass_hz, highpass_order)
        self.power = BandPower(context, bands, n_fft, hop, scale)
        self.gain, self.bias, self.root = gain, bias, power
        self.foreground = context.tight_clips
        self.most_frames = context.window // self.power.hop + 1
        self.register_buffer("decay", _decay_matrix(1 / smoothing_frames), persistent=False)

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        power, frames = self.power(self.condition(waves, lengths), lengths)
        if self.foreground:
            power = power / (_median(power, frames) + 1e-10)
        power = power.transpose(1, 2)  # Frames first, as it is stored, which is faster.
        normalised = _power_in_place(self._smooth(power, frames) + 1e-6, -self.gain) * power
        return (_power_in_place(normalised + self.bias, self.root) - self.bias**self.root).transpose(
            1, 2
        ), frames

    def _smooth(self, power: Tensor, frames: Tensor) -> Tensor:
        """Each band's running mean. It starts from the window's mean, so no state crosses windows."""
        state = power.sum(1, keepdim=True) / frames[:, None, None]
        (_, steps, bands), blocks = power.shape, []
        if torch.onnx.is_in_onnx_export():  # A graph has one number of blocks, for clips of every length.
            power = functional.pad(power, (0, 0, 0, self.most_frames - steps)).view(
                -1, self.most_frames, bands
            )
        for block in power.split(_SMOOTHING_BLOCK, dim=1):
            size = block.shape[1]
            blocks.append(self.decay[:size, : size + 1] @ torch.cat([state, block], dim=1))
            state = blocks[-1][:, -1:]
        return torch.cat(blocks, dim=1).narrow(1, 0, steps)


def _power_in_place(values: Tensor, exponent: float) -> Tensor:
    """`values ** exponent`, in place, and several times quicker than `pow`."""
    return values.log_().mul_(exponent).exp_()


def _decay_matrix(rate: float) -> Tensor:
    """`m[t] = (1 - rate) m[t-1] + rate x[t]` as one product with `[m[-1], x[0], x[1], ...]`."""
    age = torch.arange(_SMOOTHING_BLOCK)[:, None] - torch.arange(-1, _SMOOTHING_BLOCK)
    decay = ((1 - rate) ** age.clamp(min=0).double()) * (age >= 0)
    decay[:, 1:] *= rate
    return torch.where(decay < 1e-20, 0, decay).float()  # Denormal numbers would slow the product.

"""A spectrogram measured against its own background."""

import math
from typing import Annotated

import torch
from pydantic import Field
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.frontends.signal import (
    BandPower,
    Bands,
    ConditionedFrontend,
    Conditioner,
    Scale,
    band_edges,
    choose_hop,
)
from bioacoustic.pipeline.padding import mask_like
from bioacoustic.registry import register

_QUIETEST = 1e-8
"""Power in a window of unit RMS. A frame that stays under it in every band is digital silence."""


@register("above_floor")
class AboveFloor(ConditionedFrontend):
    """Decibels above each band's noise floor in the window, and then above the floors' mean: twice `bands` rows.

    A typical call, of `data.call_seconds`, gets `frames_per_call` frames, and a frame's FFT spans `overlap` hops.
    `scale` spaces the bands. `relative` is like mel, but bends at a quarter of the band's top, at any sample rate.
    """

    keeps_time = True

    def __init__(
        self,
        context: Context,
        bands: Bands = 64,
        frames_per_call: Annotated[int, Field(ge=4, le=256)] = 20,
        overlap: Annotated[float, Field(ge=1, le=16)] = 4.0,
        scale: Scale = "relative",
    ) -> None:
        super().__init__(context)
        self.hop = choose_hop(context, round(context.call_seconds * context.sample_rate / frames_per_call))
        self.frequencies = band_edges(context, bands, scale)[1:-1]
        self.reach = math.ceil(overlap)
        self.condition = Conditioner(context)
        n_fft = 2 * next_fast_len(max(8, round(overlap * self.hop / 2)), real=True)
        self.power = BandPower(context, bands, n_fft, self.hop, scale)

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        power, frames = self.power(self.condition(waves, lengths), lengths)
        real = mask_like(power, frames).to(power.dtype)
        silent = real * (power.amax(1, keepdim=True) <= _QUIETEST)
        # A frame beside silence is partly silent, and would pull the floor down.
        sound = real * (1 - functional.max_pool1d(silent, 2 * self.reach + 1, 1, self.reach))
        level = 10 * torch.log10(power + _QUIETEST)
        # The mean of a band's quieter frames. Unlike a median it needs no sorting, and calls may fill most frames.
        floor = _mean(level, sound * torch.sigmoid(_mean(level, sound) - level))
        above = (level - floor) * sound
        return torch.cat([above, above + (floor - floor.mean(1, keepdim=True))], dim=1), frames


def _mean(level: Tensor, weights: Tensor) -> Tensor:
    return (level * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True).clamp(min=1e-3)

"""A wavelet scalogram."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.frontends.signal import (
    Bands,
    ConditionedFrontend,
    Conditioner,
    band_edges,
    choose_hop,
    decibels,
)
from bioacoustic.pipeline.padding import zero_padding
from bioacoustic.registry import register

_REACH = 4.0
"""Standard deviations of a wavelet that are kept on each side."""


@register("scalogram")
class Scalogram(ConditionedFrontend):
    """The power of a Morlet wavelet transform in decibels, on log-spaced bands, averaged over each `hop`.

    `cycles` is the wavelet's centre frequency in radians: more gives finer frequency and coarser time.
    """

    def __init__(
        self,
        context: Context,
        bands: Bands = 64,
        cycles: Annotated[float, Field(ge=4, le=64)] = 12.0,
        hop: PositiveInt | None = None,
        highpass_hz: PositiveFloat | None = None,
        range_db: PositiveFloat = 80.0,
    ) -> None:
        super().__init__(context)
        self.condition = Conditioner(context, highpass_hz)
        self.hop, self.range_db = choose_hop(context, hop), range_db
        centres = torch.tensor(band_edges(context, bands, "log")[1:-1] / context.sample_rate)
        octaves = torch.log2(centres / centres[0]).floor()
        self.octaves = nn.ModuleList(
            _Octave(centres[octaves == n], cycles, self.hop) for n in octaves.unique()
        )

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        waves = self.condition(waves, lengths)
        waves = nn.functional.pad(waves, (0, self.hop - waves.shape[-1] % self.hop))
        frames = lengths // self.hop + 1
        power = torch.cat([octave(waves) for octave in self.octaves], dim=1)
        return decibels(zero_padding(power, frames), self.range_db), frames


class _Octave(nn.Module):
    """The wavelets of one octave. Their power changes slowly, so it is computed with a stride."""

    kernels: Tensor

    def __init__(self, centres: Tensor, cycles: float, hop: int) -> None:
        super().__init__()
        widths = (cycles / (2 * math.pi * centres))[:, None]
        self.reach = math.ceil(_REACH * widths.max())
        self.hop, self.stride = hop, max(1, min(hop, int(widths.min())))
        times = torch.arange(-self.reach, self.reach + 1)
        wavelets = torch.exp(2j * math.pi * centres[:, None] * times - (times / widths) ** 2 / 2)
        wavelets /= wavelets.abs().square().sum(-1, keepdim=True).sqrt()
        self.register_buffer("kernels", torch.cat([wavelets.real, wavelets.imag]).T.float(), persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        frames = nn.functional.pad(waves, (self.reach, self.reach)).unfold(
            -1, self.hop + 2 * self.reach, self.hop
        )
        real, imaginary = (frames.unfold(-1, len(self.kernels), self.stride) @ self.kernels).chunk(2, dim=-1)
        return (real.square() + imaginary.square()).mean(2).transpose(1, 2)

"""Mel-frequency cepstral coefficients, plain or rearranged into slices."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.frontends.signal import (
    BandPower,
    Bands,
    ConditionedFrontend,
    Conditioner,
    FftSize,
    decibels,
)
from bioacoustic.pipeline.padding import zero_padding
from bioacoustic.registry import register

DELTA_REACH = 4


@register("mfcc")
class Mfcc(ConditionedFrontend):
    """The first `coefficients` MFCCs of each frame.

    `drop_zeroth` leaves out the first, which is loudness. `deltas` appends each one's slope over nine frames.
    """

    transform: Tensor

    def __init__(
        self,
        context: Context,
        coefficients: Bands = 20,
        drop_zeroth: bool = False,
        deltas: bool = False,
        bands: Bands = 128,
        n_fft: FftSize = 2048,
        hop: PositiveInt = 512,
        highpass_hz: PositiveFloat | None = None,
    ) -> None:
        super().__init__(context)
        self.condition = Conditioner(context, highpass_hz)
        self.power = BandPower(context, bands, n_fft, hop, "slaney")
        self.deltas = deltas
        transform = _dct_matrix(bands)[:coefficients]
        self.register_buffer("transform", transform[int(drop_zeroth) :], persistent=False)

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        if not arguments["drop_zeroth"] < arguments["coefficients"] <= arguments["bands"]:
            raise SettingError("coefficients", "must leave at least one, and be at most `bands`.")

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        power, frames = self.power(self.condition(waves, lengths), lengths)
        cepstra = self.transform @ decibels(power, 80.0)
        return torch.cat([cepstra, _slopes(cepstra, frames)], dim=1) if self.deltas else cepstra, frames


def _dct_matrix(size: int) -> Tensor:
    """The orthonormal DCT-II, a row for each coefficient."""
    places = torch.arange(size, dtype=torch.float64)
    cosines = torch.cos(torch.outer(places, places + 0.5) * math.pi / size)
    return functional.normalize(cosines).float()


def _slopes(values: Tensor, frames: Tensor) -> Tensor:
    """Least-squares slopes, with each row's own first and last frame repeated past its ends."""
    places = torch.arange(-DELTA_REACH, values.shape[-1] + DELTA_REACH, device=values.device)
    places = torch.minimum(places.clamp(min=0), frames[:, None] - 1)
    extended = values.gather(2, places[:, None].expand(-1, values.shape[1], -1))
    ramp = torch.arange(-DELTA_REACH, DELTA_REACH + 1, device=values.device, dtype=values.dtype)
    return extended.unfold(-1, len(ramp), 1) @ (ramp / ramp.square().sum())


@register("mfcc_rearrange")
class MfccRearrange(Mfcc):
    """MFCCs cut into slices of `slice_frames`, each flattened one coefficient after another.

    The last slice is filled with zeros on the `padding` side, or with `repeat` by the window's frames again.
    `max_frames` keeps a window's first so many frames, and `cap` a slice's first so many numbers.
    With `axis: time` each slice is a step; with `axis: features` the window's slices are joined into one step.
    """

    def __init__(
        self,
        context: Context,
        slice_frames: Annotated[int, Field(ge=1, le=10_000)] = 150,
        cap: PositiveInt | None = None,
        padding: Literal["left", "right", "repeat"] = "right",
        axis: Literal["time", "features"] = "time",
        coefficients: Bands = 20,
        drop_zeroth: bool = False,
        deltas: bool = False,
        bands: Bands = 128,
        n_fft: FftSize = 2048,
        hop: PositiveInt = 512,
        highpass_hz: PositiveFloat | None = None,
        max_frames: PositiveInt | None = None,
    ) -> None:
        super().__init__(context, coefficients, drop_zeroth, deltas, bands, n_fft, hop, highpass_hz)
        self.slice_frames, self.cap, self.padding, self.axis = slice_frames, cap, padding, axis
        self.max_frames, frames = max_frames, context.window // hop + 1
        self.most_slices = math.ceil(min(frames, max_frames or frames) / slice_frames)

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.rearrange(*super().forward(waves, lengths))

    def rearrange(self, cepstra: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        if self.max_frames:
            cepstra, frames = cepstra[..., : self.max_frames], frames.clamp(max=self.max_frames)
        size = self.slice_frames
        counts = (frames + size - 1) // size
        count = (cepstra.shape[-1] + size - 1) // size
        cepstra = functional.pad(zero_padding(cepstra, frames), (0, count * size - cepstra.shape[-1]))
        if self.padding == "left":
            # Rotate each row's last slice, so that its zeros come first.
            places = torch.arange(count * size, device=frames.device)
            start = ((counts - 1) * size)[:, None]
            rotated = start + (places + frames[:, None]) % size
            places = torch.where((places >= start) & (places < start + size), rotated, places)
            cepstra = cepstra.gather(2, places[:, None].expand_as(cepstra))
        elif self.padding == "repeat":
            places = torch.arange(count * size, device=frames.device) % frames[:, None]
            cepstra = zero_padding(cepstra.gather(2, places[:, None].expand_as(cepstra)), counts * size)
        slices = cepstra.unflatten(2, (-1, size)).transpose(1, 2).flatten(2)[..., : self.cap]
        if self.axis == "time":
            return slices.transpose(1, 2), counts
        joined = functional.pad(slices, (0, 0, 0, self.most_slices - count)).flatten(1)
        return joined[..., None], torch.ones_like(counts)

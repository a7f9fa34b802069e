"""Stretches of spectrogram with their calls: what a call detector trains on."""

from typing import NamedTuple

import torch
from torch import Tensor

START, END, LOW, HIGH, CLASS = range(5)
"""The columns of `Crops.calls`."""
NO_CALL = -1
OUTPUTS_PER_CLASS = 6
"""What a call detector's classifier gives at each step: two logits and the four edges of a box."""


class Crops(NamedTuple):
    levels: Tensor
    """`[batch, bands, frames]`: decibels above each band's floor."""
    floors: Tensor
    """`[batch, bands, 1]`: that floor in decibels, against the mean floor."""
    calls: Tensor
    """`[batch, calls, 5]`. Start and end are in frames. Low and high run from 0 to 1 over the bands, or are NaN.

    Rows that only fill the batch have the class `NO_CALL`.
    """
    known: Tensor
    """`[batch, frames]`: true where all calls are marked. Other frames are not learned as background."""
    wanted: int
    """How many frames from the middle go into the network. The rest is room to stretch in."""

    @property
    def features(self) -> Tensor:
        """As the front end gives them."""
        return torch.cat([self.levels, self.levels + self.floors], dim=1)

    @property
    def hides_sound(self) -> Tensor:
        """`[batch, 1]`: whether a crop has unknown frames, other than the empty ones outside its window."""
        return (~self.known & (self.levels != 0).any(1)).any(1, keepdim=True)

    def collides(self, other: "Crops") -> Tensor:
        """`[batch, 1]`: whether a call of the other crop would touch one of its class here, or nearly."""
        ours, theirs = self.calls[:, :, None], other.calls[:, None]
        gap = torch.maximum(ours[..., START] - theirs[..., END], theirs[..., START] - ours[..., END])
        alike = (ours[..., CLASS] == theirs[..., CLASS]) & (ours[..., CLASS] != NO_CALL)
        return (alike & (gap < _LEAST_GAP)).flatten(1).any(1, keepdim=True)

    def middle(self) -> "Crops":
        """The `wanted` frames."""
        first = (self.known.shape[1] - self.wanted) // 2
        kept = slice(first, first + self.wanted)
        calls = self.moved_calls(START, END, 1.0, -first)
        return Crops(self.levels[..., kept], self.floors, calls, self.known[:, kept], self.wanted)

    def resampled(self, step: Tensor | float = 1.0, shift: Tensor | float = 0.0) -> "Crops":
        """The `wanted` frames, `step` old frames apart, from `shift` after the middle. Tensors are `[batch, 1]`."""
        frames = self.known.shape[1]
        first = frames // 2 + shift - self.wanted // 2 * step
        places = first + torch.arange(self.wanted, device=self.known.device) * step
        inside = (places >= 0) & (places <= frames - 1)
        places = places.clamp(0, frames - 1)
        return Crops(
            interpolated(self.levels, places[:, None], 2),
            self.floors,
            self.moved_calls(START, END, 1 / step, -first / step),
            self.known.gather(1, places.round().long()) & inside,
            self.wanted,
        )

    def moved_in_frequency(self, zoom: Tensor, shift: Tensor) -> "Crops":
        """A band at position `p` goes to `0.5 + zoom * (p - 0.5) + shift`. Gaps are filled by reflection."""
        top = self.levels.shape[1] - 1
        offset = 0.5 - 0.5 * zoom + shift
        places = (torch.linspace(0, 1, top + 1, device=zoom.device) - offset) / zoom
        places = ((1 - (1 - places.abs()).abs()).clamp(min=0) * top)[..., None]
        return self._replace(
            levels=interpolated(self.levels, places, 1),
            floors=interpolated(self.floors, places, 1),
            calls=self.moved_calls(LOW, HIGH, zoom, offset),
        )

    def mixed(self, other: "Crops", share: Tensor) -> "Crops":
        """Each crop with `share [batch, 1]` of the other's power, and with the other's calls."""
        added, share = other.calls.clone(), share[..., None]
        added[..., CLASS] = torch.where(share[..., 0] > 0, added[..., CLASS], NO_CALL)
        power = torch.exp(self.levels / _DECIBELS).lerp(torch.exp(other.levels / _DECIBELS), share)
        return self._replace(
            # Two noises are steadier than one, so their floor is higher.
            levels=_DECIBELS * (power.log() - 1.2 * share * (1 - share)),
            floors=self.floors.lerp(other.floors, share),
            calls=torch.cat([self.calls, added], dim=1),
        )

    def moved_calls(self, first: int, last: int, scale: Tensor | float, offset: Tensor | float) -> Tensor:
        """The calls, with two of their columns scaled and shifted."""
        calls = self.calls.clone()
        for column in (first, last):
            calls[..., column] = calls[..., column] * scale + offset
        return calls


_LEAST_GAP = 4
"""Frames."""
_DECIBELS = 4.343
"""Decibels in a natural logarithm of power."""


def interpolated(values: Tensor, places: Tensor, axis: int) -> Tensor:
    """The values at fractional `places`, which broadcast against the other axes."""
    shape = [*values.shape[:axis], places.shape[axis], *values.shape[axis + 1 :]]
    below = places.long()
    above = (below + 1).clamp(max=values.shape[axis] - 1)
    return values.gather(axis, below.expand(shape)).lerp(
        values.gather(axis, above.expand(shape)), places - below
    )

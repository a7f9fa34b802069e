"""A small CNN that pools frequency and keeps time."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bioacoustic.config.settings import Dropout, Units
from bioacoustic.pipeline.base import Context, Encoder
from bioacoustic.pipeline.dropout import QuickDropout
from bioacoustic.pipeline.padding import Padded, by_length
from bioacoustic.registry import register

_PLANES, _HALVING_LAYERS, _POINTERS = 2, 3, 8


@register("frame_cnn")
class FrameCnn(Encoder):
    """3 × 3 convolutions of these `channels`, trained from scratch, giving `width` features for every second frame.

    The two halves of its input are the two planes of an image, as `above_floor` gives them. Features are pooled over
    frequency, so a call is recognised at any pitch, and a few more say at what pitch that was.
    """

    takes = "spectrogram"
    keeps_time = True

    def __init__(
        self,
        context: Context,
        channels: Annotated[tuple[Units, ...], Field(min_length=2, max_length=12)] = (16, 32, 48, 48),
        width: Units = 96,
        dropout: Dropout = 0.1,
    ) -> None:
        super().__init__(context)
        self.rows = -(-context.width // _PLANES)
        layers = []
        for place, sizes in enumerate(zip((_PLANES, *channels), channels, strict=False)):
            halves = place < _HALVING_LAYERS
            stride, reach = (1 + halves, 1 + (place == 1)), (1, 1 if halves else 2)
            convolution = nn.Conv2d(*sizes, 3, stride, padding=reach, dilation=reach, bias=False)
            layers += [convolution, nn.BatchNorm2d(sizes[1]), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers)
        self.pointers = nn.Linear(channels[-1], _POINTERS)
        self.project = nn.Sequential(
            QuickDropout(dropout),
            nn.Linear(2 * channels[-1] + _POINTERS, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        ((sequence, steps),) = by_length(lambda rows: [self._encode(rows)], [Padded(features, lengths)])
        return sequence.transpose(1, 2), steps

    def _encode(self, features: Tensor) -> Tensor:
        even = functional.pad(features, (0, 0, 0, _PLANES * self.rows - features.shape[1]))
        image = torch.stack(even.split(self.rows, dim=1), dim=3).permute(
            0, 3, 1, 2
        )  # Channels last is faster.
        maps = self.layers(image).permute(0, 2, 3, 1)
        pitch = torch.linspace(-3, 3, maps.shape[1], device=maps.device)[:, None, None]
        pitches = (self.pointers(maps).softmax(1) * pitch).sum(1)
        pooled = torch.cat([maps.amax(1), maps.mean(1), pitches], dim=2)
        return self.project(pooled.flatten(0, 1)).view(*pooled.shape[:2], -1).transpose(1, 2)

"""BirdNET as an encoder."""

from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from bioacoustic.pipeline.base import Context, weights_digest
from bioacoustic.pipeline.encoders.birdnet_layers import (
    DEPTHS,
    EMBEDDING,
    SAMPLES,
    SPECIES,
    STAGES,
    STEM_COLUMNS,
    STEM_ROWS,
    build_layers,
)
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Slowdown
from bioacoustic.pipeline.padding import Padded, Streams, by_length, zero_padding
from bioacoustic.pipeline.presets import BIRDNET
from bioacoustic.registry import register

Output = Literal[1, 2, 3, 4, "embedding", "scores"]
# The resampler may round its ratio by 0.1%. What that adds to a piece is dropped, and makes no further piece.
_LONGEST = SAMPLES + SAMPLES // 500


@register("birdnet")
class BirdNet(Pretrained):
    """BirdNET 2.4 (CC BY-NC-SA 4.0), once `bioacoustic download birdnet` has installed it.

    `output` is the `embedding` or the species' `scores`, with a step for each piece of up to 3 s, or the maps of
    a stage (1 to 4) with frequency averaged into `bands`. A list of these gives one step: each stage's mean and
    maximum over time, joined with the others. `trainable` is the part that learns; all before it is frozen and
    cached. `slow` plays the audio that many times slower; `auto` fits the data's band to the model's.
    """

    preset = BIRDNET
    widths: list[int]
    """The size of each part of the output."""

    def __init__(
        self,
        context: Context,
        output: Output | Annotated[list[Output], Field(min_length=1, max_length=6)] = "embedding",
        bands: Annotated[int, Field(ge=1, le=256)] | None = 4,
        trainable: Literal["none", "last_block", "last_stage", "all"] = "none",
        slow: Slowdown = 1.0,
    ) -> None:
        super().__init__(context)
        self.set_input(context, BIRDNET.sample_rate, slow, SAMPLES, SAMPLES)
        self.one_piece = self.resample.length(context.window) <= _LONGEST
        self.joined, self.bands = isinstance(output, list), bands or STEM_ROWS
        self.outputs = output if isinstance(output, list) else [output]
        self.widths = [self._width(name) for name in self.outputs]
        depth = max(DEPTHS[name] for name in self.outputs)
        self.layers = build_layers(None if context.saved else BIRDNET.file())[:depth]
        stage = max(name if isinstance(name, int) else len(STAGES) for name in self.outputs)
        cuts = {"none": depth, "last_block": DEPTHS[stage] - 1, "last_stage": DEPTHS[stage - 1], "all": 1}
        self.cut = cuts[trainable]
        self.layers[self.cut :].requires_grad_(True)

    def _width(self, name: Output) -> int:
        if isinstance(name, str):
            return EMBEDDING if name == "embedding" else SPECIES
        return STAGES[name - 1][-1] * min(self.bands, STEM_ROWS >> name) * (2 if self.joined else 1)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        sequence, steps = self.learning_part(self.frozen_part(Padded(features, lengths)))
        return sequence.transpose(1, 2), steps

    def frozen_part(self, batch: Padded) -> Streams:
        """The first stream's length is how many of the stem's columns hold sound. The others run over pieces."""
        heard, pieces = by_length(self._pieces, [Padded(batch.values[:, 0], batch.lengths)])
        return [heard, *by_length(partial(self._run, 0, self.cut), [pieces])]

    def learning_part(self, streams: Streams) -> Padded:
        heard, *tensors = streams
        if self.cut < len(self.layers):
            tensors[-1:] = by_length(partial(self._run, self.cut, len(self.layers)), tensors[-1:])
        (steps,) = by_length(self._steps, [heard, *tensors])
        return Padded(zero_padding(*steps), steps.lengths)

    def frozen_state(self) -> Any:
        return weights_digest(self.layers[: self.cut])

    def _pieces(self, waves: Tensor) -> list[Tensor]:
        """Equal pieces, each followed by zeros up to 3 s, as BirdNET pads."""
        waves = self.resample(waves)
        batch, samples = waves.shape
        count = 1 if self.one_piece else (samples + _LONGEST - 1) // _LONGEST
        size = (samples + count - 1) // count
        pieces = functional.pad(waves, (0, count * size - samples)).reshape(batch, count, size)
        pieces = functional.pad(pieces, (0, _LONGEST - size))[..., :SAMPLES]
        columns = torch.sym_min((size * STEM_COLUMNS + SAMPLES - 1) // SAMPLES, STEM_COLUMNS)
        return [waves.new_ones(batch, 1, columns), pieces.transpose(1, 2)]

    def _run(self, start: int, stop: int, pieces: Tensor) -> list[Tensor]:
        """The outputs that these layers give, and then what the next layer takes, if there is one."""
        batch, count = pieces.shape[0], pieces.shape[-1]
        values, found = pieces.movedim(-1, 1).flatten(0, 1), []
        wanted = {DEPTHS[name] for name in self.outputs}
        for depth, layer in enumerate(self.layers[start:stop], start + 1):
            values = layer(values)
            if depth in wanted:
                found.append(values)
        if stop < len(self.layers):
            found.append(values)
        return [values.unflatten(0, (batch, count)).movedim(1, -1) for values in found]

    def _steps(self, heard: Tensor, *tensors: Tensor) -> list[Tensor]:
        by_name = dict(zip(sorted(set(self.outputs), key=DEPTHS.__getitem__), tensors, strict=True))
        parts = []
        for name in self.outputs:
            if isinstance(name, int):
                steps = self._columns(by_name[name], heard.shape[-1], 2**name)
                parts += (
                    [steps.mean(2, keepdim=True), steps.amax(2, keepdim=True)] if self.joined else [steps]
                )
            elif name == "scores":
                steps = by_name[name][:, :, 0, 0].sigmoid()
                parts.append(steps.amax(2, keepdim=True) if self.joined else steps)
            else:
                steps = by_name[name][:, :, 0, 0]
                parts.append(steps.mean(2, keepdim=True) if self.joined else steps)
        return [torch.cat(parts, 1)]

    def _columns(self, maps: Tensor, heard: int, stride: int) -> Tensor:
        """`[batch, width, steps]`, without the columns that cover only padding."""
        maps = maps.permute(0, 4, 3, 2, 1)  # [batch, pieces, time, frequency, channels]
        maps = maps[:, :, torch.arange((heard + stride - 1) // stride, device=maps.device)]
        if self.bands < (height := maps.shape[3]):
            # MPS lacks this pooling.
            maps = functional.adaptive_avg_pool1d(torch.eye(height), self.bands).T.to(maps) @ maps
        return maps.flatten(3).flatten(1, 2).transpose(1, 2)

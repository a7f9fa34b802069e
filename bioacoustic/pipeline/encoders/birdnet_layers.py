"""BirdNET 2.4's network in torch: two spectrograms, then an EfficientNet whose batch norms are folded in."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioacoustic.errors import InputError
from bioacoustic.pipeline.encoders.tflite_file import Operation, read_operations

SAMPLES, FRAMES, MELS = 144_000, 511, 96
EMBEDDING, SPECIES = 1024, 6522
STAGES = ((3, 72, 0, 36), (4, 288, 18, 72), (5, 864, 27, 108), (4, 1536, 48, 192))
"""Each stage's blocks, and its channels: expanded, squeezed, and given out. A stage halves both sides."""
STEM_CHANNELS, STEM_ROWS, STEM_COLUMNS = 24, 48, 128

_STAGE_ENDS = list(accumulate((blocks for blocks, *_ in STAGES), initial=2))
DEPTHS: dict[int | str, int] = {
    **dict(enumerate(_STAGE_ENDS)),
    "embedding": _STAGE_ENDS[-1] + 1,
    "scores": _STAGE_ENDS[-1] + 2,
}
"""How many layers give each output. Stage 0 is the stem."""


class Mel(nn.Module):
    """BirdNET keeps only the real part of each FFT, so window, FFT and mel filters are one convolution."""

    kernel: Tensor
    gain_at_dc: Tensor
    power: Tensor

    def __init__(self, size: int, hop: int) -> None:
        super().__init__()
        self.size, self.hop, self.taps = size, hop, -(-size // hop)
        # The samples within a hop are the channels, so that no frame is copied.
        self.register_buffer("kernel", torch.zeros(MELS, hop, 1, self.taps))
        self.register_buffer("gain_at_dc", torch.zeros(MELS, 1, 1))
        self.register_buffer("power", torch.ones(()))

    def load(self, window: Tensor, filters: Tensor, power: Tensor) -> None:
        cosines = torch.fft.fft(filters.double().flip(0), self.size).real  # The highest band comes first.
        kernel = functional.pad(cosines * window, (0, self.taps * self.hop - self.size))
        self.kernel.copy_(kernel.view(MELS, 1, self.taps, self.hop).permute(0, 3, 1, 2))
        self.gain_at_dc.copy_(kernel.sum(1).view(MELS, 1, 1))
        self.power.copy_(power.reshape(()))

    def project(self, hops: Tensor) -> Tensor:
        return functional.conv2d(hops, self.kernel)

    def forward(self, waves: Tensor, offset: Tensor) -> Tensor:
        """`[pieces, mels, frames]` for `waves + offset`."""
        hops = waves[:, : (FRAMES + self.taps - 1) * self.hop].unflatten(1, (1, -1, self.hop))
        bands = self.project(hops.permute(0, 3, 1, 2)) + offset[..., None, None] * self.gain_at_dc
        return (bands.square().clamp(min=1e-30).log() * self.power).exp()[:, :, 0]


class Spectrograms(nn.Module):
    """Scales each piece to span -1 to 1, and gives a channel for 0 to 3 kHz and one for 0.5 to 15 kHz."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = Mel(2048, 278), Mel(1024, 280)
        self.register_buffer("scale", torch.ones(2))
        self.register_buffer("shift", torch.zeros(2))

    def forward(self, pieces: Tensor) -> Tensor:
        least, last = pieces.amin(1, keepdim=True), pieces[:, -1:]
        gain = 2 / (pieces.amax(1, keepdim=True) - least + 1e-6)
        # The offset is added after the filters, so that padding gives no rounding errors for the power to magnify.
        waves, offset = functional.pad((pieces - last) * gain, (0, 4)), (last - least) * gain - 1
        both = torch.stack([self.low(waves, offset), self.high(waves, offset)], 3)
        return (both * self.scale + self.shift).permute(0, 3, 1, 2)


class Conv(nn.Module):
    """A convolution and its activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: str | None = None,
        size: tuple[int, int] = (1, 1),
        stride: int = 1,
        padding: tuple[int, int] = (0, 0),
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.activation, self.stride, self.padding, self.groups = activation, stride, padding, groups
        self.weight = nn.Parameter(torch.zeros(outputs, inputs // groups, *size), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)

    def load(self, operation: Operation) -> None:
        weight, bias = operation.weights
        if operation.kind == "FULLY_CONNECTED":
            weight = weight[:, None, None]
        weight = weight.permute(3, 0, 1, 2) if self.groups > 1 else weight.permute(0, 3, 1, 2)
        self.weight.copy_(weight.view_as(self.weight))
        self.bias.copy_(bias)

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.conv2d(maps, self.weight, self.bias, self.stride, self.padding, 1, self.groups)
        return getattr(functional, self.activation)(maps) if self.activation else maps


class Stem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = Conv(2, STEM_CHANNELS, "relu", (4, 8), 2, (1, 3))
        self.mix = Conv(2 * STEM_CHANNELS, STEM_CHANNELS)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.conv(functional.pad(images, (0, 1)))
        even, odd = maps[..., ::2], maps[..., 1::2]
        return self.mix(torch.cat([torch.maximum(even, odd), (even + odd) / 2], 1))


class Block(nn.Module):
    """An inverted residual block. All but the first stage's have squeeze-and-excitation."""

    def __init__(self, inputs: int, expanded: int, squeezed: int, outputs: int) -> None:
        super().__init__()
        self.residual = inputs == outputs
        self.expand = Conv(inputs, expanded, "silu")
        self.depthwise = Conv(expanded, expanded, "silu", (3, 3), 1 if self.residual else 2, (1, 1), expanded)
        self.gate = (
            nn.Sequential(Conv(expanded, squeezed, "silu"), Conv(squeezed, expanded, "sigmoid"))
            if squeezed
            else None
        )
        self.project = Conv(expanded, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.depthwise(self.expand(maps))
        if self.gate:
            inner = inner * self.gate(inner.mean((2, 3), keepdim=True))
        return self.project(inner) + maps if self.residual else self.project(inner)


class Embedding(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(inputs, 1, 1), requires_grad=False)
        self.shift = nn.Parameter(torch.zeros(inputs, 1, 1), requires_grad=False)
        self.conv = Conv(inputs, EMBEDDING, "relu", (3, 3))

    def forward(self, maps: Tensor) -> Tensor:
        return self.conv((maps * self.scale + self.shift).relu()).mean((2, 3), keepdim=True)


def build_layers(path: Path | None) -> nn.Sequential:
    """`[pieces, SAMPLES]` to logits, `[pieces, SPECIES, 1, 1]`. Without a file, the weights are left empty."""
    spectrograms, embedding, blocks = Spectrograms(), Embedding(STAGES[-1][-1]), []
    inputs = STEM_CHANNELS
    for count, expanded, squeezed, outputs in STAGES:
        blocks += [Block(outputs if place else inputs, expanded, squeezed, outputs) for place in range(count)]
        inputs = outputs
    layers = nn.Sequential(spectrograms, Stem(), *blocks, embedding, Conv(EMBEDDING, SPECIES))
    if path:
        with reading(path):
            _load(layers, spectrograms, embedding, read_operations(path))
    return layers.eval()


def _load(layers: nn.Module, spectrograms: Spectrograms, top: Embedding, operations: list[Operation]) -> None:
    # The first three scale the samples. Then each spectrogram has three, and the pair has two.
    inputs, middle, (scale, shift), last = (
        operations[3:11],
        operations[11:-4],
        operations[-4:-2],
        operations[-2:],
    )
    values = [operation.weights[0] for operation in inputs]
    spectrograms.low.load(*values[:3])
    spectrograms.high.load(*values[3:6])
    spectrograms.scale.copy_(values[6])
    spectrograms.shift.copy_(values[7])
    top.scale.copy_(scale.weights[0].view_as(top.scale))
    top.shift.copy_(shift.weights[0].view_as(top.shift))
    convolutions = [module for module in layers.modules() if isinstance(module, Conv)]
    for convolution, operation in zip(convolutions, middle + last, strict=True):
        convolution.load(operation)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read one of BirdNET's files into one clear error."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or is not BirdNET 2.4's file. Run: bioacoustic download birdnet"
        ) from error

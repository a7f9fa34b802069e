"""The base class of encoders that wrap a frozen audio model with its own sample rate and window."""

import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bioacoustic.config.settings import MAX_WINDOW_SAMPLES
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError
from bioacoustic.pipeline.base import Context, Encoder
from bioacoustic.pipeline.padding import Padded, by_length
from bioacoustic.storage import read_json, write_json

Slowdown = Annotated[float, Field(ge=1 / 64, le=64)] | Literal["auto", "ultrasound"]
Seconds = Annotated[float, Field(ge=0.1, le=60)]

VERSION = 2
"""Of how audio is prepared for a model. A saved model keeps the version that it was fitted with.

Version 1 began another piece for samples that rounding had added, gave `transformers` models audio beyond full
scale, and took AST's tokens as they came.
"""
_VERSION_FILE = "version.json"
SECONDS_AT_ONCE = 40
"""The audio that a large model is given in one call, which bounds its memory."""

# Saved models depend on these.
_AUDIBLE_RECORDING_HZ = 48_000
_ZERO_CROSSINGS, _ROLLOFF, _KAISER_BETA = 32, 0.95, 14.769656459379492


class Pretrained(Encoder):
    """Resamples each clip, cuts it into equal pieces that the model can take, and joins their steps."""

    takes = "waveform"
    version = VERSION
    """A subclass that has saved models of version 1 sets this to `saved_version(context)`, and saves it."""

    def set_input(
        self,
        context: Context,
        sample_rate: int,
        slow: Slowdown,
        longest: int,
        shortest: int,
        centred: bool = False,
    ) -> None:
        """Set the model's rate, and its longest and shortest input in samples.

        Shorter audio is padded at its end, or on both sides if `centred`.
        """
        nyquist = sample_rate / 2
        if slow == "ultrasound":
            slow = "auto" if context.high_hz > _AUDIBLE_RECORDING_HZ or context.low_hz > nyquist / 2 else 1.0
        factor = context.high_hz / nyquist if slow == "auto" else slow
        if context.low_hz >= nyquist * factor:
            raise SettingError(
                "slow",
                f"the model hears up to {nyquist * factor:,g} Hz, but the data's band starts at "
                f"{context.low_hz:,g} Hz. Set it to auto.",
            )
        ratio = factor * sample_rate / context.sample_rate
        if max(ratio * context.window, shortest) > MAX_WINDOW_SAMPLES:
            raise SettingError(
                "slow", f"a window becomes over {MAX_WINDOW_SAMPLES:,} samples. Lower this or data.window."
            )
        self.resample = Resampler(ratio)
        self.sample_rate, self.longest, self.shortest, self.centred = sample_rate, longest, shortest, centred
        samples = self.resample.length(context.window)
        # Rounding the ratio and the window can add a few samples. They are dropped if they would begin a piece.
        added = math.ceil(abs(samples - ratio * context.window) + ratio)
        self.slack = min(added, longest // 100) if self.version > 1 and samples > longest else 0
        self.one_piece = samples - self.slack <= longest

    def save_files(self, folder: Path) -> None:
        write_json(folder / _VERSION_FILE, self.version)

    def in_groups(self, function: Callable[[Tensor], Tensor], pieces: Tensor, samples: int) -> Tensor:
        """`function` on a few pieces at a time. `samples` is the length that the model works on for each."""
        if torch.onnx.is_in_onnx_export():
            return function(pieces)
        rows = max(1, SECONDS_AT_ONCE * self.sample_rate // samples)
        return torch.cat([function(group) for group in pieces.split(rows)])

    def embed(self, pieces: Tensor) -> Tensor:
        """`[pieces, samples]` at the model's rate to `[pieces, steps, width]`."""
        raise NotImplementedError

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        ((sequence, steps),) = by_length(self._encode, [Padded(features[:, 0], lengths)])
        return sequence.transpose(1, 2), steps

    def _encode(self, waves: Tensor) -> list[Tensor]:
        waves = self.resample(waves)
        batch, samples = waves.shape
        count: Any = 1
        if not self.one_piece:
            count = _ceiling(torch.sym_max(samples - self.slack, 1), self.longest)
        size: Any = _ceiling(samples, count)
        if self.slack:
            size = torch.sym_min(size, self.longest)
        pieces = functional.pad(waves, (0, count * size - samples)).reshape(batch * count, size)
        padded: Any = self.longest if self.shortest == self.longest else torch.sym_max(size, self.shortest)
        # How far the audio reaches from each edge. No negative term is divided, as export would round it up.
        from_start = (padded + size) // 2 if self.centred else size
        from_end = (padded + size + 1) // 2 if self.centred else padded
        steps = self.embed(functional.pad(pieces, (padded - from_end, padded - from_start)))
        # Leave out the steps that cover only padding.
        if self.shortest == self.longest and (total := steps.shape[1]) > 1:
            first = total - _ceiling(total * from_end, padded)
            steps = steps[:, torch.arange(first, _ceiling(total * from_start, padded))]
        return [steps.reshape(batch, count * steps.shape[1], steps.shape[2]).transpose(1, 2)]


def saved_version(context: Context) -> int:
    """The version for a new encoder, or the one in a saved model. Version 1 wrote no file."""
    if not context.saved:
        return VERSION
    path = context.saved / _VERSION_FILE
    version = read_json(path) if path.exists() else 1
    if version not in range(1, VERSION + 1):
        raise InputError(f"{path} is damaged, or is from a later version of bioacoustic.")
    return int(version)


class Resampler(nn.Module):
    """A Kaiser-windowed sinc filter that exports for any length. `ratio` is samples out per sample in."""

    kernel: Tensor

    def __init__(self, ratio: float) -> None:
        super().__init__()
        # The filter grows with both terms, so an awkward ratio is rounded, by 0.1% at most.
        near = Fraction(min(ratio, 1 / ratio)).limit_denominator(max(1000, round(ratio + 1 / ratio)))
        self.up, self.down = (near if ratio < 1 else 1 / near).as_integer_ratio()
        if self.up != self.down:
            cutoff = _ROLLOFF * min(1, self.up / self.down)  # As a share of the input's Nyquist frequency.
            self.reach = math.ceil(_ZERO_CROSSINGS / cutoff)
            # A row for each of the `up` output samples that `down` input samples give.
            outputs = torch.arange(self.up, dtype=torch.float64)[:, None] * self.down / self.up
            distances = torch.arange(-self.reach, self.reach + self.down) - outputs
            kernel = cutoff * _windowed_sinc(cutoff * distances)
            self.register_buffer("kernel", kernel[:, None].float(), persistent=False)

    def length(self, samples: int) -> int:
        return _ceiling(samples * self.up, self.down)

    def forward(self, waves: Tensor) -> Tensor:
        if self.up == self.down:
            return waves
        edged = functional.pad(waves[:, None], (self.reach, self.reach + self.down))
        phases = functional.conv1d(edged, self.kernel, stride=self.down)
        return phases.transpose(1, 2).flatten(1).narrow(1, 0, self.length(waves.shape[1]))


def _windowed_sinc(places: Tensor) -> Tensor:
    taper = (1 - (places / _ZERO_CROSSINGS).square()).clamp(min=0).sqrt()
    window = torch.i0(_KAISER_BETA * taper) / torch.i0(places.new_tensor(_KAISER_BETA))
    return torch.sinc(places) * window * (taper > 0)


def _ceiling(total: int, part: int) -> int:
    return (total + part - 1) // part

"""A network that keeps time, and finds each call's start, end and band."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bioacoustic.audio.decode import resample
from bioacoustic.audio.scanning import scan_starts
from bioacoustic.audio.windows import Windows
from bioacoustic.config.validation import SettingError
from bioacoustic.data.readers.call_scale import HOP_SHARE
from bioacoustic.errors import InputError
from bioacoustic.models.call_measures import measure_calls
from bioacoustic.models.network import Network
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.crops import Crops
from bioacoustic.pipeline.padding import Padded, Streams, full, time_mask
from bioacoustic.registry import Spec
from bioacoustic.tasks.call_frames import Steps, frame_loss, peaks
from bioacoustic.tasks.found import FOUND


class CallNetwork(Network):
    """Only the front end is frozen. As a classifier of windows, it gives each class the score of its best call."""

    most_on_a_core = 6  # The FFTs of more windows would not fit the processor's cache.
    learned_bounds: Tensor
    """For each class, whether its annotations had frequencies. If not, they are measured."""

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        super().__init__(specs, context)
        if self.cut != 1:
            raise SettingError(
                "encoder.name", "a call detector needs a fixed front end and an encoder that learns."
            )
        frontend: Any = self.parts[0]
        self.frequencies: np.ndarray = frontend.frequencies
        self.frame_seconds: float = frontend.hop / context.sample_rate
        self.call_frames = context.call_seconds / self.frame_seconds
        self.stride = round(self.contexts["encoder"].steps / self.contexts["classifier"].steps)
        self.register_buffer("learned_bounds", torch.zeros(context.classes, dtype=torch.bool))

    @torch.no_grad()
    def forward_frozen(self, batch: Padded) -> Streams:
        return [self.parts[0].step(batch)]

    def windows(self, samples: np.ndarray, sample_rate: int) -> Windows:
        """Silence is kept, so that times stay true. A window that rounding made too long is still one."""
        samples, window = resample(samples, sample_rate, self.context.sample_rate), self.context.window
        if len(samples) <= 1.01 * window:
            return [samples[:window]]
        return [
            samples[start : start + window]
            for start in scan_starts(len(samples), window, round(HOP_SHARE * window))
        ]

    def _sequence(self, features: Padded) -> tuple[Tensor, Tensor]:
        """The head's `[batch, steps, width]`, and the lengths."""
        sequence, lengths = self.parts[2].step(self.parts[1].step(features))
        return sequence.transpose(1, 2), lengths

    def _steps(self, sequence: Tensor) -> Steps:
        outputs = self.classifier(sequence.flatten(0, 1)).view(*sequence.shape[:2], -1)
        return Steps.of(outputs, self.stride, self.call_frames)

    def embed(self, streams: Streams) -> Tensor:
        """For each class in turn, the head's vector at the step where it scores highest."""
        return self._best_steps(*self._sequence(streams[0]))

    def _best_steps(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        real = time_mask(lengths, sequence.shape[1])[:, None]
        best = torch.where(real, self._steps(sequence).middle, -torch.inf).argmax(2)
        return sequence.gather(1, best[..., None].expand(-1, -1, sequence.shape[2])).flatten(1)

    @property
    def embedding_width(self) -> int:
        return super().embedding_width * self.context.classes

    def logits(self, embeddings: Tensor) -> Tensor:
        return self._steps(embeddings.unflatten(1, (self.context.classes, -1))).middle.diagonal(
            dim1=1, dim2=2
        )

    def loss(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """The loss and the accuracy of steps."""
        crops = crops.middle()
        steps = self._steps(self._sequence(full(crops.features))[0])
        return frame_loss(steps, crops, self.stride, self.call_frames)

    def find(self, features: Padded, least: float) -> list[np.ndarray]:
        """Each window's calls that score `least`, as `FOUND`, in seconds from the window's start."""
        sequence, lengths = self._sequence(features)
        steps = self._steps(sequence)
        if not steps.middle.isfinite().all():
            raise InputError(
                "The model gives NaN or infinite scores. Fit it again, with a lower learning rate."
            )
        rows, labels, scores, boxes = (part.cpu().numpy() for part in peaks(steps, lengths, least))
        frames = features.lengths.cpu().numpy()
        spans = boxes[:, :2].clip(0, frames[rows, None] - 1)
        found = np.zeros(len(rows), FOUND)
        found["start"], found["end"] = spans.T * self.frame_seconds
        found["label"], found["score"] = labels, scores
        learned = self.learned_bounds.cpu().numpy()[labels, None]
        bounds = np.where(learned, np.sort(boxes[:, 2:]).clip(0, 1) * (len(self.frequencies) - 1), np.nan)
        values, calls = features.values.cpu().numpy(), []
        for row, length in enumerate(frames.tolist()):
            own = np.flatnonzero((rows == row) & (spans[:, 1] > spans[:, 0]))
            calls.append(
                measure_calls(found[own], values[row, :, :length], spans[own], bounds[own], self.frequencies)
            )
        return calls

    def exported(self, waves: Tensor) -> dict[str, Tensor]:
        """`[batch, steps, classes]` each. A call is a peak of `scores`, and its box is in the others there."""
        steps = self._steps(self._sequence(self.forward_frozen(full(waves))[0])[0])
        hertz, top = torch.tensor(self.frequencies, dtype=torch.float32), len(self.frequencies) - 1

        def frequency(position: Tensor) -> Tensor:
            nearness = 1 - (top * position.clamp(0, 1)[..., None] - torch.arange(top + 1)).abs()
            return nearness.clamp(min=0) @ hertz

        outputs = {
            "scores": steps.middle.sigmoid(),
            "start": steps.start * self.frame_seconds,
            "end": steps.end * self.frame_seconds,
            "freq_min": frequency(steps.low),
            "freq_max": frequency(steps.high),
        }
        return {name: values.transpose(1, 2) for name, values in outputs.items()}


def network_for(specs: Mapping[str, Spec], context: Context) -> Network:
    return (CallNetwork if context.call_seconds else Network)(specs, context)

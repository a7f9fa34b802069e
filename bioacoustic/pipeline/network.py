"""The whole pipeline, from windows of audio to calibrated class scores."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bioacoustic import console
from bioacoustic.errors import InputError
from bioacoustic.memory import keep_freed_memory
from bioacoustic.pipeline.base import Component, Context, weights_digest
from bioacoustic.pipeline.chain import Chain
from bioacoustic.pipeline.cuda import missing_kernels
from bioacoustic.pipeline.encoders.pretrained import Pretrained
from bioacoustic.pipeline.lanes import in_lanes, lanes_available
from bioacoustic.pipeline.padding import Padded, Streams, pad
from bioacoustic.registry import BUILT_IN, Spec, origin_of
from bioacoustic.settings import DataSettings

MAX_WEIGHTS = 1_000_000_000
CPU_BATCH, ACCELERATOR_BATCH = 16, 64
"""Windows of the usual length that are computed at once: more of shorter ones, fewer of longer."""
USUAL_SAMPLES = 3 * 44_100
LEAST_FOR_LANES = 48
"""Windows. With fewer, starting the lanes costs more than they save."""

T = TypeVar("T")


class Network(Chain):
    sharpness: Tensor
    offset: Tensor

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        keep_freed_memory()
        with _size_limit():
            super().__init__(specs, replace(context, width=1, steps=context.window))
        self.context = context
        self.register_buffer("sharpness", torch.ones(context.classes))
        self.register_buffer("offset", torch.zeros(context.classes))
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.sharpness.device

    def weights(self) -> str:
        """A digest of every weight."""
        return weights_digest(self)

    def embed(self, streams: Streams) -> Tensor:
        """What the classifier is given, from the frozen prefix's output."""
        return self.learned(streams, stop=-1)[0].values[..., 0]

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.parts[-1](embeddings)

    def calibrated(self, logits: Tensor) -> Tensor:
        return self.probabilities(logits * self.sharpness.to(logits.device) + self.offset.to(logits.device))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.context.multilabel else logits.softmax(-1)

    def forward(self, waves: Padded) -> Tensor:
        """Probabilities, one row a window."""
        return self.calibrated(self.classify(self.embed(self.frozen(waves))))

    def pool(self, logits: Tensor, counts: Sequence[int]) -> Tensor:
        """A clip's logits from its windows': their mean, or the highest where any window may hold a label."""
        clips = logits.split(list(counts))
        return torch.stack([clip.amax(0) if self.context.multilabel else clip.mean(0) for clip in clips])

    def map_windows(self, compute: Callable[[Padded], Iterable[T]], windows: Sequence[np.ndarray]) -> list[T]:
        """Each window's row of what `compute` gives for a batch, with no gradients."""

        @torch.no_grad()
        def run(positions: list[int]) -> dict[int, T]:
            waves = pad([torch.tensor(windows[position]) for position in positions]).to(self.device)
            return dict(zip(positions, compute(waves), strict=True))

        lanes = lanes_available() if len(windows) >= LEAST_FOR_LANES and self._can_share() else 1
        batches = in_lanes(run, list(self._batches(windows, lanes)), lanes)
        rows = {position: row for batch in batches for position, row in batch.items()}
        return [rows[position] for position in range(len(windows))]

    def _can_share(self) -> bool:
        """Whether two threads may run the network at once. Others' code has not promised that."""
        return self.device.type == "cpu" and all(
            origin_of(type(module)) == BUILT_IN and not isinstance(module, Pretrained)
            for module in self.modules()
            if isinstance(module, Component)
        )

    def _batches(self, windows: Sequence[np.ndarray], lanes: int) -> Iterator[list[int]]:
        """The positions of windows of like length, as many for each lane."""
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        room = CPU_BATCH if self.device.type == "cpu" else ACCELERATOR_BATCH
        while order:
            count = lanes * np.clip(room * USUAL_SAMPLES // len(windows[order[0]]), 1, 4 * room // lanes)
            if len(order) <= 1.5 * count:  # A small last batch would cost nearly as much as a full one.
                count = len(order)
            yield from (batch.tolist() for batch in np.array_split(order[:count], lanes))
            order = order[count:]

    def embed_windows(self, windows: Sequence[np.ndarray]) -> Tensor:
        return torch.stack(self.map_windows(lambda waves: self.embed(self.frozen(waves)), windows))


@contextmanager
def _size_limit() -> Iterator[None]:
    """Count weights as they are declared, which is before their memory is touched."""
    total = 0

    def count(module: nn.Module, name: str, weight: Tensor | None) -> None:
        nonlocal total
        total += 0 if weight is None else weight.numel()
        if total > MAX_WEIGHTS:
            raise InputError(f"The network has over {MAX_WEIGHTS:,} weights. Choose smaller components.")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def chunk_windows(window: int) -> int:
    """How many windows of this many samples to decode ahead and hand to a network together."""
    return min(128, -(-(2**25) // window))


def audio_context(data: DataSettings, classes: int, multilabel: bool) -> Context:
    """The context for data settings whose rate, band and window have been chosen."""
    assert data.sample_rate and data.window and data.high_hz
    window = round(data.window * data.sample_rate)
    return Context(
        data.sample_rate,
        window,
        data.low_hz or 0.0,
        data.high_hz,
        classes,
        multilabel,
        tight_clips=bool(data.tight_clips),
    )


def choose_device(name: str = "auto") -> torch.device:
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    key = "train.device"
    if name == "auto":
        key, name = "BIOACOUSTIC_DEVICE", os.environ.get("BIOACOUSTIC_DEVICE") or "auto"
    if name in ("auto", "cuda") and torch.cuda.is_available() and (problem := missing_kernels()):
        if name == "cuda":
            raise InputError(f"{key}: {problem} Or use auto or cpu.")
        _note_once(f"Note: Using the CPU, because {problem}")
        name = "cpu"
    if name == "auto":
        name = next(kind for kind, available in present.items() if available())
    if name not in present or not present[name]():
        raise InputError(f"{key}: this machine has no {name} device. Use auto or cpu.")
    if name == "cuda":
        # TF32 convolutions round to three digits, and differently for each batch shape.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)


@functools.cache
def _note_once(text: str) -> None:
    console.note(text)

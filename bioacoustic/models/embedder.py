"""Audio in, vectors out: the part of a network that needs no labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bioacoustic.audio.windows import Windows, clip_windows
from bioacoustic.config.settings import DataSettings
from bioacoustic.errors import InputError
from bioacoustic.models.lanes import in_lanes, lanes_available
from bioacoustic.pipeline.base import Component, Context
from bioacoustic.pipeline.chain import Chain
from bioacoustic.pipeline.encoders.birdnet import BirdNet
from bioacoustic.pipeline.encoders.parallel import Parallel
from bioacoustic.pipeline.encoders.pretrained import Pretrained
from bioacoustic.pipeline.padding import Padded, Streams, pad
from bioacoustic.registry import BUILT_IN, Spec, origin_of
from bioacoustic.storage import digest

MAX_WEIGHTS = 1_000_000_000
CPU_BATCH, ACCELERATOR_BATCH = 16, 64
"""Windows of the usual length that are computed at once: more of shorter ones, fewer of longer."""
USUAL_SAMPLES = 3 * 44_100
LEAST_FOR_LANES = 48
"""Windows. With fewer, starting the lanes costs more than they save."""

T = TypeVar("T")


class Embedder(Chain):
    """A front end, an encoder and a head."""

    _placeholder: Tensor
    most_on_a_core: ClassVar[int | None] = None
    """A limit to the windows of a batch on a CPU, where the usual one is too many."""

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        with _size_limit():
            super().__init__(specs, replace(context, width=1, steps=context.window))
        self.context = context
        self.register_buffer(
            "_placeholder", torch.empty(0), persistent=False
        )  # There may be no other tensor.
        self.eval()

    @property
    def device(self) -> torch.device:
        return self._placeholder.device

    @property
    def view_versions(self) -> list[str]:
        """A name for each view of the frozen prefix, from its settings and weights. Labels play no part.

        The views are the branches of a `parallel` encoder. Any other prefix is one view.
        """
        state = self.frozen_state()
        views = [[*state[:-1], branch] for branch in state[-1][-1]] if self._parallel else [state]
        return [
            digest(view, replace(self.context, classes=0, multilabel=False, saved=None)) for view in views
        ]

    @torch.no_grad()
    def forward_view(self, view: int, waves: Padded) -> Streams:
        """One view's share of what `forward_frozen` gives."""
        if parallel := self._parallel:
            return parallel.chains[view].forward_frozen(self.parts[0].step(waves))
        return self.forward_frozen(waves)

    @property
    def animal_streams(self) -> list[int]:
        """Which of the frozen prefix's streams come from a branch with BirdNET or Perch."""
        if not (parallel := self._parallel):
            return []
        branches = zip(parallel.chains, pairwise([0, *parallel.ends]), strict=True)
        return [
            stream
            for chain, ends in branches
            if any(hasattr(part, "preset") for part in chain.parts)
            for stream in range(*ends)
        ]

    @property
    def _parallel(self) -> Parallel | None:
        """The encoder, if the frozen prefix ends inside its branches."""
        return encoder if self.cut == 1 and type(encoder := self.parts[1]) is Parallel else None

    @property
    def frozen_settings(self) -> list[Any]:
        """Like `view_versions`, but without the weights, so that it is quick and survives a checkpoint."""
        parts = zip(self.specs.values(), self.parts[: self.cut + 1], strict=False)
        frozen = [
            spec
            for spec, part in parts
            if not part.learns or type(part).frozen_part is not Component.frozen_part
        ]
        return [frozen, replace(self.context, classes=0, multilabel=False, saved=None)]

    def windows(self, samples: np.ndarray, sample_rate: int) -> Windows:
        """A mono clip at any rate, as the windows that go in."""
        return clip_windows(samples, sample_rate, self.context.sample_rate, self.context.window)

    def embed(self, streams: Streams) -> Tensor:
        """The head's output, from the frozen prefix's."""
        return self.forward_trainable(streams, stop=list(self.specs).index("head") + 1)[0].values[..., 0]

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
            origin_of(type(module)) == BUILT_IN
            and (type(module) is BirdNet or not isinstance(module, Pretrained))
            for module in self.modules()
            if isinstance(module, Component)
        )

    def _batches(self, windows: Sequence[np.ndarray], lanes: int) -> Iterator[list[int]]:
        """The positions of windows of like length, as many for each lane."""
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        room = CPU_BATCH if self.device.type == "cpu" else ACCELERATOR_BATCH
        most = self.most_on_a_core if self.device.type == "cpu" and self.most_on_a_core else 4 * room // lanes
        while order:
            count = lanes * np.clip(room * USUAL_SAMPLES // len(windows[order[0]]), 1, most)
            if len(order) <= 1.5 * count:  # A small last batch would cost nearly as much as a full one.
                count = len(order)
            yield from (batch.tolist() for batch in np.array_split(order[:count], lanes))
            order = order[count:]

    def embed_windows(self, windows: Sequence[np.ndarray]) -> Tensor:
        return torch.stack(self.map_windows(lambda waves: self.embed(self.forward_frozen(waves)), windows))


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


def audio_context(data: DataSettings, classes: int = 0, multilabel: bool = False) -> Context:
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
        call_seconds=data.call_seconds or 0.0,
    )

"""Components in order: a frozen prefix, then the rest from the first one that learns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bioacoustic import registry
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Batches, Component, Context, Frontend
from bioacoustic.pipeline.batch_norm import allow_single_values
from bioacoustic.pipeline.crops import OUTPUTS_PER_CLASS
from bioacoustic.pipeline.padding import Padded, Streams, full
from bioacoustic.registry import Spec


class Chain(nn.Module):
    """Builds each component for the shape that the one before gives, found by running a window through."""

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        super().__init__()
        self.specs = dict(specs)
        self.contexts: dict[str, Context] = {}
        probe = probe_batch(context)
        folder = context.saved
        for slot, spec in specs.items():
            context = replace(
                context,
                width=probe.values.shape[1],
                steps=probe.values.shape[2],
                after_learning=context.after_learning or self.has_gradients,
                saved=folder and folder / slot,
            )
            if slot == "classifier" and context.call_seconds:
                context = replace(context, classes=context.classes * OUTPUTS_PER_CLASS)
            try:
                component = registry.create(slot, spec, context).eval()
            except SettingError as error:
                raise error.within(slot) from None
            if component.learns:
                allow_single_values(component)
            self.contexts[slot] = context
            self.add_module(slot, component)
            with torch.no_grad():
                probe = component.step(probe)
            if isinstance(component, Frontend):
                context = replace(context, levels=component.levels)
            if slot == "encoder":
                context = replace(context, views=getattr(component, "views", ()))
        # Decided once: a component that learns must stay out of the cache, even if it freezes itself later.
        self.cut = next((place for place, part in enumerate(self.parts) if part.learns), len(self.parts))

    @property
    def parts(self) -> list[Component]:
        return [part for part in self.children() if isinstance(part, Component)]

    @property
    def has_gradients(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    @property
    def learns(self) -> bool:
        return self.cut < len(self.parts)

    def train(self, mode: bool = True) -> "Chain":
        self.training = mode
        for part in self.parts:
            part.train(mode and part.learns)
        return self

    @torch.no_grad()
    def forward_frozen(self, batch: Padded) -> Streams:
        """The prefix that is the same for every fold and epoch."""
        for part in self.parts[: self.cut]:
            batch = part.step(batch)
        return self.parts[self.cut].frozen_part(batch) if self.learns else [batch]

    def forward_trainable(self, streams: Streams, stop: int | None = None) -> Streams:
        """The rest, up to but not including the component at `stop`."""
        for place, part in enumerate(self.parts[self.cut : stop]):
            streams = [part.step(streams[0]) if place else part.learning_part(streams)]
        return streams

    def adapt(self, batches: Batches) -> None:
        """Fit the components that learn without labels, each on the output of those before it."""
        for place, part in enumerate(self.parts):
            if part.adapts:
                part.adapt(partial(self._inputs, place, batches))

    def _inputs(self, place: int, batches: Batches) -> Iterator[Streams]:
        for streams in batches():
            with torch.no_grad():
                if place > self.cut:
                    streams = self.parts[place].frozen_part(self.forward_trainable(streams, place)[0])
            yield streams

    def frozen_state(self) -> list[Any]:
        """Everything that `forward_frozen` depends on: arguments, code and weights."""
        state = []
        for (slot, spec), part in zip(self.specs.items(), self.parts[: self.cut + 1], strict=False):
            weights = part.frozen_state()
            if _overrides_only_frozen_part(type(part)):
                weights = [weights, Component.frozen_state(part)]
            if weights is not None:
                state.append([spec, registry.lookup(slot, spec["name"]).code, weights])
        return state

    def save_files(self, folder: Path) -> None:
        for slot, part in zip(self.specs, self.parts, strict=True):
            part.save_files(folder / slot)


def _overrides_only_frozen_part(cls: type) -> bool:
    """Whether a subclass overrides `frozen_part` but inherits `frozen_state`, which may then miss weights."""
    owner = next(vars(base) for base in cls.__mro__ if {"frozen_part", "frozen_state"} & vars(base).keys())
    return "frozen_state" not in owner


def probe_batch(context: Context) -> Padded:
    """One full window of input, to learn shapes from."""
    return full(torch.linspace(-1, 1, context.steps).expand(1, context.width, -1))

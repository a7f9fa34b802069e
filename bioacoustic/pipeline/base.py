"""What a component of each slot takes and gives."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from bioacoustic.pipeline.crops import Crops
from bioacoustic.pipeline.padding import Padded, Streams, full, zero_padding

Signal = Literal["waveform", "spectrogram"]
Batches = Callable[[], Iterator[Streams]]
"""Each call goes through the training folds once, in a shuffled order."""


@dataclass(frozen=True)
class Context:
    """What the framework knows and a recipe never types. It is every constructor's first argument."""

    sample_rate: int
    window: int
    """Samples in a full window."""
    low_hz: float
    high_hz: float
    classes: int
    multilabel: bool = False
    width: int = 1
    """The bands or features that come in."""
    steps: int = 0
    """The frames or steps that come in for a full window."""
    levels: tuple[float, float] | None = None
    """The incoming values that an image encoder maps to black and white, if the front end has fixed ones."""
    after_learning: bool = False
    """Whether an earlier component is trained by gradient."""
    saved: Path | None = None
    """When a saved model is being loaded, this component's folder in it. Then nothing may be downloaded."""
    tight_clips: bool = False
    """Whether the calls were cut tight. Then a sound that lasts through a window is background."""
    views: tuple[tuple[str, int], ...] = ()
    """After a balanced `parallel` encoder, the name and width of each view that it joined."""
    call_seconds: float = 0.0
    """For a call detector, the length of a typical call. Otherwise 0."""


class Component(nn.Module):
    """A step of the pipeline.

    It is frozen unless it has parameters that require gradients or overrides `adapt`. Most components
    write only `__init__` and `forward`. One that is partly frozen also overrides `frozen_part` and
    `learning_part`, so that the frozen part is cached.
    """

    slot: ClassVar[str]
    keeps_time: ClassVar[bool] = False
    """Whether it can be part of a call detector. docs/hooks.md says what each slot must then do."""

    def __init__(self, context: Context) -> None:
        super().__init__()

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        """Raise SettingError if these arguments, or this kind of input, cannot work."""

    def adapt(self, batches: Batches) -> None:
        """Fit without labels. `batches` gives what `learning_part` would be given."""

    def save_files(self, folder: Path) -> None:
        """Write whatever is not in the state dict. It comes back as `context.saved`."""

    @property
    def adapts(self) -> bool:
        return type(self).adapt is not Component.adapt

    @property
    def learns(self) -> bool:
        return self.adapts or any(parameter.requires_grad for parameter in self.parameters())

    def step(self, batch: Padded) -> Padded:
        """`forward`, between batches whose last axis is time."""
        raise NotImplementedError

    def frozen_part(self, batch: Padded) -> Streams:
        return [batch]

    def learning_part(self, streams: Streams) -> Padded:
        return self.step(streams[0])

    def frozen_state(self) -> Any:
        """What the frozen work depends on besides arguments and code. None if there is no such work.

        By default that is every weight. With only the frozen ones, runs with different seeds share the cache.
        """
        partly_frozen = type(self).frozen_part is not Component.frozen_part
        return weights_digest(self) if partly_frozen or not self.learns else None


def weights_digest(module: nn.Module) -> str:
    summary = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        summary.update(name.encode())
        summary.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return summary.hexdigest()[:32]


class Frontend(Component):
    """`forward(waves [batch, samples], lengths)` gives `(features [batch, bands, frames], lengths)`."""

    slot = "frontend"
    gives: ClassVar[Signal] = "spectrogram"
    levels: tuple[float, float] | None = None

    @classmethod
    def removes_level(cls, arguments: dict[str, Any]) -> bool:
        """Whether louder input gives the same features. Then the `gain` augmentation is left out."""
        return False

    def step(self, batch: Padded) -> Padded:
        # Inside a `parallel` encoder the waves arrive as one band.
        features, lengths = self(batch.values.flatten(1), batch.lengths)
        return Padded(zero_padding(features, lengths), lengths)


class Encoder(Component):
    """`forward(features [batch, bands, frames], lengths)` gives `(sequence [batch, steps, width], lengths)`."""

    slot = "encoder"
    takes: ClassVar[Signal | None] = None

    def step(self, batch: Padded) -> Padded:
        sequence, lengths = self(*batch)
        return Padded(zero_padding(sequence.transpose(1, 2), lengths), lengths)


class Head(Component):
    """`forward(sequence [batch, steps, width], lengths)` gives an embedding, `[batch, width]`.

    One that `keeps_time` gives `[batch, steps, width]`.
    """

    slot = "head"

    def step(self, batch: Padded) -> Padded:
        output = self(batch.values.transpose(1, 2), batch.lengths)
        if self.keeps_time:
            return Padded(zero_padding(output.transpose(1, 2), batch.lengths), batch.lengths)
        return full(output[..., None])


class Classifier(Component):
    """`forward(embedding [batch, width])` gives logits, `[batch, classes]`."""

    slot = "classifier"

    def step(self, batch: Padded) -> Padded:
        return full(self(batch.values[..., 0])[..., None])


class Augmentation(nn.Module):
    """`forward(waves [batch, samples], lengths, targets [batch, classes])` gives the same three, changed.

    It sees training batches only. Random numbers must come from torch, which the recipe seeds.
    """

    slot: ClassVar[str] = "augmentation"

    def __init__(self, context: Context) -> None:
        super().__init__()

    def change_crops(self, crops: Crops) -> Crops:
        """The same change to a call detector's spectrograms. The calls must move with their sound."""
        raise NotImplementedError


class Loss(nn.Module):
    """`forward(logits [batch, classes], targets [batch, classes])` gives one loss per row."""

    slot: ClassVar[str] = "loss"

    def __init__(self, context: Context) -> None:
        super().__init__()


class Optimizer:
    slot: ClassVar[str] = "optimizer"

    def __init__(self, context: Context) -> None:
        pass

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """`groups` has one entry for each slot that is trained: `name`, `params`, `lr` and `weight_decay`."""
        raise NotImplementedError


class Scheduler:
    slot: ClassVar[str] = "scheduler"

    def __init__(self, context: Context) -> None:
        pass

    def create(
        self, optimizer: torch.optim.Optimizer, epochs: int
    ) -> torch.optim.lr_scheduler.LRScheduler | None:
        """A scheduler that is stepped after each of `epochs`. A `ReduceLROnPlateau` is given the loss."""
        raise NotImplementedError


class Callback:
    """Makes a Lightning callback for each fold. A subclass of `lightning.Callback` can be registered too."""

    slot: ClassVar[str] = "callback"

    def __init__(self, context: Context) -> None:
        pass

    def create(self) -> Any:
        raise NotImplementedError

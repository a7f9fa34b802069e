"""Several pipelines side by side."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Annotated, Any, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from bioacoustic.config.settings import Section
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Batches, Context, Encoder, Signal
from bioacoustic.pipeline.chain import Chain, probe_batch
from bioacoustic.pipeline.padding import Padded, Streams, full
from bioacoustic.pipeline.scaling import DAMPING, Scaler
from bioacoustic.pipeline.specs import EncoderSpec, FrontendSpec, HeadSpec, check_fit
from bioacoustic.registry import Spec, register

SCALING_BATCHES = 64


class Branch(Section):
    frontend: FrontendSpec | None = None
    encoder: EncoderSpec
    head: HeadSpec
    optional: bool = False


@register("parallel")
class Parallel(Encoder):
    """Runs named `branches` on the same input and joins their embeddings into one step.

    A branch has an `encoder` and a `head`, and, after the `waveform` front end, may have a `frontend` of its
    own. A branch set to null is left out, and so is an
    `optional` one whose pretrained model is not installed. `model` replaces the model of every `timm` branch.
    `balance` standardises each branch's embedding and gives all the same length, so that none drowns the others.
    """

    def __init__(
        self,
        context: Context,
        branches: Annotated[dict[str, Branch | None], Field(max_length=32)],
        model: str | None = None,
        balance: bool = False,
    ) -> None:
        super().__init__(context)
        self.branches = nn.ModuleList()
        given = {name: branch and branch.model_dump() for name, branch in branches.items()}
        for place, (name, specs) in enumerate(_branch_specs(given, model).items()):
            try:
                saved = context.saved and context.saved / str(place)
                self.branches.append(Chain(specs, replace(context, saved=saved)))
            except SettingError as error:
                raise error.within("branches", name) from None
        probes = [chain.forward_frozen(probe_batch(context)) for chain in self.chains]
        self.ends = list(accumulate(map(len, probes)))
        embeddings = self._embeddings([stream for streams in probes for stream in streams]) if balance else []
        self.scalers = nn.ModuleList(Scaler(embedding.shape[1]) for embedding in embeddings)
        names = [
            view
            for name, chain in zip(_branch_specs(given, model), self.chains, strict=True)
            for view in _views(name, chain)
        ]
        self.views = tuple(
            (name, embedding.shape[1]) for name, embedding in zip(names, embeddings, strict=False)
        )

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        branches = _branch_specs(arguments["branches"], arguments["model"])
        if not branches:
            raise SettingError("branches", "needs at least one branch.")
        for name, specs in branches.items():
            try:
                check_fit(specs, signal)
            except SettingError as error:
                raise error.within("branches", name) from None

    @property
    def chains(self) -> list[Chain]:
        return cast(list[Chain], list(self.branches))

    @property
    def adapts(self) -> bool:
        return bool(self.scalers) or any(part.adapts for chain in self.chains for part in chain.parts)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        joined, steps = self.learning_part(self.frozen_part(Padded(features, lengths)))
        return joined.transpose(1, 2), steps

    def frozen_part(self, batch: Padded) -> Streams:
        return [stream for chain in self.chains for stream in chain.forward_frozen(batch)]

    def learning_part(self, streams: Streams) -> Padded:
        embeddings = self._embeddings(streams)
        if self.scalers:
            # A length that leaves the average feature with unit variance.
            length = (sum(embedding.shape[1] for embedding in embeddings) / len(embeddings)) ** 0.5
            scaled = [scaler(embedding) for scaler, embedding in zip(self.scalers, embeddings, strict=True)]
            embeddings = [length * nn.functional.normalize(embedding) for embedding in scaled]
        return full(torch.cat(embeddings, dim=1)[..., None])

    def _embeddings(self, streams: Streams) -> list[Tensor]:
        outputs = [
            chain.forward_trainable(self._branch_streams(place, streams))[0]
            for place, chain in enumerate(self.chains)
        ]
        embeddings: list[Tensor] = []
        for chain, output in zip(self.chains, outputs, strict=True):
            joined = output.values[..., 0]
            embeddings += joined.split(chain.encoder.widths, 1) if len(_views("", chain)) > 1 else [joined]  # type: ignore[union-attr]
        return embeddings

    def adapt(self, batches: Batches) -> None:
        def branch_batches(place: int) -> Iterator[Streams]:
            return (self._branch_streams(place, streams) for streams in batches())

        for place, chain in enumerate(self.chains):
            chain.adapt(partial(branch_batches, place))
        if self.scalers:
            with torch.no_grad():
                sampled = [self._embeddings(streams) for streams in islice(batches(), SCALING_BATCHES)]
            for scaler, embeddings in zip(self.scalers, zip(*sampled, strict=True), strict=True):
                cast(Scaler, scaler).fit(torch.cat(embeddings), DAMPING)

    def _branch_streams(self, place: int, streams: Streams) -> Streams:
        return streams[self.ends[place - 1] if place else 0 : self.ends[place]]

    def frozen_state(self) -> Any:
        return [chain.frozen_state() for chain in self.chains]

    def save_files(self, folder: Path) -> None:
        for place, chain in enumerate(self.chains):
            chain.save_files(folder / str(place))


def _views(name: str, chain: Chain) -> list[str]:
    """A branch is one view, unless its encoder joins several outputs and its head leaves them as they are."""
    outputs = getattr(chain.encoder, "outputs", [])
    if len(outputs) > 1 and chain.specs["head"] == {"name": "pool", "statistics": ["mean"]}:
        return [f"{name}_{output}" for output in outputs]
    return [name]


def _branch_specs(branches: dict[str, Any], model: str | None) -> dict[str, dict[str, Spec]]:
    specs = {
        name: {slot: branch[slot] for slot in ("frontend", "encoder", "head") if branch[slot]}
        for name, branch in branches.items()
        if branch
    }
    for branch in specs.values():
        if model and branch["encoder"]["name"] == "timm":
            branch["encoder"] = branch["encoder"] | {"model": model}
    return specs

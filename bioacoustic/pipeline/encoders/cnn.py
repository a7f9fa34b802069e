"""Any CNN from timm, reading the spectrogram as a grey image."""

from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, fx, nn
from torch.nn import functional

from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError
from bioacoustic.pipeline.base import Context, Encoder, Signal, weights_digest
from bioacoustic.pipeline.encoders.graph import Trainable, split_graph
from bioacoustic.pipeline.encoders.image import as_images
from bioacoustic.pipeline.encoders.layer_list import describe, rebuild
from bioacoustic.pipeline.encoders.zoo import check_source, create_network
from bioacoustic.pipeline.padding import Padded, Streams, by_length, round_up, zero_padding
from bioacoustic.registry import register
from bioacoustic.storage import read_json, write_json

Side = Annotated[int, Field(ge=32, le=2048)]
Stage = Annotated[int, Field(ge=1, le=4)]
_LAYERS = "layers.json"


@register("timm")
class Timm(Encoder):
    """A CNN from timm, read after `stage` (1 to 4; strides 4 to 32), with frequency averaged into `bands`.

    With `first_stage`, the stages from that one on are read too, averaged down to the size of the last.
    `trainable` is the part that learns; all before it is frozen and cached. `weights` is a local file to use
    instead of downloading. `size` resizes each window to `[height, width]`. `steps_per_column` cuts each column
    of the feature map along frequency into that many steps. Pretrained batch norms keep their statistics.
    Decibels are shown on a fixed grey scale, which keeps how far a call stands above the noise. Other features,
    or any with `standardize`, are stretched to the same contrast in every window.
    """

    takes = "spectrogram"

    def __init__(
        self,
        context: Context,
        model: str = "resnet18",
        pretrained: bool = True,
        weights: str | None = None,
        stage: Stage = 3,
        trainable: Trainable = "none",
        bands: Annotated[int, Field(ge=1, le=256)] | None = 4,
        standardize: bool = False,
        size: tuple[Side, Side] | None = None,
        steps_per_column: Annotated[int, Field(ge=1, le=16)] = 1,
        first_stage: Stage | None = None,
    ) -> None:
        super().__init__(context)
        self.bands, self.size, self.steps_per_column = bands, size, steps_per_column
        self.levels = None if standardize else context.levels
        self.frame_multiple = 8 if stage <= 2 else 16
        self.pretrained = pretrained or weights is not None
        if context.saved and (context.saved / _LAYERS).is_file():
            self.fixed, self.tuned = _read_layers(context.saved / _LAYERS)
        else:
            read = range(first_stage or stage, stage + 1)
            trunk, stage_before = _create_trunk(model, read, self.pretrained and not context.saved, weights)
            self.fixed, self.tuned = split_graph(trunk, trainable, stage_before)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        check_source(arguments["model"], arguments["weights"])
        if (arguments["first_stage"] or 1) > arguments["stage"]:
            raise SettingError("first_stage", f"must not be after `stage`, which is {arguments['stage']}.")

    def train(self, mode: bool = True) -> "Timm":
        super().train(mode)
        self.fixed.eval()
        for module in self.tuned.modules():
            if self.pretrained and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def _apply(self, *arguments: Any, **options: Any) -> "Timm":
        """torch calls this for every move to another device."""
        super()._apply(*arguments, **options)
        if any(map(_must_be_contiguous, self.tuned.parameters())):
            self.tuned.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        return self

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        sequence, steps = self.learning_part(self.frozen_part(Padded(features, lengths)))
        return sequence.transpose(1, 2), steps

    def frozen_part(self, batch: Padded) -> Streams:
        images = as_images(batch, self.levels)
        if self.size:
            (images,) = by_length(
                lambda image: [functional.interpolate(image, self.size, mode="bilinear", antialias=True)],
                [images],
            )
        else:
            images = round_up(images, self.frame_multiple)
        return by_length(self.fixed, [images])

    def learning_part(self, streams: Streams) -> Padded:
        (maps,) = by_length(self._finish, streams)
        return Padded(zero_padding(*maps), maps.lengths)

    def _finish(self, *crossing: Tensor) -> list[Tensor]:
        if any(map(_must_be_contiguous, self.tuned.parameters())):
            crossing = tuple(maps.clone(memory_format=torch.contiguous_format) for maps in crossing)
        maps = _join_stages(*self.tuned(*crossing)).permute(0, 3, 2, 1)  # [batch, time, frequency, channels]
        height = maps.shape[2]
        if self.bands and self.bands < height:
            averages = functional.adaptive_avg_pool1d(
                torch.eye(height), self.bands
            )  # MPS lacks this pooling.
            maps = averages.T.to(maps) @ maps
        if maps.shape[2] % self.steps_per_column:
            raise SettingError("encoder.steps_per_column", f"must divide the map's {maps.shape[2]} bands.")
        return [maps.flatten(2).unflatten(2, (self.steps_per_column, -1)).flatten(1, 2).transpose(1, 2)]

    def frozen_state(self) -> Any:
        return weights_digest(self.fixed)

    def save_files(self, folder: Path) -> None:
        # A network with unusual layers is built by timm again instead.
        if all(parts := [describe(self.fixed), describe(self.tuned)]):
            write_json(folder / _LAYERS, parts)


def _join_stages(*stages: Tensor) -> Tensor:
    """The channels of all the maps, at the size of the last. Each stage halves the one before."""
    joined = stages[0]
    for maps in stages[1:]:
        joined = functional.avg_pool2d(joined, 2, ceil_mode=True)
        if joined.shape[2:] != maps.shape[2:]:
            raise SettingError("encoder.first_stage", "needs a model whose stages halve the map. Give null.")
        joined = torch.cat([joined, maps], dim=1)
    return joined


def _must_be_contiguous(trained: Tensor) -> bool:
    """On Apple's GPUs, older versions of torch give batch norm wrong gradients in channels-last."""
    return trained.is_mps


def _read_layers(path: Path) -> tuple[fx.GraphModule, fx.GraphModule]:
    parts = read_json(path)
    try:
        fixed, tuned = map(rebuild, parts)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}).") from error
    return fixed.requires_grad_(False), tuned


def _create_trunk(model: str, read: range, pretrained: bool, weights: str | None) -> tuple[Any, str]:
    """The network as a graph that gives the stages in `read`, and the module that ends the last but one stage."""
    stage = read[-1]
    options = {"features_only": True, "feature_cls": "fx", "out_indices": tuple(each - 5 for each in read)}
    network = create_network(
        model, pretrained, weights, lambda built: built.graph_module.state_dict(), **options
    )
    stages = network.feature_info.info
    strides = {info["reduction"] for info in stages}
    if len(strides) == 1 or getattr(network, "output_fmt", "NCHW") != "NCHW":
        raise SettingError(
            "model", f"'{model}' is not a CNN. Choose one such as resnet50 or efficientnet_b0."
        )
    return network.graph_module, stages[stage - 6]["module"] if len(stages) > 5 - stage else ""

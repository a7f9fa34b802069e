"""A frozen vision transformer from timm, reading the spectrogram as a grey image."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Context, Encoder, Signal
from bioacoustic.pipeline.encoders.image import as_images
from bioacoustic.pipeline.encoders.zoo import check_source, create_network
from bioacoustic.pipeline.padding import Padded, by_length, round_up
from bioacoustic.registry import register

MAX_PATCHES = 4096


@register("vit")
class Vit(Encoder):
    """A frozen vision transformer from timm, read after `layer`. Each column of patches is a step.

    The front end's bands must be a multiple of the patch size, which is 14 for DINOv2. `weights` and `standardize`
    are as for `timm`.
    """

    takes = "spectrogram"
    token: Tensor
    positions: Tensor

    def __init__(
        self,
        context: Context,
        model: str = "vit_small_patch14_dinov2",
        pretrained: bool = True,
        weights: str | None = None,
        layer: Annotated[int, Field(ge=1, le=64)] = 6,
        standardize: bool = False,
    ) -> None:
        super().__init__(context)
        self.levels = None if standardize else context.levels
        parts = (
            "cls_token",
            "pos_embed",
            "patch_embed.",
            "norm_pre.",
            *(f"blocks.{n}." for n in range(layer)),
        )
        network = create_network(
            model,
            (pretrained or bool(weights)) and not context.saved,
            weights,
            lambda built: [name for name in built.state_dict() if name.startswith(parts)],
        )
        plain = type(network).__name__ == "VisionTransformer" and network.num_prefix_tokens == 1
        if not plain or network.no_embed_class or layer > len(network.blocks):
            raise SettingError(
                "model", f"'{model}' is not a plain vision transformer of {layer} layers or more."
            )
        self.patches = network.patch_embed.proj
        self.blocks = nn.Sequential(network.norm_pre, *network.blocks[:layer])
        self.patch = self.patches.stride[0]
        grid = context.width // self.patch, -(-context.steps // self.patch)
        if context.width % self.patch or grid[0] * grid[1] > MAX_PATCHES:
            raise SettingError(
                "model",
                f"'{model}' takes a multiple of {self.patch} bands, and up to {MAX_PATCHES:,} patches. The front "
                f"end gives {context.width} bands of {context.steps} frames: change its `bands` or `hop`.",
            )
        learnt = network.pos_embed.detach()
        square = learnt[:, 1:].unflatten(1, network.patch_embed.grid_size).permute(0, 3, 1, 2)
        self.register_buffer("token", network.cls_token.detach() + learnt[:, :1])
        self.register_buffer("positions", functional.interpolate(square, grid, mode="bicubic"))
        self.requires_grad_(False)

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        check_source(arguments["model"], arguments["weights"])

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        images = as_images(Padded(features.flip(1), lengths), self.levels)  # High frequencies on top.
        ((sequence, steps),) = by_length(self._encode, [round_up(images, self.patch)])
        return sequence.transpose(1, 2), steps

    def _encode(self, images: Tensor) -> list[Tensor]:
        patches = self.patches(images)
        batch, width, rows, columns = patches.shape
        patches = patches + self.positions[..., torch.arange(columns, device=images.device)]
        tokens = torch.cat(
            [self.token.expand(batch, -1, -1), patches.permute(0, 3, 2, 1).flatten(1, 2)], dim=1
        )
        states = functional.layer_norm(self.blocks(tokens)[:, 1:], (width,))
        return [states.reshape(batch, columns, rows * width).transpose(1, 2)]

"""No encoder."""

from torch import Tensor

from bioacoustic.pipeline.base import Context, Encoder
from bioacoustic.registry import register


@register("identity")
class Identity(Encoder):
    """Hands each frame to the head as it is."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return features.transpose(1, 2), lengths

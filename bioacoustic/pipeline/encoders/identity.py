"""No encoder."""

from torch import Tensor
from torch.nn import functional

from bioacoustic.config.settings import Units
from bioacoustic.pipeline.base import Context, Encoder
from bioacoustic.pipeline.padding import Padded, by_length
from bioacoustic.registry import register


@register("identity")
class Identity(Encoder):
    """Hands each frame to the head as it is. `steps` first stretches each window to that many frames."""

    def __init__(self, context: Context, steps: Units | None = None) -> None:
        super().__init__(context)
        self.steps = steps

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.steps:
            ((features, lengths),) = by_length(self._stretch, [Padded(features, lengths)])
        return features.transpose(1, 2), lengths

    def _stretch(self, features: Tensor) -> list[Tensor]:
        return [functional.interpolate(features, self.steps, mode="linear")]

"""The front end that passes samples on."""

from torch import Tensor

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.frontends.signal import ConditionedFrontend, Conditioner
from bioacoustic.registry import register


@register("waveform")
class Waveform(ConditionedFrontend):
    """The samples as one band, for encoders that bring their own front end.

    `normalize` removes DC offset and sets each window to unit RMS.
    """

    gives = "waveform"

    def __init__(self, context: Context, normalize: bool = True) -> None:
        super().__init__(context)
        self.condition = Conditioner(context) if normalize else None

    def forward(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return (self.condition(waves, lengths) if self.condition else waves)[:, None], lengths

"""A recurrent head that keeps time."""

import torch
from torch import Tensor, nn

from bioacoustic.config.settings import Units
from bioacoustic.pipeline.base import Context, Head
from bioacoustic.pipeline.padding import Padded, by_length
from bioacoustic.registry import register


@register("frame_lstm")
class FrameLstm(Head):
    """A two-way LSTM of `units` that gives a vector for each step: its two states, beside the step itself."""

    keeps_time = True

    def __init__(self, context: Context, units: Units = 48) -> None:
        super().__init__(context)
        self.lstm = nn.LSTM(context.width, units, batch_first=True, bidirectional=True)

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        (states,) = by_length(self._states, [Padded(sequence.transpose(1, 2), lengths)])
        return torch.cat([sequence[:, : states.values.shape[2]], states.values.transpose(1, 2)], dim=2)

    def _states(self, rows: Tensor) -> list[Tensor]:
        # Under any mixed precision cuDNN would use float16, in which unscaled gradients vanish.
        with torch.autocast(rows.device.type, enabled=False):
            return [self.lstm(rows.transpose(1, 2).float())[0].transpose(1, 2)]

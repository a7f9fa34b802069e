"""An LSTM that follows each frequency band, beside the pooled features."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from bioacoustic.config.settings import Dropout, Units
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Batches, Context, Head
from bioacoustic.pipeline.heads.pooling import Statistic, summarise
from bioacoustic.pipeline.heads.recurrent import _reverse
from bioacoustic.pipeline.padding import full
from bioacoustic.pipeline.scaling import Scaler, sample_steps
from bioacoustic.registry import register

_STATISTICS: tuple[Statistic, ...] = ("mean", "max", "sd")


@register("band_lstm")
class BandLstm(Head):
    """One bidirectional LSTM of `units` that reads each of the encoder's `bands`, beside the pooled steps.

    The LSTM sees only how the steps differ from the window's mean, so a site's steady sound is hidden from it.
    The embedding is the mean and maximum of its states, times `gain`, then the steps' own mean, maximum and
    standard deviation. Training hides those pooled steps in a share `shortcut_dropout` of the windows, so that
    the LSTM has to learn.
    """

    def __init__(
        self,
        context: Context,
        units: Units = 32,
        bands: Annotated[int, Field(ge=1, le=256)] = 1,
        gain: NonNegativeFloat = 2.5,
        shortcut_dropout: Dropout = 0.75,
    ) -> None:
        super().__init__(context)
        if context.width % bands:
            raise SettingError(
                "bands", f"must divide the encoder's {context.width} features. Give its bands, or 1."
            )
        self.bands, self.gain, self.shortcut_dropout = bands, gain, shortcut_dropout
        self.scaler = Scaler(len(_STATISTICS) * context.width)
        self.project = nn.Linear(context.width // bands, units)
        self.directions = nn.ModuleList(nn.LSTM(units, units, batch_first=True) for _ in range(2))

    def adapt(self, batches: Batches) -> None:
        pooled = (
            [full(_pool(steps.transpose(1, 2), lengths)[..., None])] for ((steps, lengths),) in batches()
        )
        self.scaler.fit(sample_steps(lambda: pooled))
        # One scale for each statistic: weak features carry over badly to a new site, and should stay weak.
        scales = self.scaler.scale.view(len(_STATISTICS), -1)
        scales.copy_(scales.square().mean(1, keepdim=True).sqrt())

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        pooled = _pool(sequence, lengths)
        changes = (sequence - pooled[:, None, : sequence.shape[2]]) / self.scaler.scale.max()
        pooled = self.scaler(pooled)
        if self.training:
            pooled = pooled * (torch.rand_like(pooled[:, :1]) >= self.shortcut_dropout)
        return torch.cat([self.gain * self._read(changes, lengths), pooled], dim=1)

    def _read(self, changes: Tensor, lengths: Tensor) -> Tensor:
        """Each band of each window is one row for the LSTM."""
        rows = self.project(changes.unflatten(2, (self.bands, -1))).transpose(1, 2).flatten(0, 1).float()
        lengths = lengths[:, None].expand(-1, self.bands).flatten()
        ahead, back = self.directions
        # Under any mixed precision cuDNN would use float16, in which unscaled gradients vanish.
        with torch.autocast(rows.device.type, enabled=False):
            states = torch.cat([ahead(rows)[0], back(_reverse(rows, lengths))[0]], dim=2)
        summary = torch.cat([summarise(states, lengths, kind) for kind in ("mean", "max")], dim=1)
        return summary.view(-1, self.bands * 4 * self.project.out_features)


def _pool(sequence: Tensor, lengths: Tensor) -> Tensor:
    return torch.cat([summarise(sequence, lengths, statistic) for statistic in _STATISTICS], dim=1)

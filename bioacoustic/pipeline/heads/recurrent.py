"""LSTM and GRU heads."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from bioacoustic.config.settings import Dropout, Units
from bioacoustic.pipeline.base import Batches, Context, Head
from bioacoustic.pipeline.dropout import QuickDropout
from bioacoustic.pipeline.heads.pooling import attend, summarise
from bioacoustic.pipeline.scaling import DAMPING, Scaler, sample_steps
from bioacoustic.registry import register


class Recurrent(Head):
    cell: ClassVar[type[nn.LSTM] | type[nn.GRU]]

    def __init__(
        self,
        context: Context,
        units: Units = 128,
        bidirectional: bool = False,
        attention: bool = False,
        readout: Literal["last", "mean"] = "last",
        project: Units | None = None,
        shortcut: bool = False,
        dropout: Dropout = 0.0,
        standardize: bool = True,
    ) -> None:
        super().__init__(context)
        self.readout, self.shortcut, self.standardize = readout, shortcut, standardize
        self.scaler = Scaler(context.width)
        self.project = nn.Linear(context.width, project) if project else nn.Identity()
        self.dropout = QuickDropout(dropout)
        # One network a direction, on rows reversed within their own length: packing is slow and does not export.
        self.directions = nn.ModuleList(
            self.cell(project or context.width, units, batch_first=True) for _ in range(1 + bidirectional)
        )
        self.energy = nn.Linear(units * len(self.directions), 1) if attention else None

    def adapt(self, batches: Batches) -> None:
        if self.standardize:
            self.scaler.fit(sample_steps(batches), DAMPING)

    def forward(self, sequence: Tensor, lengths: Tensor) -> Tensor:
        sequence = self.scaler(sequence)
        embedding = self._read(self.dropout(self.project(sequence)), lengths)
        if not self.shortcut:
            return embedding
        return torch.cat(
            [embedding, *(summarise(sequence, lengths, kind) for kind in ("mean", "max"))], dim=1
        )

    def _read(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        # Under any mixed precision cuDNN would use float16, in which unscaled gradients vanish.
        with torch.autocast(inputs.device.type, enabled=False):
            states = [
                network((_reverse(inputs, lengths) if backward else inputs).float())[0]
                for backward, network in enumerate(self.directions)
            ]
        if self.energy is not None:
            aligned = torch.cat([states[0], *(_reverse(state, lengths) for state in states[1:])], dim=2)
            return attend(aligned, lengths, self.energy(aligned).tanh())
        joined = torch.cat(states, dim=2)
        if self.readout == "mean":
            return summarise(joined, lengths, "mean")
        return joined.gather(1, (lengths - 1)[:, None, None].expand(-1, 1, joined.shape[2]))[:, 0]


def _reverse(sequence: Tensor, lengths: Tensor) -> Tensor:
    places = (lengths[:, None] - 1 - torch.arange(sequence.shape[1], device=lengths.device)).clamp(min=0)
    return sequence.gather(1, places[..., None].expand_as(sequence))


@register("lstm")
class Lstm(Recurrent):
    """An LSTM of `units`.

    With `attention`, states are averaged with weights softmax(tanh(Wh + b)); without, `readout` takes the last
    state or the mean. `project` first maps each step to that many features, and `dropout` applies after that.
    `shortcut` appends the steps' own mean and maximum, which helps when clips are few.
    `standardize` scales the steps by their statistics in the training folds, taken before training starts.
    """

    cell = nn.LSTM


@register("gru")
class Gru(Recurrent):
    """A GRU, with the arguments of `lstm`."""

    cell = nn.GRU

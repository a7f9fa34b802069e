"""A dense autoencoder, fitted without labels on the training folds."""

from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from bioacoustic.config.settings import Units
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Batches, Context, Encoder, Signal
from bioacoustic.pipeline.scaling import Scaler, sample_steps
from bioacoustic.registry import register

BATCH_SIZE = 64


@register("autoencoder")
class Autoencoder(Encoder):
    """Reduces each frame or slice to `code` numbers through the `hidden` layers, then stays frozen.

    The code is handed on as `steps` steps of `code / steps` features. `weight_decay` is an L2 penalty, which
    keeps the strongest patterns in the code and leaves the weak ones out.
    """

    takes = "spectrogram"

    def __init__(
        self,
        context: Context,
        hidden: Annotated[tuple[Units, ...], Field(max_length=16)] = (128,),
        code: Units = 200,
        steps: Units = 20,
        epochs: Annotated[int, Field(ge=1, le=10_000)] = 30,
        learning_rate: PositiveFloat = 1e-3,
        weight_decay: Annotated[float, Field(ge=0)] = 0.0,
    ) -> None:
        super().__init__(context)
        self.widths = [context.width, *hidden, code]
        self.steps, self.epochs, self.learning_rate = steps, epochs, learning_rate
        self.weight_decay = weight_decay
        self.scaler = Scaler(context.width)
        self.encode = _layers(self.widths).requires_grad_(False)

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        if arguments["code"] % arguments["steps"]:
            raise SettingError("steps", f"must divide the code's {arguments['code']} numbers.")

    def adapt(self, batches: Batches) -> None:
        rows = sample_steps(batches)
        self.scaler.fit(rows)
        rows = self.scaler(rows)
        both = nn.Sequential(self.encode, _layers(self.widths[::-1]).to(rows.device)).requires_grad_(True)
        optimizer = torch.optim.Adam(
            both.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        for _ in range(self.epochs):
            for picks in torch.randperm(len(rows)).split(BATCH_SIZE):
                optimizer.zero_grad()
                nn.functional.mse_loss(both(rows[picks]), rows[picks]).backward()
                optimizer.step()
        both.requires_grad_(False).zero_grad()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        codes = self.encode(self.scaler(features.transpose(1, 2)))
        return codes.unflatten(2, (self.steps, -1)).flatten(1, 2), lengths * self.steps


def _layers(widths: list[int]) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])

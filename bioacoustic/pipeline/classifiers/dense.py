"""A classifier trained by gradient."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from bioacoustic.config.settings import Dropout, Units
from bioacoustic.pipeline.base import Batches, Classifier, Context
from bioacoustic.pipeline.dropout import QuickDropout
from bioacoustic.pipeline.scaling import Scaler, sample_steps
from bioacoustic.registry import register


@register("dense")
class Dense(Classifier):
    """Fully connected layers: the `hidden` ones with ReLU, then `dropout`, then one output a class."""

    def __init__(
        self,
        context: Context,
        hidden: Annotated[tuple[Units, ...], Field(max_length=16)] = (),
        dropout: Dropout = 0.2,
    ) -> None:
        super().__init__(context)
        # Statistics of features that are still being learnt would be stale after one step.
        self.scaler = None if context.after_learning else Scaler(context.width)
        widths = [context.width, *hidden]
        layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
        self.layers = nn.Sequential(*layers, QuickDropout(dropout), nn.Linear(widths[-1], context.classes))

    def adapt(self, batches: Batches) -> None:
        if self.scaler:
            self.scaler.fit(sample_steps(batches))

    def forward(self, embedding: Tensor) -> Tensor:
        return self.layers(self.scaler(embedding) if self.scaler else embedding)

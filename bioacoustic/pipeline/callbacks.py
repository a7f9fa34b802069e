"""Lightning's callbacks, for recipes. Lightning is imported only when one is created."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from bioacoustic.config.settings import Fraction
from bioacoustic.pipeline.base import Callback, Context
from bioacoustic.registry import register


@register("swa")
class Swa(Callback):
    """Stochastic weight averaging at `learning_rate`, once the share `start` of the epochs has passed.

    The average is kept in place of the best epoch, so `train.patience` has no effect.
    """

    def __init__(
        self,
        context: Context,
        learning_rate: PositiveFloat = 5e-4,
        start: Fraction = 0.6,
        anneal_epochs: PositiveInt = 3,
    ) -> None:
        self.arguments = learning_rate, start, anneal_epochs

    def create(self) -> Any:
        from lightning.pytorch.callbacks import StochasticWeightAveraging

        return StochasticWeightAveraging(*self.arguments)


@register("time_limit")
class TimeLimit(Callback):
    """Stops each fold's training after this many `minutes`. The result then depends on the machine's speed."""

    def __init__(self, context: Context, minutes: PositiveFloat = 60.0) -> None:
        self.minutes = minutes

    def create(self) -> Any:
        from lightning.pytorch.callbacks import Timer

        return Timer({"minutes": self.minutes}, interval="epoch")  # type: ignore[dict-item]

"""Losses for training by gradient."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from bioacoustic.config.settings import Dropout
from bioacoustic.pipeline.base import Context, Loss
from bioacoustic.registry import register


@register("cross_entropy")
class CrossEntropy(Loss):
    """Cross-entropy: categorical, or binary for each class of multi-label data. `smoothing` softens labels."""

    def __init__(self, context: Context, smoothing: Dropout = 0.0) -> None:
        super().__init__(context)
        self.multilabel, self.smoothing = context.multilabel, smoothing

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if not self.multilabel:
            return functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self.smoothing)
        soft = targets * (1 - self.smoothing) + self.smoothing / 2
        return functional.binary_cross_entropy_with_logits(logits, soft, reduction="none").mean(1)


@register("focal")
class Focal(Loss):
    """Cross-entropy that weighs easy examples down, by (1 - p) to the power `gamma`."""

    def __init__(self, context: Context, gamma: NonNegativeFloat = 2.0) -> None:
        super().__init__(context)
        self.multilabel, self.gamma = context.multilabel, gamma

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if not self.multilabel:
            return (targets * self._focal(-logits.log_softmax(1))).sum(1)
        return self._focal(
            functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        ).mean(1)

    def _focal(self, cross_entropy: Tensor) -> Tensor:
        return (1 - (-cross_entropy).exp()).clamp(min=1e-6) ** self.gamma * cross_entropy

"""The whole pipeline, from windows of audio to calibrated class scores."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from bioacoustic.models.embedder import Embedder
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.padding import Padded
from bioacoustic.registry import Spec


class Network(Embedder):
    """An embedder with a classifier. Calibration multiplies the logits by `scale` and adds `offset`."""

    scale: Tensor
    offset: Tensor

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        super().__init__(specs, context)
        self.register_buffer("scale", torch.ones(context.classes))
        self.register_buffer("offset", torch.zeros(context.classes))

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.parts[-1](embeddings)

    def calibrated(self, logits: Tensor) -> Tensor:
        return self.probabilities(logits * self.scale.to(logits.device) + self.offset.to(logits.device))

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.context.multilabel else logits.softmax(-1)

    def forward(self, waves: Padded) -> Tensor:
        """Probabilities, one row a window."""
        return self.calibrated(self.classify(self.embed(self.forward_frozen(waves))))

    def pool(self, logits: Tensor, counts: Sequence[int]) -> Tensor:
        """A clip's logits from its windows': their mean, or the highest where any window may hold a label."""
        clips = logits.split(list(counts))
        return torch.stack([clip.amax(0) if self.context.multilabel else clip.mean(0) for clip in clips])

"""The whole pipeline, from windows of audio to calibrated class scores."""

from collections.abc import Mapping

import torch
from torch import Tensor

from bioacoustic.models.embedder import Embedder
from bioacoustic.pipeline.base import Classifier, Context
from bioacoustic.pipeline.padding import Padded, full
from bioacoustic.registry import Spec
from bioacoustic.tasks.clips import MultiLabel, SingleLabel


class Network(Embedder):
    """An embedder with a classifier. Calibration multiplies the logits by `scale` and adds `offset`."""

    classifier: Classifier
    scale: Tensor
    offset: Tensor

    def __init__(self, specs: Mapping[str, Spec], context: Context) -> None:
        super().__init__(specs, context)
        self.task = MultiLabel() if context.multilabel else SingleLabel()
        self.register_buffer("scale", torch.ones(context.classes))
        self.register_buffer("offset", torch.zeros(context.classes))

    def calibrated(self, logits: Tensor) -> Tensor:
        return self.task.probabilities(logits * self.scale.to(logits.device) + self.offset.to(logits.device))

    @property
    def embedding_width(self) -> int:
        return self.contexts["classifier"].width

    def logits(self, embeddings: Tensor) -> Tensor:
        """`[windows, classes]`, not yet calibrated."""
        return self.classifier(embeddings)

    def forward(self, waves: Padded) -> Tensor:
        """Probabilities, one row a window."""
        return self.calibrated(self.logits(self.embed(self.forward_frozen(waves))))

    def exported(self, waves: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX file."""
        embedding = self.embed(self.forward_frozen(full(waves)))
        return {"scores": self.calibrated(self.logits(embedding)), "embedding": embedding}

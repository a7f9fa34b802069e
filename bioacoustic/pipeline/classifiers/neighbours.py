"""k nearest neighbours."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.classifiers.svm import squared_distances
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.registry import register


@register("knn")
class Knn(Estimator):
    """A vote among the `k` nearest training windows; a list is searched. Ties go to the nearer neighbours.

    Each vote has its window's weight, so `train.balance` lets a rare class win.
    """

    most_windows = 50_000
    neighbours: Tensor
    labels: Tensor
    votes: Tensor
    weights: Tensor

    def __init__(
        self,
        context: Context,
        k: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1, max_length=100)] = 5,
    ) -> None:
        super().__init__(context, k=k)

    def fit(self, examples: Examples, **setting: Any) -> None:
        k = min(setting["k"], len(examples.features))
        votes = 1 + np.linspace(0.1, 0, k) / k  # Bonuses break ties, and sum to under one vote.
        self.keep(
            neighbours=examples.features,
            labels=examples.targets.astype(np.float32),
            votes=votes / votes.sum(),
            weights=examples.weights,
        )

    def decide(self, features: Tensor) -> Tensor:
        nearest = squared_distances(features, self.neighbours).topk(len(self.votes), largest=False).indices
        # A model of format 1 has no weights.
        votes = self.votes * (self.weights[nearest] if hasattr(self, "weights") else torch.ones_like(nearest))
        share = (votes[:, None] @ self.labels[nearest])[:, 0] / votes.sum(1, keepdim=True)
        return torch.log(share + 0.01) - torch.log(1.01 - share)

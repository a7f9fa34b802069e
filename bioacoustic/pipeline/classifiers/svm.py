"""A support vector machine with an RBF kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.classifiers.linear import NumberOrGrid
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.registry import register


def squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    return (rows.square().sum(1, keepdim=True) - 2 * rows @ others.T + others.square().sum(1)).clamp(min=0)


@register("svm")
class Svm(Estimator):
    """An RBF support vector machine. `gamma` is in units of 1 / features; lists are searched.

    Each pair of classes has a machine. A class's score is its worst margin against any other.
    """

    most_windows = 12_000
    vectors: Tensor
    gamma: Tensor
    coefficients: Tensor
    intercepts: Tensor
    owners: Tensor

    def __init__(self, context: Context, c: NumberOrGrid = 10.0, gamma: NumberOrGrid = 1.0) -> None:
        super().__init__(context, c=c, gamma=gamma)

    def fit(self, examples: Examples, **setting: Any) -> None:
        from sklearn.svm import SVC

        classes, multilabel = self.context.classes, self.context.multilabel
        gamma = setting["gamma"] / self.context.width
        features = torch.from_numpy(examples.features)
        kernel = squared_distances(features, features).mul_(-gamma).exp_().numpy()
        labels = examples.targets.argmax(axis=1)
        # coefficients[v, k] weighs vector v in the machine for its own class against k, or for label k.
        coefficients = np.zeros((len(labels), classes))
        present = examples.targets.any(axis=0)
        intercepts = np.where(present, 5.0, -5.0)[:, None].repeat(1 if multilabel else classes, axis=1)

        machine = SVC(C=setting["c"], kernel="precomputed")
        known = np.flatnonzero(present)
        if multilabel:
            for label in known[~examples.targets[:, known].all(axis=0)]:
                machine.fit(kernel, examples.targets[:, label], examples.weights)
                coefficients[machine.support_, label] = machine.dual_coef_[0]
                intercepts[label] = machine.intercept_
        elif len(known) > 1:
            support = machine.fit(kernel, labels, examples.weights).support_
            # libsvm lists a vector's coefficients against every class but its own, and pairs in this order.
            rivals = np.stack([known[known != label] for label in labels[support]])
            coefficients[support[:, None], rivals] = np.abs(machine.dual_coef_.T)
            first, second = known[np.array(np.triu_indices(len(known), 1))]
            intercepts[first, second] = machine.intercept_ * (-1 if len(known) == 2 else 1)
            intercepts[second, first] = -intercepts[first, second]
        used = coefficients.any(axis=1)
        self.keep(
            vectors=examples.features[used],
            gamma=gamma,
            coefficients=coefficients[used],
            intercepts=intercepts,
            owners=examples.targets[used].T.astype(np.float32),
        )

    def decide(self, features: Tensor) -> Tensor:
        kernel = torch.exp(-self.gamma * squared_distances(features, self.vectors))
        if self.context.multilabel:
            return kernel @ self.coefficients + self.intercepts[:, 0]
        # [batch, class, other class]
        margins = torch.stack([(kernel * own) @ self.coefficients for own in self.owners], 1)
        return (margins - margins.transpose(1, 2) + self.intercepts).amin(2)

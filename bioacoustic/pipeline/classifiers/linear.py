"""Ridge and logistic regression."""

import warnings
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat
from torch import Tensor

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.registry import register

NumberOrGrid = PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1, max_length=100)]


class Linear(Estimator):
    weight: Tensor
    bias: Tensor

    def decide(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias


@register("ridge")
class Ridge(Linear):
    """Ridge regression onto the labels. `alpha` is the penalty per feature; lists are searched.

    `equalize` gives every class's weights the same length, so that a class known from few recordings is not
    drowned out at a new site. Turn `standardize` off after an encoder that has balanced its features.
    """

    def __init__(
        self,
        context: Context,
        alpha: NumberOrGrid = 0.2,
        equalize: bool | Annotated[list[bool], Field(min_length=1, max_length=2)] = False,
        standardize: bool = True,
    ) -> None:
        super().__init__(context, standardize, alpha=alpha, equalize=equalize)

    def fit(self, examples: Examples, **setting: Any) -> None:
        from sklearn.linear_model import ridge_regression

        features, answers = examples.features, np.where(examples.targets, 1, -1).astype(np.float32)
        shares = (examples.weights / examples.weights.sum()).astype(np.float32)
        centre, usual = shares @ features, shares @ answers
        # Centred and weighted in place: scikit-learn would take a copy.
        roots = np.sqrt(examples.weights, dtype=np.float32)[:, None]
        features -= centre
        features *= roots
        alpha = setting["alpha"] * self.context.width
        weight = np.atleast_2d(
            ridge_regression(features, (answers - usual) * roots, alpha, solver="cholesky")
        )
        bias = usual - weight @ centre
        if setting["equalize"]:
            known = examples.targets.any(axis=0)
            lengths = np.linalg.norm(weight, axis=1).clip(min=1e-12)
            weight = weight * (known * lengths[known].mean() / lengths)[:, None]
            bias = np.where(known, -weight @ centre, -1)
        self.keep(weight=weight, bias=bias)


@register("logistic")
class Logistic(Linear):
    """Logistic regression. A larger `c` regularises less; a list is searched."""

    def __init__(self, context: Context, c: NumberOrGrid = 0.1) -> None:
        super().__init__(context, c=c)

    def fit(self, examples: Examples, **setting: Any) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        def regress(labels: np.ndarray) -> np.ndarray:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                # Scaling the weights is the same as setting `C`, which scikit-learn 1.10 deprecates.
                model = LogisticRegression(max_iter=300)
                model.fit(examples.features, labels, setting["c"] * examples.weights)
            return np.column_stack([model.coef_, model.intercept_])

        # A class that no training row has, or that every row has, gets a constant answer.
        rows = np.zeros((self.context.classes, self.context.width + 1))
        rows[:, -1] = np.where(examples.targets.all(axis=0), 20, -20)
        varied = np.flatnonzero(examples.targets.any(axis=0) & ~examples.targets.all(axis=0))
        if self.context.multilabel:
            for column in varied:
                rows[column] = regress(examples.targets[:, column])
        elif len(varied):
            fitted = regress(examples.targets.argmax(axis=1))
            rows[varied] = fitted if len(varied) > 2 else np.concatenate([-fitted, fitted]) / 2
        self.keep(weight=rows[:, :-1], bias=rows[:, -1])

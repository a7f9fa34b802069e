"""Ridge and logistic regression."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from bioacoustic.config.validation import SettingError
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
    With `together`, all features share one scale, so that weak ones stay weak.

    `mixes` are ways to weigh the views of a balanced `parallel` encoder. Each gives some views a weight, where
    all the others together weigh 1. One is chosen on inner folds: the first, unless another is clearly better.
    """

    def __init__(
        self,
        context: Context,
        alpha: NumberOrGrid = 0.2,
        equalize: bool | Annotated[list[bool], Field(min_length=1, max_length=2)] = False,
        standardize: bool | Literal["together"] = True,
        mixes: Annotated[tuple[dict[str, NonNegativeFloat], ...], Field(max_length=100)] = (),
    ) -> None:
        super().__init__(context, standardize is True, alpha=alpha, equalize=equalize)
        self.one_scale = standardize == "together"
        self.mixes = _view_shares(mixes, context)

    @property
    def stages(self) -> list[list[dict[str, Any]]]:
        return [[{"mix": mix} for mix in self.mixes], self.candidates] if self.mixes else [self.candidates]

    def _view_scales(self, mix: dict[str, float] | None) -> np.ndarray:
        """A factor for each feature. Equal shares give 1."""
        if not mix:
            return np.ones(self.context.width, np.float32)
        scales = [
            np.full(width, (mix[name] * len(mix)) ** 0.5, np.float32) for name, width in self.context.views
        ]
        return np.concatenate(scales)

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
        if self.one_scale:  # The same as dividing the features by the root of their mean variance.
            squares = np.einsum("ij,ij->i", features, features).sum()
            alpha *= float(squares / examples.weights.sum() / self.context.width) or 1.0
        scales = self._view_scales(setting.get("mix"))
        if self.mixes:
            features *= scales
        weight = np.atleast_2d(
            ridge_regression(features, (answers - usual) * roots, alpha, solver="cholesky")
        )
        lengths, weight = np.linalg.norm(weight, axis=1).clip(min=1e-12), weight * scales
        bias = usual - weight @ centre
        if setting["equalize"]:
            known = examples.targets.any(axis=0)
            weight = weight * (known * lengths[known].mean() / lengths)[:, None]
            bias = np.where(known, -weight @ centre, -1)
        self.keep(weight=weight, bias=bias)


def _view_shares(mixes: Sequence[dict[str, float]], context: Context) -> list[dict[str, float]]:
    """Each distinct mix as every view's share. None if the encoder has no view that a mix names."""
    names = [name for name, _ in context.views]
    if not any(name in mix for mix in mixes for name in names):
        return []
    if sum(width for _, width in context.views) != context.width:
        raise SettingError(
            "mixes", "needs the views as they are. Use a `pool` head with the mean alone, or give []."
        )
    distinct = []
    for mix in mixes:
        others = sum(name not in mix for name in names)
        weights = {name: mix[name] if name in mix else 1 / others for name in names}
        if total := sum(weights.values()):
            shares = {name: round(weight / total, 4) for name, weight in weights.items()}
            distinct += [shares] * (shares not in distinct)
    return distinct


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

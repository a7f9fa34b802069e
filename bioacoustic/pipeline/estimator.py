"""Classifiers that are fitted in one go, on embeddings."""

from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bioacoustic.errors import InputError
from bioacoustic.pipeline.base import Classifier, Context
from bioacoustic.pipeline.scaling import Scaler


@dataclass(frozen=True)
class Examples:
    """Training windows, one a row."""

    features: np.ndarray
    targets: np.ndarray
    """Booleans, `[windows, classes]`."""
    weights: np.ndarray
    """They balance the classes, share each clip among its windows, and sum to the number of clips."""
    groups: np.ndarray
    """A number for the group, or failing that the recording, that each came from."""


class Estimator(Classifier):
    """Subclasses write `fit` and `decide`; both see standardised embeddings.

    `fit` keeps what it learns as tensors, with `keep`. So a saved model holds no pickle, opens without the
    library that fitted it, and exports to ONNX. A setting given as a list is chosen on inner folds.
    """

    most_windows: ClassVar[int | None] = None
    """Past this many training windows, fitting would take hours, and is refused."""

    def __init__(self, context: Context, standardize: bool = True, **grid: Any) -> None:
        super().__init__(context)
        self.context, self.standardize = context, standardize
        self.scaler = Scaler(context.width)
        choices = [value if isinstance(value, list | tuple) else [value] for value in grid.values()]
        self.candidates = [dict(zip(grid, values, strict=True)) for values in product(*choices)]

    def fit(self, examples: Examples, **setting: Any) -> None:
        raise NotImplementedError

    def decide(self, features: Tensor) -> Tensor:
        """Logits, or any scores that rise with a class's chance: they are calibrated afterwards."""
        raise NotImplementedError

    @property
    def stages(self) -> list[list[dict[str, Any]]]:
        """Settings to choose among, one stage after another. Each stage changes the choice of the one before."""
        return [self.candidates]

    @property
    def learns(self) -> bool:
        return True

    @property
    def fitted(self) -> bool:
        return any(True for _ in self.buffers(recurse=False))

    def keep(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            tensor = torch.as_tensor(array)
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            self.register_buffer(name, tensor.to(self.scaler.mean.device).clone())

    def scale_and_fit(self, examples: Examples, setting: dict[str, Any]) -> None:
        """This overwrites `examples.features`: a copy of them may be too large for memory."""
        if self.standardize:
            features = torch.from_numpy(examples.features)
            self.scaler.fit(features)
            features.sub_(self.scaler.mean.cpu()).div_(self.scaler.scale.cpu())
        self.fit(examples, **setting)
        if not self.fitted:
            raise InputError(f"{type(self).__name__}.fit must store what it learns with `self.keep`.")

    def forward(self, embedding: Tensor) -> Tensor:
        if not self.fitted:  # Only while the network is being built, to learn shapes.
            return embedding.new_zeros(len(embedding), self.context.classes)
        return self.decide(self.scaler(embedding))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # The buffers from `keep` do not exist yet, so create them from the saved tensors.
        own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        self.keep(
            **{key: value for key, value in own.items() if "." not in key and key not in self._parameters}
        )
        super()._load_from_state_dict(state, prefix, *rest)

"""What every task decides. Nothing outside this package asks which task it has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.splits import Folds
from bioacoustic.data.survey import Survey
from bioacoustic.metrics.clips import measure
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.types import Metrics
from bioacoustic.tasks.thresholds import DEFAULT_THRESHOLD


class Task(ABC):
    multilabel: ClassVar[bool]
    """Losses and classifiers read this from their context."""
    item: ClassVar[str] = "clip"
    """What a row of the data is called."""
    keeps_time: ClassVar[bool] = False
    """Whether the network answers for each step of a window, and trains on crops."""

    def choose_settings(self, given: DataSettings, training: ClipSet) -> DataSettings:
        """The settings that the labels of the training clips suggest, where `given` has none."""
        return given

    def cut(self, clips: ClipSet, settings: DataSettings) -> tuple[ClipSet, np.ndarray]:
        """The clips and their targets for these settings, each with the row of `clips` that it came from."""
        return clips, np.arange(len(clips))

    def order(self, table: pd.DataFrame) -> np.ndarray:
        """The positions that put the rows of several folds back in the data's order."""
        return np.argsort(table["row"].to_numpy())

    def pool(self, logits: Tensor, counts: Sequence[int]) -> Tensor:
        """Each clip's logits, from those of its windows."""
        return torch.stack([self.pool_clip(clip) for clip in logits.split(list(counts))])

    @abstractmethod
    def pool_clip(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def decide(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The answer for each row of scores, as booleans."""

    @abstractmethod
    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Whether each row is answered rightly, for the curves of training."""

    @abstractmethod
    def calibrate(
        self, logits: np.ndarray, clips: ClipSet, class_sizes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each class's scale and offset, from held-out clips. `class_sizes` asks for balanced classes."""

    def choose_thresholds(self, clips: ClipSet, scores: np.ndarray) -> np.ndarray:
        """One for each class, from held-out clips."""
        return np.full(len(clips.classes), DEFAULT_THRESHOLD)

    def predictions(self, clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray) -> Predictions:
        return Predictions(
            clips.table.filter(["file", "path", "start", "end", "fold"]),
            clips.classes,
            clips.targets,
            scores,
            self.decide(scores, thresholds),
            clips.table["unit"].to_numpy(),
            clips.weights,
            self.multilabel,
        )

    def measure(self, clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray) -> Metrics:
        """`thresholds` has one for each class, or a row of them for each clip."""
        return measure(self.predictions(clips, scores, thresholds))

    def baselines(self, clips: ClipSet, survey: Survey, folds: Folds) -> dict[str, float]:
        """What the same folds score without listening to the calls."""
        from bioacoustic.data.baselines import baselines  # Here, because scikit-learn is slow to import.

        return baselines(clips, survey, folds)

"""The class, or the classes, of a clip."""

import numpy as np
from torch import Tensor

from bioacoustic.data.clips import ClipSet
from bioacoustic.tasks.base import Task
from bioacoustic.tasks.calibration import platt_scaling, temperature_scaling
from bioacoustic.tasks.thresholds import best_thresholds, clip_f_scores


class SingleLabel(Task):
    """Each clip has one class."""

    multilabel = False

    def pool_clip(self, logits: Tensor) -> Tensor:
        return logits.mean(0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def decide(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        return logits.argmax(1) == targets.argmax(1)

    def calibrate(
        self, logits: np.ndarray, clips: ClipSet, class_sizes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return temperature_scaling(logits, clips.targets, clips.weights, class_sizes)


class TightClips(SingleLabel):
    """Calls that were cut tight. Only `detect` uses the thresholds, and a miss is worse than a false alarm."""

    def choose_thresholds(self, clips: ClipSet, scores: np.ndarray) -> np.ndarray:
        return best_thresholds(clips, scores, clip_f_scores(clips, beta=2))


class MultiLabel(Task):
    """A clip has any number of classes, and any of its windows may hold one."""

    multilabel = True

    def pool_clip(self, logits: Tensor) -> Tensor:
        return logits.amax(0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def decide(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return scores >= thresholds

    def is_right(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits > 0) == (targets > 0.5)).all(1)

    def calibrate(
        self, logits: np.ndarray, clips: ClipSet, class_sizes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return platt_scaling(logits, clips.targets, clips.weights)

    def choose_thresholds(self, clips: ClipSet, scores: np.ndarray) -> np.ndarray:
        return best_thresholds(clips, scores, clip_f_scores(clips, beta=1))

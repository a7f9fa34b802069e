"""What the same folds score without listening to the calls."""

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bioacoustic.data.clips import ClipSet
from bioacoustic.data.splits import Folds
from bioacoustic.data.survey import Survey

# Fitting the kernel model takes time cubic in the number of training clips.
MAX_TRAINING_CLIPS = 2000
_BATCH = 4096


def baselines(clips: ClipSet, survey: Survey, folds: Folds) -> dict[str, float]:
    """The scores of the commonest class, of the noise floor alone and of length alone, on clips or windows."""
    counted = clips.weights > 0
    cues = {"background": survey.floor}
    if not clips.annotations:  # A detector's windows all have one length.
        cues["length"] = np.log(survey.table[["sound_seconds"]].to_numpy())
    scores = {cue: np.zeros(clips.targets.shape, np.float32) for cue in cues}
    for name in folds.names:
        train, test = folds.train(name), folds.test(name)
        train = train[counted[train]]
        for cue, values in cues.items():
            scores[cue][test] = _scores_from(values, clips.targets, train, test)
    tested = counted & (folds.fold != "")
    # The same class for all folds: a training fold's commonest class is often rare in its test fold.
    majority = np.broadcast_to(clips.weights[tested] @ clips.targets[tested], clips.targets.shape)
    return {name: _headline(clips, own, tested) for name, own in ({"majority": majority} | scores).items()}


def _scores_from(values: np.ndarray, targets: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    if len(train) > MAX_TRAINING_CLIPS:
        # Clips of rare classes are likelier to be sampled, so that every class stays in.
        _, kinds, sizes = np.unique(
            np.packbits(targets[train], axis=1), axis=0, return_inverse=True, return_counts=True
        )
        chance = sizes[kinds.ravel()] ** -0.5
        train = np.random.default_rng(0).choice(
            train, MAX_TRAINING_CLIPS, replace=False, p=chance / chance.sum()
        )
    known = values[train].astype(float)
    varying = max(int(np.count_nonzero(np.ptp(known, axis=0))), 1)
    prior = targets[train].mean(axis=0)
    model = make_pipeline(StandardScaler(), KernelRidge(alpha=0.1, kernel="rbf", gamma=3 / varying))
    model.fit(known, targets[train] - prior)
    batches = np.split(values[test], range(_BATCH, len(test), _BATCH))
    return np.concatenate([model.predict(batch.astype(float)) for batch in batches]) + prior


def _headline(clips: ClipSet, scores: np.ndarray, rows: np.ndarray) -> float:
    targets, scores, weights = clips.targets[rows], scores[rows], clips.weights[rows]
    if not clips.multilabel:
        return float(np.average(scores.argmax(axis=1) == targets.argmax(axis=1), weights=weights))
    precisions = [
        average_precision_score(targets[:, column], scores[:, column], sample_weight=weights)
        for column in np.flatnonzero(targets.any(axis=0))
    ]
    return float(np.mean(precisions))

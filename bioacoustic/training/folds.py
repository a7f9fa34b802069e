"""Testing one fold, and pooling what the folds found."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import torch

from bioacoustic.audio.decode import resample
from bioacoustic.audio.windows import cut_windows
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.dataset import Dataset
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.models.model import decide
from bioacoustic.models.network import Network
from bioacoustic.runs.run import worst_mistakes
from bioacoustic.storage import write_bytes
from bioacoustic.tasks.thresholds import choose_thresholds
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.fitting import Choices, Fitting

EMBEDDINGS_KEPT = 2000
LISTENING_SLICES = 8


@dataclass(frozen=True)
class FoldResult:
    scores: np.ndarray
    """Probabilities for the fold's test rows."""
    embedded_rows: np.ndarray
    embeddings: np.ndarray
    choices: Choices
    curves: dict[str, list[float]]
    attention: dict[int, list[list[float]]]

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        rest = {
            "choices": asdict(self.choices),
            "curves": self.curves,
            "attention": list(self.attention.items()),
        }
        write_bytes(path, safetensors.numpy.save(arrays, {"rest": json.dumps(rest)}))

    @classmethod
    def load(cls, path: Path) -> "FoldResult":
        with safetensors.safe_open(path, "numpy") as file:
            rest, arrays = (
                json.loads(file.metadata()["rest"]),
                {name: file.get_tensor(name) for name in list(file.keys())},
            )
        return cls(
            **arrays,
            choices=Choices(**rest["choices"]),
            curves=rest["curves"],
            attention=dict(rest["attention"]),
        )


def run_fold(job: tuple[Experiment, str, Path]) -> FoldResult:
    experiment, name, checkpoints = job
    folds, features = experiment.folds, experiment.features
    fitting = Fitting(experiment, checkpoints)
    fitting.fit(folds.train(name))
    test = folds.test(name)
    scores = fitting.network.calibrated(torch.from_numpy(fitting.logits(test))).numpy()

    # One fold's embeddings are enough for a map, and different folds' must not share one.
    shown = np.flatnonzero(folds.fold != "") if shares_embeddings(fitting.network) else test
    shown = np.random.default_rng(0).permutation(shown[experiment.clips.weights[shown] > 0])
    shown = np.sort(shown[: EMBEDDINGS_KEPT if name == folds.names[0] else 1])
    by_clip = fitting.embed(features.windows_of(shown)).split(features.counts[shown].tolist())
    embeddings = torch.stack([clip.mean(0) for clip in by_clip]).numpy()

    predictions = predictions_of(
        tested_clips(experiment.data, name), scores, np.array(fitting.choices.thresholds)
    )
    attention = {
        int(test[place]): _listen(fitting.network, experiment, int(test[place]), int(scores[place].argmax()))
        for place in worst_mistakes(predictions)
    }
    return FoldResult(scores, shown, embeddings, fitting.choices, fitting.curves, attention)


def shares_embeddings(network: Network) -> bool:
    """Whether every fold's model embeds alike, because only the classifier learns."""
    return network.cut >= len(network.parts) - 1


@torch.no_grad()
def _listen(network: Network, experiment: Experiment, row: int, answer: int) -> list[list[float]]:
    """Where in a clip the model hears its answer: the answer's score for each slice, played alone."""
    rate = network.context.sample_rate
    samples = resample(*experiment.data.reader.read(row), rate)
    length = min(network.context.window, -(-len(samples) // LISTENING_SLICES))
    slices = cut_windows(samples, length)
    chosen = np.unique(np.linspace(0, len(slices) - 1, 2 * LISTENING_SLICES).round().astype(int))
    scores = network.calibrated(network.classify(network.embed_windows([slices[place] for place in chosen])))
    return [((chosen + 0.5) / len(slices) * len(samples) / rate).tolist(), scores[:, answer].tolist()]


def tested_clips(data: Dataset, name: str) -> ClipSet:
    """A fold's test clips, with the columns `fold`, and `row` for their place in `data`."""
    rows = data.folds.test(name)
    clips = data.clips.take(rows)
    return replace(clips, table=clips.table.assign(fold=name, row=rows))


def predictions_of(clips: ClipSet, scores: np.ndarray, thresholds: np.ndarray) -> Predictions:
    return Predictions(
        clips.table.filter(["file", "path", "start", "end", "fold"]),
        clips.classes,
        clips.targets,
        scores,
        decide(scores, thresholds, clips.multilabel),
        clips.table["unit"].to_numpy(),
        clips.weights,
        clips.multilabel,
    )


@dataclass(frozen=True)
class OutOfFold:
    """Every tested clip in the data's order, with its scores and the thresholds that its fold applied."""

    clips: ClipSet
    scores: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def pool(cls, datasets: dict[str, Dataset], results: dict[str, FoldResult]) -> "OutOfFold":
        parts = [tested_clips(datasets[name], name) for name in results]
        table = pd.concat([part.table for part in parts], ignore_index=True)
        clips = replace(parts[0], table=table, targets=np.concatenate([part.targets for part in parts]))
        # Folds with different windows number their rows differently.
        order = table.sort_values(["path", "start"] if clips.annotations else "row").index.to_numpy()
        thresholds = [result.choices.thresholds for result in results.values()]
        return cls(
            clips.take(order),
            np.concatenate([result.scores for result in results.values()])[order],
            np.repeat(thresholds, list(map(len, parts)), axis=0)[order],
        )

    def places(self, folds: list[str], rows: np.ndarray) -> np.ndarray:
        """Where the rows are that these folds tested, or -1. The folds must have the same windows."""
        table = self.clips.table
        own = table["row"][table["fold"].isin(folds)]
        return pd.Series(own.index, own).reindex(rows, fill_value=-1).to_numpy()


def final_choices(results: dict[str, FoldResult], tested: OutOfFold, tight_clips: bool) -> Choices:
    """The folds' usual setting, their median epochs and calibration, and thresholds from all their scores."""
    every = [result.choices for result in results.values()]
    usual = Counter(json.dumps(choices.setting) for choices in every).most_common(1)[0][0]
    alike = [choices for choices in every if json.dumps(choices.setting) == usual]
    chosen = replace(
        alike[0],
        epochs=np.median([choices.epochs for choices in every], axis=0).round().astype(int).tolist(),
        scale=np.median([choices.scale for choices in alike], axis=0).tolist(),
        offset=np.median([choices.offset for choices in alike], axis=0).tolist(),
    )
    if tested.clips.multilabel:
        chosen.thresholds = choose_thresholds(tested.clips, tested.scores).tolist()
    elif tight_clips:  # Only `detect` uses these, and a miss is worse than a false alarm.
        chosen.thresholds = choose_thresholds(tested.clips, tested.scores, beta=2).tolist()
    return chosen

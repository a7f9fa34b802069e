"""What testing one fold gives. It is saved at once, so that a stopped fit can go on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from bioacoustic.audio.decode import resample
from bioacoustic.audio.windows import cut_windows
from bioacoustic.metrics.mistakes import worst_mistakes
from bioacoustic.models.network import Network
from bioacoustic.storage import write_bytes
from bioacoustic.training.fold import Choices, Fold, tested_clips
from bioacoustic.training.held_out_calls import find_calls
from bioacoustic.training.scoring import clip_scores, embed_windows

EMBEDDINGS_KEPT = 2000
ATTENTION_SLICES = 8


@dataclass(frozen=True)
class FoldResult:
    scores: np.ndarray
    """Probabilities for the fold's test rows."""
    embedded_rows: np.ndarray
    embeddings: np.ndarray
    choices: Choices
    curves: dict[str, list[float]]
    attention: dict[int, list[list[float]]]
    found: np.ndarray
    """A call detector's calls in the test rows, as the plain numbers of `FOUND`."""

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
            rest = json.loads(file.metadata()["rest"])
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        choices, attention = Choices(**rest["choices"]), dict(rest["attention"])
        return cls(**arrays, choices=choices, curves=rest["curves"], attention=attention)


def score_fold(network: Network, fold: Fold, choices: Choices, curves: dict[str, list[float]]) -> FoldResult:
    assert fold.name is not None
    dataset, features, test = fold.dataset, fold.features, fold.test
    scores = clip_scores(network, features, test)

    # The report maps the first fold's embeddings only: different folds' models do not share a space.
    shown = np.flatnonzero(dataset.folds.fold != "") if shares_embeddings(network) else test
    shown = np.random.default_rng(0).permutation(fold.counted(shown))
    shown = np.sort(shown[: EMBEDDINGS_KEPT if fold.name == dataset.folds.names[0] else 1])
    windows = embed_windows(network, features, features.windows_of(shown))
    embeddings = torch.stack(
        [clip.mean(0) for clip in windows.split(features.counts[shown].tolist())]
    ).numpy()

    predictions = dataset.task.predictions(
        tested_clips(dataset, fold.name), scores, np.array(choices.thresholds)
    )
    attention = {
        int(test[place]): _attention(network, *dataset.reader.read(test[place]), int(scores[place].argmax()))
        for place in ([] if dataset.task.keeps_time else worst_mistakes(predictions))
    }
    return FoldResult(
        scores, shown, embeddings, choices, curves, attention, find_calls(network, fold, test).view(float)
    )


def shares_embeddings(network: Network) -> bool:
    """Whether every fold's model embeds alike, because only the classifier learns."""
    return network.cut >= len(network.parts) - 1


@torch.no_grad()
def _attention(network: Network, samples: np.ndarray, sample_rate: int, answer: int) -> list[list[float]]:
    """Where in a clip the model hears its answer: the answer's score for each slice, played alone."""
    rate = network.context.sample_rate
    samples = resample(samples, sample_rate, rate)
    slices = cut_windows(samples, min(network.context.window, -(-len(samples) // ATTENTION_SLICES)))
    chosen = np.unique(np.linspace(0, len(slices) - 1, 2 * ATTENTION_SLICES).round().astype(int))
    scores = network.calibrated(
        network.classifier(network.embed_windows([slices[place] for place in chosen]))
    )
    return [((chosen + 0.5) / len(slices) * len(samples) / rate).tolist(), scores[:, answer].tolist()]

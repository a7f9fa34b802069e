"""TweetyNet's side of `call_peers.py`. This runs in the peers' own environment.

Each argument is a JSON file that describes one fold, and holds no label of its test recordings. Beside it this writes
`validation.csv` and `candidates.csv`: the calls found in every recording, under each setting of the post-processing.

The network, loss, optimizer, training and validation steps, spectrogram, standardizing and post-processing are vak's.
Its `train` command has no limit on time and reads a whole file for each window, so here the frames stay in memory.
"""

import copy
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import pandas as pd
import soundfile
import soxr
import torch
import vak
from vak.prep.spectrogram_dataset.spect import spectrogram
from vak.transforms import frame_labels
from vak.transforms.defaults.frame_classification import InferItemTransform, TrainItemTransform

BANDS, FRAMES_A_CALL = 64, 24
WINDOW, BATCH = 176, 8
DECADES = 6.25
"""How far below a recording's peak its power is clipped, as in vak's own examples."""
# The published network pools 152 bands into two rows. This pools 64 into two, so its LSTM is as wide.
NETWORK = {"pool2_size": (4, 1), "pool2_stride": (4, 1)}
VALIDATE_EVERY = 100
THRESHOLDS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
SHORTEST_FRAMES = (0, 2, 4, 6, 9, 12, 16)

Job = dict[str, Any]


def frames_of(path: str, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """A recording's log spectrogram over the job's band, and each frame's time."""
    band, rate = (job["low_hz"], job["high_hz"]), round(2.5 * job["high_hz"])
    samples, own_rate = soundfile.read(path)
    hop = round(job["call_seconds"] * rate / FRAMES_A_CALL)
    size = max(int(np.ceil(BANDS * rate / (band[1] - band[0]))), 2 * hop)
    power, hertz, times = spectrogram(soxr.resample(samples, own_rate, rate), rate, size, hop)
    power = torch.from_numpy(power[(hertz >= band[0]) & (hertz <= band[1])])
    power = torch.nn.functional.adaptive_avg_pool1d(power.T, BANDS).T
    level = (power / power.max()).log10().clamp(min=-DECADES)
    if job["above_floor"]:
        level -= level.median(1, keepdim=True).values
    return level.float().numpy(), times


def split(frames: np.ndarray, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Frames and labels to train on, and to validate on: a fifth of the stretches, with a fifth of the calls."""
    stretch = np.arange(len(labels)) // (2 * WINDOW)
    held = np.isin(stretch, np.argsort(-np.bincount(stretch, labels > 0), kind="stable")[2::5])
    return [(frames[:, part], labels[part]) for part in (~held, held)]


class Windows(torch.utils.data.IterableDataset):
    """Random windows without end. Half are on a call, or else sparse calls would hardly be seen."""

    def __init__(self, frames: np.ndarray, labels: np.ndarray) -> None:
        self.frames, self.labels = frames, labels

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        random, item, last = np.random.default_rng(0), TrainItemTransform(), len(self.labels) - WINDOW
        onsets = np.flatnonzero((np.diff(self.labels, prepend=0) != 0) & (self.labels > 0))
        while True:
            on_call = np.clip(random.choice(onsets) - random.integers(WINDOW), 0, last)
            for start in (on_call, random.integers(last + 1)):
                yield item(self.frames[:, start : start + WINDOW], self.labels[start : start + WINDOW])


class Budget(lightning.Callback):
    """Stops after `seconds` of CPU time in training steps, and keeps the weights that vak would: the most accurate."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.spent, self.history = seconds, 0.0, []

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = time.process_time()

    def on_train_batch_end(self, *_: Any) -> None:
        self.spent += time.process_time() - self.started

    def on_validation_end(self, trainer: lightning.Trainer, model: lightning.LightningModule) -> None:
        error, loss = 1 - float(trainer.callback_metrics["val_acc"]), trainer.callback_metrics["val_loss"]
        if all(error <= earlier["error"] for earlier in self.history):
            self.best = copy.deepcopy(model.state_dict())
        self.history.append(
            {"step": trainer.global_step, "seconds": self.spent, "error": error, "loss": float(loss)}
        )
        trainer.should_stop = self.spent >= self.seconds


def train(frames: np.ndarray, labels: np.ndarray, labelmap: dict[str, int], budget: Budget) -> Any:
    torch.manual_seed(0)
    config = {"network": dict(NETWORK), "optimizer": {"lr": 0.003}, "loss": {}, "metrics": {}}
    model = vak.models.get("TweetyNet", config, (1, BANDS, WINDOW), len(labelmap), labelmap)
    model.metrics = {name: model.metrics[name] for name in ("acc", "loss")}
    # The same sums in a layout that is faster on a CPU, so that the budget buys more steps.
    model.network.cnn.to(memory_format=torch.channels_last)
    model.network.cnn.register_forward_hook(lambda _, __, features: features.contiguous())
    training, validation = split(frames, labels)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(
        accelerator="cpu", max_epochs=1, val_check_interval=VALIDATE_EVERY, num_sanity_val_steps=0,
        callbacks=[budget], enable_model_summary=False, **quiet,
    ).fit(
        model,
        torch.utils.data.DataLoader(Windows(*training), BATCH),
        torch.utils.data.DataLoader([InferItemTransform(WINDOW)(*validation)]),
    )  # fmt: skip
    model.load_state_dict(budget.best)
    return model.eval()


def probabilities(model: Any, frames: np.ndarray) -> np.ndarray:
    """`[frames, classes]`, with the background first."""
    with torch.no_grad():
        batches = InferItemTransform(WINDOW)(frames)["frames"].split(BATCH)
        logits = torch.cat([model(batch) for batch in batches])
    return logits.transpose(1, 2).flatten(0, 1)[: frames.shape[1]].softmax(1).numpy()


def candidates(scores: np.ndarray, times: np.ndarray, labelmap: dict[str, int]) -> Iterator[pd.DataFrame]:
    """The calls under each setting. vak has no threshold: with one class, its choice is that of 0.5."""
    votes = (False, True) if len(labelmap) > 2 else (False,)
    # vak rounds times to five decimals, which is too coarse for bats, so it is given frame numbers.
    numbers, likeliest = np.arange(len(times), dtype=float), scores[:, 1:].argmax(1) + 1
    for threshold, shortest, vote in itertools.product(THRESHOLDS, SHORTEST_FRAMES, votes):
        labels = frame_labels.postprocess(likeliest * (1 - scores[:, 0] >= threshold), 1, 0, shortest, vote)
        names, *ends = frame_labels.to_segments(labels, labelmap, numbers)
        if names is not None:
            start, end = (times[0] + (times[1] - times[0]) * number for number in ends)
            setting = f"threshold {threshold}, at least {shortest} frames" + ", majority vote" * vote
            yield pd.DataFrame({"setting": setting, "start": start, "end": end, "label": names, "score": 1})


def run(job: Job, folder: Path) -> None:
    calls = pd.DataFrame(job["calls"])
    labelmap = vak.common.labels.to_map(set(calls["label"]))
    recordings = {path: frames_of(path, job) for path in job["recordings"]}
    frames, labels = np.hstack([recordings[path][0] for path in job["training"]]), []
    for path in job["training"]:
        own = calls[calls["path"] == path]
        numbers = [labelmap[name] for name in own["label"]]
        labels.append(frame_labels.from_segments(numbers, own["start"], own["end"], recordings[path][1]))
    # vak's own `fit` fails on a band that is always clipped, as those above a codec's cut-off are.
    standardize = vak.transforms.FramesStandardizer(frames.mean(1), frames.std(1).clip(0.1), np.arange(BANDS))
    budget = Budget(job["seconds"])
    model = train(standardize(frames), np.concatenate(labels), labelmap, budget)
    pd.DataFrame(budget.history).to_csv(folder / "validation.csv", index=False)
    found = [
        table.assign(path=path)
        for path, (frames, times) in recordings.items()
        for table in candidates(probabilities(model, standardize(frames)), times, labelmap)
    ]
    pd.concat(found).to_csv(draft := folder / "draft.csv", index=False)
    draft.rename(folder / "candidates.csv")


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        run(json.loads(file.read_bytes()), file.parent)

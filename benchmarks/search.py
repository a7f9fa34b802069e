"""How well `search` ranks from one example and after 50 verdicts, beside BirdNET's embeddings.

    python benchmarks/search.py [CLASS...] [--data FOLDER] [--examples 12] [--seed 0] [--clips HOW] [--no-loop]

It calls the public `search`, and needs `bioacoustic download birdnet`. Each example is one annotated box, and the
other groups' recordings are searched. They are cut into segments. A segment takes the score of the best candidate
whose middle lies in it. It is true if a call's middle lies in it, and left out if it has only a call's edge.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from bioacoustic import InputError, search
from bioacoustic.audio.decode import probe, read, resample
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.reviewing.queues import Queues

CLASSES = {
    "boobook": ("boobook", "boobook", 3.0),
    "mallard": ("night_birds", "Anas platyrhynchos", 3.0),
    "stone-curlew": ("night_birds", "Burhinus oedicnemus", 3.0),
    "great tit": ("night_birds", "Parus major", 3.0),
    "right whale": ("right_whale", "upcall", 3.0),
}
FURTHER = {"bats": ("bats", "bat", 0.03), "zebra finch": ("zebra_finch", "zebra_finch", 0.3)}
"""Nearly every 3 s of these holds a call, so their segments are shorter, and there is no peer."""
ROUNDS, EACH_ROUND = 5, 10
WAYS = ("uncertain", "best")
PRESUMED_NO = 50


@dataclass(frozen=True)
class Trial:
    example: pd.Series
    calls: pd.DataFrame
    """Those of the class in the other groups."""
    segments: pd.DataFrame
    """`file`, `start`, `end` and `true`. Those that are left out are missing."""
    seconds: float

    def segment_of(self, rows: pd.DataFrame) -> np.ndarray:
        keys = pd.MultiIndex.from_arrays(
            [self.segments["file"], (self.segments["start"] / self.seconds).round()]
        )
        return keys.get_indexer(pd.MultiIndex.from_arrays([rows["file"], middles(rows) // self.seconds]))

    def average_precision(self, candidates: pd.DataFrame, checked: pd.DataFrame | None = None) -> float:
        """Over the segments with no verdict. NaN if none of those is true."""
        scores = np.full(len(self.segments) + 1, candidates["score"].min() - 1)
        np.maximum.at(scores, self.segment_of(candidates), candidates["score"])
        left = np.setdiff1d(
            np.arange(len(self.segments)), [] if checked is None else self.segment_of(checked)
        )
        true = self.segments["true"].to_numpy()[left]
        return average_precision_score(true, scores[left]) if true.any() else np.nan

    def overlaps(self, boxes: pd.DataFrame) -> np.ndarray:
        """`[boxes, calls]`: the seconds that they share."""
        start, end = (boxes[edge].to_numpy()[:, None] for edge in ("start", "end"))
        shared = np.minimum(end, self.calls["end"].to_numpy()) - np.maximum(
            start, self.calls["start"].to_numpy()
        )
        return np.maximum(shared, 0) * (
            boxes["file"].to_numpy(str)[:, None] == self.calls["file"].to_numpy(str)
        )

    def is_call(self, boxes: pd.DataFrame) -> np.ndarray:
        """The simulated verdict: yes if half of the box is a call, or the box holds half of one."""
        return (self.overlaps(boxes) >= np.minimum.outer(lengths(boxes), lengths(self.calls)) / 2).any(axis=1)

    def fitting(self, candidates: pd.DataFrame) -> float:
        """The share of the boxes on a call that overlap it by over half of their union."""
        boxes = candidates[self.is_call(candidates)]
        shared = self.overlaps(boxes)
        return (shared > (np.add.outer(lengths(boxes), lengths(self.calls)) - shared) / 2).any(axis=1).mean()


def middles(rows: pd.DataFrame) -> np.ndarray:
    return ((rows["start"] + rows["end"]) / 2).to_numpy()


def lengths(rows: pd.DataFrame) -> np.ndarray:
    return (rows["end"] - rows["start"]).to_numpy()


def trials(folder: Path, label: str, seconds: float, count: int, seed: int) -> list[Trial]:
    """Examples are taken from the groups in turn."""
    table = pd.read_csv(folder / "calls.csv").assign(
        file=lambda rows: [str(folder / name) for name in rows["file"]]
    )
    calls, parts = table[table["label"] == label], []
    for (file, group), _ in table.groupby(["file", "group"]):
        start, own = np.arange(0, probe(file).seconds, seconds), calls[calls["file"] == file]
        true = np.isin(np.arange(len(start)), middles(own) // seconds)
        touched = (
            (start[:, None] < own["end"].to_numpy()) & (start[:, None] + seconds > own["start"].to_numpy())
        ).any(1)
        part = pd.DataFrame(
            {"file": file, "group": group, "start": start, "end": start + seconds, "true": true}
        )
        parts.append(part[true | ~touched])
    segments, random = pd.concat(parts), np.random.default_rng(seed)
    found = []
    for group in np.resize(random.permutation(calls["group"].unique().tolist()), count):
        own = calls[calls["group"] == group]
        others = segments[segments["group"] != group].reset_index(drop=True)
        found.append(
            Trial(own.iloc[random.integers(len(own))], calls[calls["group"] != group], others, seconds)
        )
    return found


def loop(
    trial: Trial, ranked: pd.DataFrame, way: str, learn: Callable[[pd.DataFrame], pd.DataFrame]
) -> float:
    """The ten best, and then four rounds chosen as the review page chooses them. `learn` takes all verdicts so far."""
    verdicts = pd.DataFrame()
    for _ in range(ROUNDS):
        shown = ranked.assign(recording=0, label="", reported=True)
        queues = Queues("", shown, pd.DataFrame(), None, even_odds=0.5)
        if len(verdicts):
            shown["recording"] = (files := pd.Index(shown["file"].unique())).get_indexer(shown["file"])
            queues.update(verdicts.assign(recording=files.get_indexer(verdicts["file"]), label=""))
        heard = ranked.iloc[getattr(queues, way if len(verdicts) else "best")(EACH_ROUND)]
        said = heard.assign(
            verdict=np.where(trial.is_call(heard), "yes", "no"),
            call_start=heard["start"],
            call_end=heard["end"],
        )
        ranked = learn(verdicts := pd.concat([verdicts, said], ignore_index=True))
    return trial.average_precision(ranked, verdicts)


def ours(trial: Trial, work: Path, clips: str | None, ways: tuple[str, ...]) -> dict[str, float]:
    example, files = trial.example, trial.segments["file"].unique()
    band = (example["freq_min"], example["freq_max"]) if clips == "band" else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if clips:
            margin = (example["end"] - example["start"]) / 2
            samples, rate = read(example["file"], max(example["start"] - margin, 0), example["end"] + margin)
            soundfile.write(given := folder / "call.wav", samples, rate, "FLOAT")
        else:
            example.drop(["group", "fold"]).to_frame().T.to_csv(given := folder / "box.csv", index=False)

        def first(out: str, birdnet: bool | None = None) -> pd.DataFrame:
            return search(given, files, folder / out, birdnet, store=work, band=band).events

        try:
            ranked = first("with")
        except InputError as error:  # A clip can be too faint for its call to be found.
            print(f"Scored as chance: {error}")
            return dict.fromkeys(["search", "search without BirdNET"], trial.segments["true"].mean())
        row = {
            "search": trial.average_precision(ranked),
            "search without BirdNET": trial.average_precision(first("without", False)),
            "boxes that fit": trial.fitting(ranked),
        }
        for way in ways:

            def learn(verdicts: pd.DataFrame, out: Path = folder / way) -> pd.DataFrame:
                add_verdicts(out, verdicts.tail(EACH_ROUND))
                return search(out=out).events

            row[f"search, 50 {way}"] = loop(trial, first(way), way, learn)
    return row


@cache
def embedding(file: str, start: float) -> np.ndarray:
    """Of 3 s, which are moved back if they would pass the end of the file."""
    start = max(min(start, probe(file).seconds - 3), 0)
    window = resample(*read(file, start, start + 3), BirdNetModel.sample_rate)[: BirdNetModel.window]
    return birdnet().embed_windows([window])[0].cpu().numpy()


birdnet = cache(BirdNetModel)


def peer(trial: Trial, ways: tuple[str, ...]) -> dict[str, float]:
    """The cosine with the 3 s around the example, and then logistic regression.

    As in perch-hoplite, random segments count as weak negatives, so that it can be fitted before the first no.
    """
    segments = trial.segments[["file", "start", "end"]]
    vectors = np.array([embedding(*each) for each in zip(segments["file"], segments["start"], strict=True)])
    query = embedding(trial.example["file"], (trial.example["start"] + trial.example["end"]) / 2 - 1.5)
    ranked = segments.assign(score=vectors @ query / np.linalg.norm(vectors, axis=1))
    presumed = vectors[np.random.default_rng(0).choice(len(vectors), PRESUMED_NO, replace=False)]

    def learn(verdicts: pd.DataFrame) -> pd.DataFrame:
        rows = trial.segment_of(verdicts)
        targets = np.r_[True, trial.segments["true"].to_numpy()[rows], np.zeros(PRESUMED_NO, bool)]
        weights = np.r_[np.ones(len(rows) + 1), np.full(PRESUMED_NO, 0.1)]
        model = LogisticRegression(max_iter=500).fit(
            np.vstack([query, vectors[rows], presumed]), targets, weights
        )
        return segments.assign(score=model.predict_proba(vectors)[:, 1])

    row = {"peer: cosine": trial.average_precision(ranked)}
    return row | {f"peer, 50 {way}": loop(trial, ranked, way, learn) for way in ways}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("classes", nargs="*", metavar="CLASS", help=", ".join(CLASSES | FURTHER))
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--examples", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--clips", choices=["alone", "band"], help="Give each example as a clip, with no box."
    )
    parser.add_argument("--no-loop", action="store_true")
    options = parser.parse_args()
    ways, table = () if options.no_loop else WAYS, {}
    with tempfile.TemporaryDirectory() as store:
        for name in options.classes or CLASSES:
            folder, label, seconds = (CLASSES | FURTHER)[name]
            rows = [
                {"chance": trial.segments["true"].mean()}
                | ours(trial, Path(store), options.clips, ways)
                | (peer(trial, ways) if name in CLASSES else {})
                for trial in trials(
                    options.data.resolve() / folder, label, seconds, options.examples, options.seed
                )
            ]
            table[name] = pd.DataFrame(rows).mean()
            print(name, table[name].round(3).to_dict(), file=sys.stderr)
    print(pd.DataFrame(table).assign(mean=lambda means: means.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()

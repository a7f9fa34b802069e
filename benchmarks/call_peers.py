"""F1 of calls for two peers, on the folds of each `calls.csv` and by the matcher that scores `fit detector`.

    python benchmarks/call_peers.py [SET...] [--seconds 60] [--above-floor]

TweetyNet is trained on each fold through vak, on one thread, with the band and time scale that `fit detector` chooses.
BatDetect2 is its authors' model, on the bats. Each fold takes the post-processing with the best F1 on its training
recordings. vak has no threshold, so TweetyNet is scored at 0.5 and with a tuned one: compare with the better.
Finished folds are kept in the work folder, so the same command resumes.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from bench import HERE, Bench, Setting, add_folder_options

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import Annotations
from bioacoustic.data.readers.call_scale import choose_scale_and_band
from bioacoustic.data.readers.recordings import read_recordings
from bioacoustic.metrics.events import ANY_OVERLAP, HALF_OVERLAP, Counts, Matcher

SETS = ["bats", "zebra_finch", "boobook", "night_birds", "right_whale"]
BAT_THRESHOLDS = np.arange(0.02, 0.8, 0.02).round(2)


def folds(annotations: Annotations) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Each fold's name, training recordings and test recordings."""
    recordings = annotations.recordings
    for fold, test in recordings.groupby("fold"):
        yield fold, recordings["path"][recordings["fold"] != fold], test["path"]


def write_tweetynet_jobs(
    annotations: Annotations, folder: Path, options: argparse.Namespace
) -> Iterator[Path]:
    """The folds that are not finished yet."""
    for fold, training, _ in folds(annotations):
        if (folder / fold / "candidates.csv").exists():
            continue
        calls = annotations.calls[annotations.calls["path"].isin(training)]
        chosen = choose_scale_and_band(calls, annotations, DataSettings())
        job = chosen.model_dump(include={"call_seconds", "low_hz", "high_hz"}) | {
            "seconds": options.seconds,
            "above_floor": options.above_floor,
            "recordings": annotations.recordings["path"].tolist(),
            "training": training.tolist(),
            "calls": calls[["path", "start", "end", "label"]].to_dict("list"),
        }
        (folder / fold).mkdir(parents=True, exist_ok=True)
        (file := folder / fold / "job.json").write_text(json.dumps(job), encoding="utf-8")
        yield file


def batdetect2_candidates(bench: Bench, annotations: Annotations) -> pd.DataFrame:
    """Its calls at each threshold: as it gives them, and without those that overlap a likelier one in time."""
    if not (file := bench.work / "batdetect2.csv").exists():
        bench.peer(Setting(1, 1), "batdetect2_calls", file, *annotations.recordings["path"])
    found = pd.read_csv(file).assign(label="bat")
    pairs = found.reset_index().merge(found, on="path", suffixes=("", "_other"))
    beaten = pairs.query("start < end_other and start_other < end and score < score_other")["index"]
    return pd.concat(
        table[table["score"] >= threshold].assign(setting=f"threshold {threshold}{name}")
        for name, table in {"": found, ", one call at a time": found.drop(beaten.unique())}.items()
        for threshold in BAT_THRESHOLDS
    )


def counts_by_setting(
    annotations: Annotations, candidates: pd.DataFrame, paths: pd.Series, min_iou: float
) -> dict[str, Counts]:
    calls = annotations.calls[annotations.calls["path"].isin(paths)]
    matcher = Matcher(calls, annotations)
    return {
        setting: Counts.of(matcher.match(own[own["path"].isin(paths)], min_iou), len(calls))
        for setting, own in candidates.assign(weight=1).groupby("setting", sort=False)
    }


def best_setting(counts: dict[str, Counts]) -> str:
    """The middle one, if several are as good."""
    best = max(own.f_score() for own in counts.values())
    tied = [setting for setting, own in counts.items() if own.f_score() == best]
    return tied[len(tied) // 2]


def pooled_f1(annotations: Annotations, candidates: Sequence[pd.DataFrame], min_iou: float) -> list[float]:
    """F1 with each fold's setting chosen on its training recordings, and a ceiling: chosen on its test recordings."""
    chosen, ceiling = [], []
    for (_, training, test), own in zip(folds(annotations), candidates, strict=True):
        tested = counts_by_setting(annotations, own, test, min_iou)
        chosen.append(tested[best_setting(counts_by_setting(annotations, own, training, min_iou))])
        ceiling.append(tested[best_setting(tested)])
    return [Counts(*np.sum(counts, axis=0)).f_score() for counts in (chosen, ceiling)]


def progress(histories: Sequence[pd.DataFrame]) -> str:
    """Each fold's best step of all its steps, and the least error on validation frames by half-time and by the end."""
    steps = ", ".join(f"{own['step'][own['error'].idxmin()]}/{own['step'].max()}" for own in histories)
    half = np.mean([own["error"][: (len(own) + 1) // 2].min() for own in histories])
    return f"{steps} | {half:.2%}, {np.mean([own['error'].min() for own in histories]):.2%}"


def print_row(name: str, annotations: Annotations, candidates: Sequence[pd.DataFrame], rest: str) -> None:
    half, ceiling = pooled_f1(annotations, candidates, HALF_OVERLAP)
    loose, _ = pooled_f1(annotations, candidates, ANY_OVERLAP)
    print(f"| {name} | {half:.3f} | {loose:.3f} | {ceiling:.3f} | {rest} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", default=SETS, help=", ".join(SETS))
    parser.add_argument("--seconds", type=float, default=60, help="of CPU, for a fold's training steps")
    parser.add_argument(
        "--above-floor",
        action="store_true",
        help="take each band's median off TweetyNet's input, which vak does not",
    )
    add_folder_options(parser)
    options = parser.parse_args()
    bench = Bench.of(options)
    sets = {
        name: read_recordings(DataSettings(path=str(bench.data / name / "calls.csv")))
        for name in options.sets
    }
    root = bench.work / (f"tweetynet-{options.seconds:g}" + "-above-floor" * options.above_floor)
    if jobs := [job for name in sets for job in write_tweetynet_jobs(sets[name], root / name, options)]:
        # Importing vak would spend most of a minute compiling UMAP, which TweetyNet does not use.
        command = "env", "NUMBA_DISABLE_JIT=1", bench.peer_python(), HERE / "call_tweetynet.py"
        bench.measure(*command, *jobs, threads=1)
    print(
        "| Set, peer | F1 at IoU 0.5 | At any overlap | At IoU 0.5, if tuned on the test folds "
        "| Best step/steps | Validation error at half-time, at the end |\n|---|---|---|---|---|---|"
    )
    for name, annotations in sets.items():
        folders = [root / name / fold for fold, _, _ in folds(annotations)]
        candidates = [pd.read_csv(folder / "candidates.csv") for folder in folders]
        histories = [pd.read_csv(folder / "validation.csv") for folder in folders]
        plain = [own[own["setting"].str.startswith("threshold 0.5,")] for own in candidates]
        print_row(f"{name}, TweetyNet", annotations, plain, progress(histories))
        print_row(f"{name}, TweetyNet with a tuned threshold", annotations, candidates, "|")
        if name == "bats":
            candidates = [batdetect2_candidates(bench, annotations)] * len(folders)
            print_row("bats, BatDetect2", annotations, candidates, "|")


if __name__ == "__main__":
    main()

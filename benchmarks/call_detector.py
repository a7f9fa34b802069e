"""The F1 of calls of `fit detector`, pooled over each set's three folds, from a few calls of each class or from all.

    python benchmarks/call_detector.py [--calls 5 20 all] [--data FOLDER] [--work FOLDER] [SET...]

A few calls are the first ones of randomly chosen training recordings. The model gets those recordings up to the next
call, and no others. Finished fits in `--work` are not repeated.
"""

import argparse
from pathlib import Path

import pandas as pd

import bioacoustic
from bioacoustic.metrics.events import f_score

SETS = ["bats", "zebra_finch", "boobook", "night_birds", "right_whale"]


def few_calls(training: pd.DataFrame, count: int) -> pd.DataFrame:
    calls, parts = training.dropna(subset="start"), []
    for _, own in calls.groupby("label"):
        left = count
        for file in own["file"].drop_duplicates().sample(frac=1, random_state=0):
            if left > 0:
                rows = own[own["file"] == file].sort_values("start")
                parts += [rows[:left], rows[left : left + 1].assign(label="ignore", end=1e6)]
                left -= len(rows)
    return pd.concat(parts)


def counts(table: Path, calls: str, work: Path) -> list[dict]:
    if calls == "all":
        return [bioacoustic.fit("detector", {"data.path": str(table)}, work / "all").metrics["events"]]
    rows, events = pd.read_csv(table), []
    work.mkdir(parents=True, exist_ok=True)
    for fold, test in rows.groupby("fold"):
        training = few_calls(rows[rows["fold"] != fold], int(calls))
        path = work / f"{calls}-{fold}.csv"
        pd.concat([training.assign(fold="train"), test.assign(fold="test")]).to_csv(path, index=False)
        settings = {"data.path": str(path), "data.audio": str(table.parent), "train.final_model": False}
        events.append(bioacoustic.fit("detector", settings, path.with_suffix("")).metrics["events"])
    return events


def main() -> None:
    here = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--calls", nargs="+", default=["5", "20", "all"])
    parser.add_argument("--data", type=Path, default=here.parents[1] / "shared" / "data")
    parser.add_argument("--work", type=Path, default=here / "work" / "calls")
    options = parser.parse_args()
    for calls in options.calls:
        for name in options.sets:
            events = counts(options.data / name / "calls.csv", calls, options.work / name)
            totals = [sum(each[key] for each in events) for key in ("calls", "found", "false_alarms")]
            print(
                f"{name}, {calls} calls: F1 {f_score(totals):.3f} (calls, found, false alarms: {totals})",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""The worked example of docs/search.md, with verdicts simulated from the annotations.

    python benchmarks/search_guide.py [--data FOLDER] [--keep DIR]

It needs `bioacoustic download birdnet`.
"""

import argparse
import contextlib
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from search import Trial

from bioacoustic import cli
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts, read_verdicts
from bioacoustic.reviewing.estimates import precision_estimates
from bioacoustic.reviewing.queues import Queues

LATER_SITES = {"dalby_cotton", "st_george_bush"}
LABEL = "boobook"


def run(command: str) -> None:
    print(f"\n$ bioacoustic {command}")
    cli.app(command.split(), standalone_mode=False)


def review(folder: str, way: str, count: int, trial: Trial) -> None:
    """Answer the sounds that the page would show next."""
    results = open_results(folder)
    threshold, even_odds = (results.about.get(key, {}).get(LABEL) for key in ("thresholds", "even_odds"))
    rows = results.detections(below_threshold=True)
    queues = Queues(
        LABEL, rows.assign(reported=rows["score"] >= threshold), results.recordings(), threshold, even_odds
    )
    queues.update(read_verdicts(results))
    heard = rows.iloc[getattr(queues, way)(count)]
    calls = trial.is_call(heard)
    add_verdicts(folder, heard.assign(verdict=["yes" if call else "no" for call in calls], chosen=way))
    print(f"\nReviewed {folder}, {way}: {calls.sum()} yes, {(~calls).sum()} no.")


def guide(data: Path) -> None:
    table = pd.read_csv(data / "calls.csv")
    cards = table["group"].isin(LATER_SITES).map({True: "later", False: "recordings"})
    copies = [
        str(Path(card, site, Path(file).name))
        for card, site, file in zip(cards, table["group"], table["file"], strict=True)
    ]
    for copy, file in dict(zip(copies, table["file"], strict=True)).items():
        Path(copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data / file, copy)
    calls = table.assign(file=copies).dropna(subset="start")
    calls.drop(columns=["group", "fold"])[:1].to_csv("box.csv", index=False)
    print(Path("box.csv").read_text(encoding="utf-8"), cards[calls.index].value_counts().to_dict())
    trial = Trial(calls.iloc[0], calls, pd.DataFrame(), 3)

    run("search box.csv recordings --out owl")
    for way, count in [("best", 30), ("uncertain", 30), ("best", 40)]:
        review("owl", way, count, trial)
        run("search --out owl")
    confirmed = read_verdicts("owl").query("verdict == 'yes'")
    print(f"Annotated calls that are confirmed: {trial.overlaps(confirmed).any(axis=0).sum()}")
    run("fit detector data.path=owl --out runs/owl")
    run("detect runs/owl later --out found")
    found = open_results("found").detections()
    print(f"Annotated calls that are detected: {trial.overlaps(found).any(axis=0).sum()}")
    review("found", "random", 40, trial)
    print(precision_estimates(open_results("found"))[LABEL].methods())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--keep", type=Path, help="A new folder to work in.")
    options = parser.parse_args()
    data = options.data.resolve() / "boobook"
    with tempfile.TemporaryDirectory() as temporary:
        if options.keep:
            options.keep.mkdir(parents=True)
        with contextlib.chdir(options.keep or temporary):
            guide(data)


if __name__ == "__main__":
    main()

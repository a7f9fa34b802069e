"""The tables, paired tests and plot of docs/papers.md, from the scores that papers.py wrote.

python benchmarks/papers_tables.py OUT
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from papers import CURVES, FOLDS, SCORES, STUDIES
from scipy import stats

PAPERS_MDRR = 84.8
PANELS = {
    "frontend.slice_frames": ("Frames in a slice", "150", "best at 150"),
    "frontend.max_frames": ("Max dimension, as a clip's frames", "2100", "best at 1500–2100"),
    "frontend.cap": ("Max dimension, as a slice's numbers", "all 3000", "best at 1500–2100"),
    "encoder.code": ("Size of the code", "200", "best at 400"),
    "encoder.hidden": ("Autoencoder's hidden layers", "[128]", "best with [128] or [256]"),
    "encoder.steps": ("Steps that a code is read as", "20", "best at 20"),
}
"""Each setting's title, the recipe's own value, and the paper's finding."""


def p_value(differences: pd.Series) -> float:
    """A paired t-test over folds, with Nadeau and Bengio's correction for their shared training clips."""
    count = len(differences := differences.dropna())
    error = np.sqrt(differences.var() * (1 / count + 1 / (FOLDS - 1)))
    return 2 * stats.t.sf(abs(differences.mean()) / error, count - 1)


def by_fold(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.pivot(index=["repeat", "fold"], columns="row", values="accuracy")


def show(name: str, scores: pd.DataFrame, rivals: pd.DataFrame) -> None:
    """Each row's scores, and its p against each row of `rivals` that has no overrides."""
    rows = scores.groupby("row")
    table = 100 * rows[["accuracy", "precision", "recall", "train_accuracy"]].mean()
    table.insert(1, "sd", 100 * rows["accuracy"].std())
    table = table.assign(fits=rows.size(), millions=rows["trained"].first() / 1e6)
    table = table.reindex([row for row in STUDIES[name].rows if row in table.index])
    baselines = 100 * pd.DataFrame(scores.drop_duplicates(["repeat", "fold"])["baselines"].tolist()).mean()
    print(f"\n## {name}, on {', '.join(scores['device'].unique())}: {baselines.round(1).to_dict()}")
    print(table.round(2).to_string())
    if not STUDIES[name].fold_column:  # One split has no folds to pair.
        own, others = by_fold(scores), by_fold(rivals[~rivals["row"].str.contains(" ")])
        tests = {
            other: {row: p_value(own[row] - others[other]) for row in table.index if row != other}
            for other in others
        }
        print(pd.DataFrame(tests, table.index).round(3).to_string(na_rep=""))


def plot(scores: pd.DataFrame, path: Path) -> None:
    accuracy = 100 * by_fold(scores)
    figure = Figure((10, 5.6), layout="constrained")
    panels = figure.subplots(2, 3, sharey=True)
    for axes, (key, values) in zip(panels.flat, CURVES.items(), strict=True):
        title, own, finding = PANELS[key]
        seeds = accuracy.reindex(columns=[f"mdrr {key}={value}" if value else "mdrr" for value in values])
        labels = [str(value or own) for value in values]
        axes.plot(labels, seeds.T.to_numpy(), "_", color="0.5", markersize=12)
        axes.plot(labels, seeds.mean().to_numpy(), "o-", color="tab:blue")
        axes.axhline(PAPERS_MDRR, color="0.5", linestyle=":")
        axes.plot(own, accuracy["mdrr"].mean(), "o", color="tab:orange")
        axes.set_title(f"{title}\nThe paper: {finding}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("Accuracy (%)", fontsize=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    scores = pd.read_json(out / SCORES, lines=True)
    for name, own in scores.groupby("study", sort=False):
        # Studies of one table have the same folds.
        alike = [other for other, study in STUDIES.items() if study.table == STUDIES[name].table]
        rivals = scores[scores["study"].isin(alike)]
        show(name, own, rivals)
        if name == "parameters":
            plot(rivals, out / "mdrr-studies.png")


if __name__ == "__main__":
    main()

"""Runs on the same data and folds, ranked."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.console import say, show_table
from bioacoustic.data.clips import joined_labels
from bioacoustic.errors import InputError, listing
from bioacoustic.metrics import summary
from bioacoustic.metrics.clips import SCORE_NAMES, score_names
from bioacoustic.metrics.paired import paired_event_p_value, paired_p_value
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.outputs import write_result
from bioacoustic.reporting.sharing import PathHider, render
from bioacoustic.runs.run import RunResult, is_run, load_run
from bioacoustic.storage import csv_text

FORMATS = (".csv", ".md", ".html")
SETTINGS_PRINTED = 5
_GRADIENT_ONLY = tuple(
    f"train.{name}" for name in ("epochs", "patience", "learning_rate", "weight_decay", "schedule", "loss.")
)

Run = str | PathLike[str]


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    """A row for each run, the best first. The settings that differ are its last columns."""
    headline: str
    settings: pd.DataFrame
    """Those that had an effect, written as in a recipe."""
    sentences: list[str]
    out: Path | None = None

    def show(self) -> None:
        header, rows = self._scores()
        show_table(header, rows)
        if len(self.settings.columns):
            many = len(self.settings.columns) > SETTINGS_PRINTED
            say(f"\nSettings that differ{' (compare --out writes them all)' if many else ''}:")
            names_first = sorted(self.settings, key=lambda key: key.partition(".")[2] != "name")
            for name, run in zip(self.table["run"], self.settings.to_dict("records"), strict=True):
                given = [f"{key}={run[key]}" for key in names_first if run[key]]
                say(f"  {name}: {listing(given, SETTINGS_PRINTED)}")
        say("\n" + "\n".join(self.sentences))
        if self.out:
            say(f"\nWrote {self.out}")

    def text(self, suffix: str) -> str:
        """The comparison as a file of one of `FORMATS`."""
        header, rows = self._scores()
        settings = [[key, *self.settings[key]] for key in self.settings]
        if suffix == ".csv":
            return csv_text(self.table)
        elif suffix == ".html":
            values = {"header": header, "rows": rows, "settings": settings, "sentences": self.sentences}
            return render("comparison.html", title="Comparison of runs", **values)
        else:
            tables = [_markdown_table(header, rows)]
            if settings:
                tables.append(_markdown_table(["setting", *self.table["run"]], settings))
            return "\n\n".join([*tables, *map(_markdown_text, self.sentences)]) + "\n"

    def _scores(self) -> tuple[list[str], list[list[str]]]:
        header = [
            "run",
            SCORE_NAMES[self.headline],
            "95% interval",
            "F1",
            "vs top",
            "p",
            "parameters",
            "time",
        ]
        rows = [
            [
                run["run"],
                summary.percent(run[self.headline]),
                summary.span(None if pd.isna(run["low"]) else [run["low"], run["high"]]),
                summary.percent(run["f1"]),
                f"{100 * run['difference']:+.1f}" if place else "",
                _p_text(run["p_value"]) if place else "",
                f"{run['trainable_parameters']:,}",
                f"{run['seconds']:,.0f} s",
            ]
            for place, run in enumerate(self.table.to_dict("records"))
        ]
        return header, rows


def compare(runs: Run | Iterable[Run], out: str | Path | None = None) -> Comparison:
    """Rank runs, or the runs inside a sweep's folder. The suffix of `out` picks CSV, Markdown or HTML."""
    if out is not None and Path(out).suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write a comparison as {out}: end its name with one of {listing(FORMATS)}.")
    folders = _run_folders([runs] if isinstance(runs, str | PathLike) else runs)
    loaded = {name: load_run(folder) for name, folder in zip(_short_names(folders), folders, strict=True)}
    _require_alike(loaded)
    ranked = dict(sorted(loaded.items(), key=lambda item: -_score(item[1])))
    best = next(iter(ranked.values()))
    scores = pd.DataFrame([{"run": name, **_row(run, best)} for name, run in ranked.items()])
    hide = PathHider(ranked.values())
    recipes = [_flat(hide(run.recipe)) for run in ranked.values()]
    settings = _differing([{key: str(value) for key, value in recipe.items()} for recipe in recipes])
    comparison = Comparison(
        pd.concat([scores, settings], axis=1),
        best.metrics["headline"],
        _differing([_in_effect(*pair) for pair in zip(recipes, ranked.values(), strict=True)]),
        _sentences(ranked),
    )
    if out is None:
        return comparison
    content = comparison.text(Path(out).suffix.lower()).encode("utf-8", "backslashreplace")
    return replace(comparison, out=write_result(Path(out).expanduser(), content, "compare")[0])


def _run_folders(paths: Iterable[Run]) -> list[Path]:
    folders = []
    for path in (Path(path).expanduser() for path in paths):
        inside = [] if is_run(path) else sorted(filter(is_run, path.glob("*")))
        folders += inside or [path]
    if not folders:
        raise InputError("Name the run folders to compare, or a sweep's folder.")
    return list({folder.resolve(): folder for folder in folders}.values())


def _short_names(folders: list[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]


def _require_alike(runs: dict[str, RunResult]) -> None:
    (first_name, first), *others = runs.items()
    for name, run in others:
        for kind, sections in {"data": ("data.",), "folds": ("data.", "split.")}.items():
            if run.metrics["fingerprint"][kind] == first.metrics["fingerprint"][kind]:
                continue
            ours, theirs = _flat(first.recipe), _flat(run.recipe)
            differences = [
                f"{key} is {_text(value)} against {_text(theirs.get(key))}"
                for key, value in ours.items()
                if key.startswith(sections) and value != theirs.get(key)
            ]
            if any(line.startswith("data.path ") for line in differences):  # The rest follow from it.
                differences = differences[:1]
            if first.metrics["tested"] != run.metrics["tested"]:
                differences.insert(0, f"{first.metrics['tested']:,} tested against {run.metrics['tested']:,}")
            cause = listing(differences, 3) or "the settings are the same, so the files themselves changed"
            raise InputError(
                f"'{first_name}' and '{name}' were made on different {kind} ({cause}), so they cannot "
                "be ranked. Fit both with the same data and split settings, as `bioacoustic sweep` does."
            )
        if run.metrics["headline"] != first.metrics["headline"]:
            one, other = (SCORE_NAMES[each.metrics["headline"]] for each in (first, run))
            raise InputError(
                f"'{first_name}' is scored by {one} and '{name}' by {other}, so they cannot be ranked. "
                "Fit the older one again."
            )


def _score(run: RunResult) -> float:
    return run.metrics[run.metrics["headline"]] or 0.0


def _row(run: RunResult, best: RunResult) -> dict[str, Any]:
    metrics = run.metrics
    headline, *others = score_names(metrics)
    low, high = metrics["intervals"][headline] or (None, None)
    return {
        headline: metrics[headline],
        "low": low,
        "high": high,
        "sd": metrics["sd"][headline],
        **{name: metrics[name] for name in others},
        "difference": _score(run) - _score(best),
        "p_value": None if run is best else _p_value(best, run),
        "trainable_parameters": metrics["parameters"]["trainable"],
        "total_parameters": metrics["parameters"]["total"],
        "seconds": metrics["seconds"],
    }


def _p_value(best: RunResult, other: RunResult) -> float | None:
    """None when the same audio goes by other file names, so that the rows cannot be paired."""
    if "events_by_unit" in best.metrics:
        return paired_event_p_value(*(np.array(run.metrics["events_by_unit"]) for run in (best, other)))
    first, second = best.predictions, other.predictions
    ours, theirs = _sorted_clips(first), _sorted_clips(second)
    if not ours.reset_index(drop=True).equals(theirs.reset_index(drop=True)):
        return None
    return paired_p_value(first.select(ours.index.to_numpy()), second.select(theirs.index.to_numpy()))


def _sorted_clips(predictions: Predictions) -> pd.DataFrame:
    table = predictions.table.sort_values("file")
    labels = pd.Series(joined_labels(predictions.classes, predictions.targets))
    clips = table.assign(label=labels, file=table["file"].map(lambda file: PureWindowsPath(file).name))
    return clips.sort_values(list(clips), kind="stable")


def _in_effect(settings: dict[str, Any], run: RunResult) -> dict[str, str]:
    unused = () if any(run.metrics["curves"].values()) else _GRADIENT_ONLY
    return {key: _text(value) for key, value in settings.items() if not key.startswith(unused)}


def _text(value: Any) -> str:
    """A value as it is typed after KEY=."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False).replace('"', "")


def _differing(settings: list[dict[str, str]]) -> pd.DataFrame:
    """An argument counts only if it differs between runs that have it."""
    table = pd.DataFrame(settings)
    differing = [key for key in table if table[key].nunique() > 1 and not key.startswith("wandb.")]
    return table[differing].fillna("")


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _sentences(ranked: dict[str, RunResult]) -> list[str]:
    metrics = next(iter(ranked.values())).metrics
    sentences = [summary.scope(metrics), summary.baselines(metrics)]
    if len(ranked) > 1:
        sentences += [
            "p is from a paired test against the top run, which keeps groups whole. Above 0.05, these data "
            "do not tell the two apart. Only parameters trained by gradient are counted.",
            "The top score is a little optimistic, because it was picked on these same folds.",
        ]
    for name, run in ranked.items():
        sentences += [f"{name}: {fault}" for fault in run.metrics.get("plugin_faults", [])]
    if metrics["synthetic"]:
        sentences.append(summary.SYNTHETIC)
    return [sentence for sentence in sentences if sentence]


def _p_text(value: float | None) -> str:
    return "–" if pd.isna(value) or value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [map(_markdown_text, header), ["---"] * len(header), *(map(_markdown_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_text(text: str) -> str:
    # An underscore inside a word is already plain.
    return re.sub(r"[\\`*<>\[\]|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

"""Runs on the same data and folds, ranked."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.console import say, show_table, warn
from bioacoustic.data.clips import joined_labels
from bioacoustic.errors import InputError, listing
from bioacoustic.metrics import summary
from bioacoustic.metrics.clips import SCORE_NAMES, score_names
from bioacoustic.metrics.paired import paired_event_p_value, paired_p_value
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.types import ScoreName
from bioacoustic.outputs import write_result
from bioacoustic.reporting.methods import stops_early, trained_by_gradient
from bioacoustic.reporting.sharing import PathHider, render
from bioacoustic.runs.layout import is_run
from bioacoustic.runs.run import RunResult, load_run
from bioacoustic.storage import csv_text

FORMATS = (".csv", ".md", ".html")
SETTINGS_PRINTED = 5
_GRADIENT_ONLY = (
    "train.epochs",
    "train.patience",
    "train.learning_rate",  # As a prefix, this covers `learning_rates` too.
    "train.optimizer.",
    "train.weight_decay",
    "train.schedule.",
    "train.warmup_epochs",
    "train.gradient_clip_val",
    "train.accumulate_grad_batches",
    "train.precision",
    "train.callbacks",
    "train.loggers",
    "train.loss.",
)
# In these settings, a key that only some runs have is itself a difference.
_MAPPINGS = ("train.learning_rates.", "data.labels.")

Run = str | PathLike[str]


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    """A row for each run, the best first. The settings that differ are its last columns."""
    headline: ScoreName
    settings: pd.DataFrame
    """The differing settings that had an effect, written as in a recipe."""
    sentences: list[str]
    out: Path | None = None
    warnings: list[str] = field(default_factory=list)
    detectors: bool = False
    """Whether the runs are detectors, whose scores other than the F1 of calls are of windows."""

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
        for sentence in self.warnings:
            warn(sentence)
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
            return render("comparison.html", title="Comparison of runs", warnings=self.warnings, **values)
        else:
            tables = [_markdown_table(header, rows)]
            if settings:
                tables.append(_markdown_table(["setting", *self.table["run"]], settings))
            warnings = [f"**Warning:** {_markdown_text(sentence)}" for sentence in self.warnings]
            return "\n\n".join([*tables, *warnings, *map(_markdown_text, self.sentences)]) + "\n"

    def _scores(self) -> tuple[list[str], list[list[str]]]:
        rows = [self._cells(run, top=not place) for place, run in enumerate(self.table.to_dict("records"))]
        return list(rows[0]), [list(row.values()) for row in rows]

    def _score_name(self, name: ScoreName) -> str:
        return SCORE_NAMES[name] + (" of windows" if self.detectors and name != "event_f1" else "")

    def _cells(self, run: dict[str, Any], top: bool) -> dict[str, str]:
        cells = {
            "run": run["run"],
            self._score_name(self.headline): summary.percent(run[self.headline]),
            "95% interval": summary.span(None if pd.isna(run["low"]) else [run["low"], run["high"]]),
        }
        if "repeats" in run:
            spread = f"{summary.plus_minus(run['repeats_mean'], run['repeats_sd'])} of {run['repeats']}"
            cells["mean ± sd of repeats"] = spread if run["repeats"] > 1 else "–"
        return cells | {
            self._score_name("f1"): summary.percent(run["f1"]),
            "vs top": "" if top else f"{100 * run['difference']:+.1f}",
            "p": "" if top else _p_text(run["p_value"]),
            "parameters": f"{run['trainable_parameters']:,}",
            "time": f"{run['seconds']:,.0f} s",
        }


def compare(runs: Run | Iterable[Run], out: str | Path | None = None) -> Comparison:
    """Rank runs, or the runs inside a sweep's folder. The suffix of `out` picks CSV, Markdown or HTML."""
    if out is not None and Path(out).suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write a comparison as {out}: end its name with one of {listing(FORMATS)}.")
    folders = _run_folders([runs] if isinstance(runs, str | PathLike) else runs)
    loaded = {name: load_run(folder) for name, folder in zip(_short_names(folders), folders, strict=True)}
    _require_alike(loaded)
    headline = _shared_headline(loaded)
    ranked = dict(sorted(loaded.items(), key=lambda item: _rank(item[1], headline)))
    best = next(iter(ranked.values()))
    scores = pd.DataFrame([{"run": name, **_row(run, best, headline)} for name, run in ranked.items()])
    if (scores["repeats"] == 1).all():
        scores = scores.drop(columns=["repeats", "repeats_mean", "repeats_sd"])
    hide = PathHider.of(ranked.values())
    recipes = _flat_recipes(list(ranked.values()), hide)
    settings = _differing([{key: str(value) for key, value in recipe.items()} for recipe in recipes])
    comparison = Comparison(
        pd.concat([scores, settings], axis=1),
        headline,
        _differing([_in_effect(*pair) for pair in zip(recipes, ranked.values(), strict=True)]),
        _sentences(ranked, headline),
        warnings=hide(_warnings(ranked)),
        detectors="events" in best.metrics,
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
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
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
            if any(line.startswith("data.path ") for line in differences):  # Other data explain the rest.
                differences = differences[:1]
            if first.metrics["tested"] != run.metrics["tested"]:
                differences.insert(0, f"{first.metrics['tested']:,} tested against {run.metrics['tested']:,}")
            cause = listing(differences, 3) or "the settings are the same, so the files themselves changed"
            raise InputError(
                f"'{first_name}' and '{name}' were made on different {kind} ({cause}), so they cannot "
                "be ranked. Fit both with the same data and split settings, as `bioacoustic sweep` does."
            )
        if run.metrics["multilabel"] != first.metrics["multilabel"]:
            one, other = (SCORE_NAMES[each.metrics["headline"]] for each in (first, run))
            raise InputError(
                f"'{first_name}' is scored by {one} and '{name}' by {other}, so they cannot be ranked. "
                "Fit both with the same data.multilabel."
            )


def _shared_headline(runs: dict[str, RunResult]) -> ScoreName:
    """The first score that all runs have. A detector of format 1 has no F1 of calls at half overlap."""
    return next(name for name in SCORE_NAMES if all(name in run.metrics for run in runs.values()))


def _score(run: RunResult, headline: ScoreName) -> float:
    return run.metrics[headline] or 0.0


def _rank(run: RunResult, headline: ScoreName) -> tuple[bool, float]:
    """Sorts the highest score first, and every `fast_dev_run` last."""
    return summary.is_fast_dev_run(run.metrics), -_score(run, headline)


def _row(run: RunResult, best: RunResult, headline: ScoreName) -> dict[str, Any]:
    metrics = run.metrics
    low, high = metrics["intervals"][headline] or (None, None)
    repeats = metrics.get("repeats") if headline == metrics["headline"] else None
    return {
        headline: metrics[headline],
        "low": low,
        "high": high,
        "sd": metrics["sd"][headline],
        "repeats": len(repeats["scores"]) if repeats else 1,
        "repeats_mean": repeats["mean"] if repeats else None,
        "repeats_sd": repeats["sd"] if repeats else None,
        **{name: metrics[name] for name in score_names(metrics)},
        "difference": _score(run, headline) - _score(best, headline),
        "p_value": None if run is best else _p_value(best, run, headline),
        "trainable_parameters": metrics["parameters"]["trainable"],
        "total_parameters": metrics["parameters"]["total"],
        "seconds": metrics["seconds"],
    }


def _p_value(best: RunResult, other: RunResult, headline: ScoreName) -> float | None:
    """None when the rows cannot be paired, as when the same audio has other file names."""
    if headline == "event_f1":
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


def _flat_recipes(runs: list[RunResult], hide: PathHider) -> list[dict[str, Any]]:
    """Each run's settings by dotted key, without the user's folders."""
    recipes = [_flat(hide(run.recipe)) for run in runs]
    unset = dict.fromkeys(key for recipe in recipes for key in recipe if key.startswith(_MAPPINGS))
    # Many models are in a folder named `model`, so keep as much of each path as tells them apart.
    sources = [path for run in runs if (path := run.recipe["train"]["init_from"])]
    names = dict(zip(sources, _short_names([Path(path) for path in sources]), strict=True))
    return [
        recipe
        | {key: None for key in unset if key not in recipe}
        | {"train.init_from": names.get(run.recipe["train"]["init_from"])}
        for recipe, run in zip(recipes, runs, strict=True)
    ]


def _in_effect(settings: dict[str, Any], run: RunResult) -> dict[str, str]:
    unused = () if trained_by_gradient(run.metrics) else _GRADIENT_ONLY
    if not stops_early(run.recipe["train"]):
        settings = settings | {"train.patience": None}
    return {key: _text(value) for key, value in settings.items() if not key.startswith(unused)}


def _text(value: Any) -> str:
    """A value as it is typed after KEY=."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False).replace('"', "")


def _differing(settings: list[dict[str, str]]) -> pd.DataFrame:
    """The settings that differ. A component's argument counts only among the runs that have it."""
    table = pd.DataFrame(settings)
    differing = [key for key in table if table[key].nunique() > 1 and not key.startswith("wandb.")]
    return table[differing].fillna("")


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _sentences(ranked: dict[str, RunResult], headline: ScoreName) -> list[str]:
    metrics = next(iter(ranked.values())).metrics
    sentences = [summary.scope(metrics), summary.baselines(metrics)]
    if len(ranked) > 1:
        sentences += [
            "p is from a paired test against the top run, which keeps groups whole. Above 0.05, these data "
            "do not tell the two apart. Only parameters trained by gradient are counted.",
            "The top score is a little optimistic, because it was picked on these same folds.",
        ]
    if any(run.metrics["headline"] != headline for run in ranked.values()):
        sentences.append(
            f"Runs are ranked by {summary.score_name(metrics, headline)}, because those of format 1 have no "
            "F1 of calls at half overlap. Fit those again to rank by that."
        )
    if any("repeats" in run.metrics for run in ranked.values()):
        sentences.append("The ranking, the intervals and p are from each run's first repeat.")
    if metrics["synthetic"]:
        sentences.append(summary.SYNTHETIC)
    return [sentence for sentence in sentences if sentence]


def _warnings(runs: dict[str, RunResult]) -> list[str]:
    """Each warning once, after the names of the runs that have it."""
    names: dict[str, list[str]] = {}
    for name, run in runs.items():
        for sentence in summary.run_warnings(run.metrics):
            names.setdefault(sentence, []).append(name)
    return [f"{listing(own, len(own))}: {sentence}" for sentence, own in names.items()]


def _p_text(value: float | None) -> str:
    return "–" if pd.isna(value) or value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [map(_markdown_text, header), ["---"] * len(header), *(map(_markdown_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_text(text: str) -> str:
    # Markdown does not read an underscore inside a word as emphasis.
    return re.sub(r"[\\`*<>\[\]|$&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

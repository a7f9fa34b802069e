"""A result in words: the closing text of a command, and the sentences that the report shares with it."""

from collections.abc import Mapping
from typing import Any

from bioacoustic.console import say, show_table, warn
from bioacoustic.data.clips import BACKGROUND, LABEL_SEPARATOR
from bioacoustic.errors import counted
from bioacoustic.metrics.clips import SCORE_NAMES, score_names
from bioacoustic.metrics.event_intervals import EVENT_F1

FEW_UNITS = 10
SUSPECTS_SHOWN = 3
SYNTHETIC = (
    "The audio is synthetic, so this score is no accuracy on real animals. To use your own recordings, add "
    "data.path=FOLDER (a subfolder per class) or data.path=TABLE.csv (columns file and label)."
)


def show_summary(metrics: dict[str, Any]) -> None:
    say()
    if metrics.get("events"):
        show_event_metrics(metrics["events"])
        say()
    show_table(*score_rows(metrics))
    say()
    for sentence in filter(None, [scope(metrics), baselines(metrics)]):
        say(sentence)
    for sentence in cautions(metrics):
        say(f"Note: {sentence}")
    if suspects := metrics.get("suspects"):
        say("\nLabels worth a second listen (more in report.html):")
        for clip in suspects[:SUSPECTS_SHOWN]:
            say(f"  {clip_name(clip)}: {dispute(clip)}")
    if metrics.get("synthetic"):
        say(f"\n{SYNTHETIC}")
    for sentence in warnings(metrics):
        warn(sentence)


def show_event_metrics(events: Mapping[str, Any]) -> None:
    say(event_sentence(events) + "\n")
    show_table(*event_rows(events))


def event_sentence(events: Mapping[str, Any]) -> str:
    counts = (
        f"{events['found']:,} of {counted(events['calls'], 'call')} found, with "
        f"{counted(events['false_alarms'], 'false alarm')} in {events['hours']:.2f} h."
    )
    if "any_overlap" not in events:  # A run of format 1 counted every overlap.
        return f"F1 of calls {events['f1']:.2f} at any overlap: {counts}"
    return (
        f"F1 of calls {events['f1']:.2f} at half overlap (IoU 0.5): {counts} At any overlap F1 is "
        f"{events['any_overlap']['f1']:.2f}, and detections cover {events['time_flagged']:.1%} of the time."
    )


def event_rows(events: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of calls."""
    counts = {"calls": "calls", "found": "found", "missed": "missed", "false_alarms": "false alarms"}
    rates = {
        "precision": "precision",
        "recall": "recall",
        "f1": "F1",
        "average_precision": "average precision",
    }
    lines = list(events["per_class"].items())
    rows = [
        [
            name,
            *(f"{line[key]:,}" for key in counts),
            f"{line['false_alarms_per_hour']:.1f}",
            *("–" if line[key] is None else f"{line[key]:.2f}" for key in rates),
            f"{line.get('any_overlap', line)['f1']:.2f}",
            percent(line.get("time_flagged")),
        ]
        for name, line in (lines if len(lines) == 1 else [*lines, ("all", events)])
    ]
    return ["class", *counts.values(), "per hour", *rates.values(), "F1, any overlap", "time flagged"], rows


def score_name(metrics: dict[str, Any], name: str) -> str:
    """Beside a detector's F1 of calls, the other scores are of windows."""
    return SCORE_NAMES[name] + (" of windows" if metrics.get("events") and name != EVENT_F1 else "")


def baseline_score(metrics: dict[str, Any]) -> str:
    """The score that the baselines are given in."""
    return "average_precision" if metrics["multilabel"] else "accuracy"


def score_rows(metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of scores."""
    names, folds = score_names(metrics), len(metrics["folds"])
    columns = {"": [score_name(metrics, name) for name in names]}
    if folds > 1:
        columns[f"mean ± sd of {folds} folds"] = [
            percent(metrics["mean"][name])
            + ("" if (sd := metrics["sd"][name]) is None else f" ± {100 * sd:.1f}")
            for name in names
        ]
    columns["pooled" if folds > 1 else "score"] = [percent(metrics[name]) for name in names]
    columns["95% interval"] = [span(metrics["intervals"][name]) for name in names]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def scope(metrics: dict[str, Any]) -> str:
    """What was scored, and what the score therefore measures."""
    classes = counted(sum(row["clips"] > 0 for row in metrics["per_class"]), "class", "classes")
    return f"Scored on {tested(metrics)} of {classes}. {metrics.get('meaning', '')}".strip()


def tested(metrics: dict[str, Any]) -> str:
    return counted(metrics["tested"], "window" if metrics.get("events") else "clip")


def baseline_names(metrics: dict[str, Any]) -> dict[str, str]:
    return {
        "majority": "guessing" if metrics["multilabel"] else "always the commonest class",
        "length": "clip length alone",
        "background": "background noise alone",
    }


def baselines(metrics: dict[str, Any]) -> str | None:
    names = baseline_names(metrics)
    scores = metrics.get("baselines") or {}
    parts = [f"{name} {percent(scores[key])}" for key, name in names.items() if scores.get(key) is not None]
    if not parts:
        return None
    return f"Baseline {score_name(metrics, baseline_score(metrics))} on the same clips: {'; '.join(parts)}."


def verdict(metrics: dict[str, Any]) -> str | None:
    """A plain sentence when the model gains little over a baseline."""
    score, scores = metrics[baseline_score(metrics)], metrics.get("baselines") or {}
    if score is None:
        return None
    interval = metrics["intervals"][baseline_score(metrics)]

    def gain_over(key: str) -> str | None:
        baseline = scores.get(key)
        if baseline is None or (score - baseline > 0.1 and (not interval or interval[0] > baseline)):
            return None
        gain = "little" if score > baseline else "no"
        return f"{gain} better ({percent(score)} against {percent(baseline)})"

    if gain := gain_over("majority"):
        return f"The model does {gain} than a guess that ignores the audio."
    if not metrics.get("tight_clips") and (gain := gain_over("length")):  # Tight windows hide the length.
        return (
            f"The model does {gain} than one given only each clip's length. "
            "Check it on clips that are all cut alike, or on whole recordings."
        )
    if gain := gain_over("background"):
        return (
            f"The model does {gain} than one given only the background noise, "
            "so it may be recognising the recordings and not the animals."
        )
    return None


def warnings(metrics: dict[str, Any]) -> list[str]:
    """Reasons not to use the model at all."""
    return [sentence for sentence in [verdict(metrics), *metrics.get("plugin_faults", [])] if sentence]


def cautions(metrics: dict[str, Any]) -> list[str]:
    """What a reader should know before trusting the score. The notes name leaks and untestable classes."""
    sentences = list(metrics.get("notes", []))
    if metrics["units"] == 1:
        sentences.append("All the test audio comes from one group or recording, so there is no interval.")
    elif metrics["units"] < FEW_UNITS:
        sentences.append(
            f"The intervals rest on only {metrics['units']} independent groups, recordings or clips, "
            "and are probably too narrow."
        )
    return sentences


def clip_name(clip: dict[str, Any]) -> str:
    return clip["file"] + ("" if clip["start"] is None else f" at {clip['start']:.1f} s")


def dispute(clip: dict[str, Any]) -> str:
    label, answer = clip["label"] or BACKGROUND, clip["predicted"] or BACKGROUND
    labels, answers = (set(clip[key].split(LABEL_SEPARATOR)) - {""} for key in ("label", "predicted"))
    whose = "score"
    if answers < labels:  # Nothing wrong was heard, so the score is that of what was missed.
        missed = sorted(labels - answers)
        whose = f"{' and '.join(missed)} scored{' at most' if len(missed) > 1 else ''}"
    return f"labelled {label}, heard as {answer} ({whose} {clip['score']:.2f})"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def span(interval: list[float] | None) -> str:
    return "–" if interval is None else f"{100 * interval[0]:.1f}–{interval[1]:.1%}"

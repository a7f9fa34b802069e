"""A result in words: the closing text of a command, and the sentences that the report shares with it."""

from collections.abc import Callable

from bioacoustic.console import say, show_table, warn
from bioacoustic.data.clips import BACKGROUND, LABEL_SEPARATOR
from bioacoustic.errors import counted
from bioacoustic.metrics.clips import SCORE_NAMES, score_names
from bioacoustic.metrics.events import ANY_OVERLAP
from bioacoustic.metrics.types import ClassEventMetrics, EventMetrics, Interval, Metrics, Mistake, ScoreName

FEW_UNITS = 10
SUSPECTS_SHOWN = 3
SYNTHETIC = (
    "The audio is synthetic, so this score is no accuracy on real animals. To use your own recordings, add "
    "data.path=FOLDER (a subfolder per class) or data.path=TABLE.csv (columns file and label)."
)
FAST_DEV_RUN = (
    "This is a train.fast_dev_run, which only tries the recipe on one batch. Its scores mean nothing."
)


def show_summary(metrics: Metrics) -> None:
    say()
    if "events" in metrics:
        show_event_metrics(metrics["events"])
        say()
    show_table(*score_rows(metrics))
    say()
    for sentence in filter(None, [repeats(metrics), scope(metrics), baselines(metrics)]):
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


def show_event_metrics(events: EventMetrics) -> None:
    say(event_sentence(events))
    for cells in (_event_counts, _event_scores):  # Two tables, so that each fits a terminal of 80 columns.
        say()
        show_table(*_event_table(events, cells))
    if sentence := error_sentence(events):
        say(f"\n{sentence}")


def finds_calls(metrics: Metrics) -> bool:
    """Whether these are a call detector's. It has no scores of windows."""
    return "errors" in metrics.get("events", {})


def error_sentence(events: EventMetrics) -> str | None:
    if not (errors := events.get("errors")):
        return None
    edges = {
        "onset": (errors["onset"], "s"),
        "offset": (errors["offset"], "s"),
        "lowest frequency": (errors["freq_min"], "Hz"),
        "highest frequency": (errors["freq_max"], "Hz"),
    }
    parts = [
        f"{name} {float(f'{value:.2g}'):,g} {unit}"
        for name, (value, unit) in edges.items()
        if value is not None
    ]
    return f"Median error of the calls found: {', '.join(parts)}." if parts else None


def event_sentence(events: EventMetrics) -> str:
    hours = events["hours"]
    duration = f"{hours:,.1f} h" if hours >= 1 else f"{60 * hours:.1f} min"
    counts = (
        f"{events['found']:,} of {counted(events['calls'], 'call')} found, with "
        f"{counted(events['false_alarms'], 'false alarm')} in {duration} of audio."
    )
    if events["min_iou"] == ANY_OVERLAP:
        return f"F1 of calls {events['f1']:.1%} at any overlap: {counts}"
    return (
        f"F1 of calls {events['f1']:.1%} at half overlap (IoU 0.5): {counts} At any overlap F1 is "
        f"{events['any_overlap']['f1']:.1%}, and detections cover {percent(events['time_flagged'])} of the time."
    )


def event_rows(events: EventMetrics) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of calls."""
    return _event_table(events, lambda line: _event_counts(line) | _event_scores(line))


def _event_table(
    events: EventMetrics, cells: Callable[[ClassEventMetrics], dict[str, str]]
) -> tuple[list[str], list[list[str]]]:
    lines = list(events["per_class"].items())
    if len(lines) > 1:
        lines.append(("all", events))
    rows = [{"class": name, **cells(line)} for name, line in lines]
    return list(rows[0]), [list(row.values()) for row in rows]


def _event_counts(line: ClassEventMetrics) -> dict[str, str]:
    return {
        "calls": f"{line['calls']:,}",
        "found": f"{line['found']:,}",
        "missed": f"{line['missed']:,}",
        "false alarms": f"{line['false_alarms']:,}",
        "per hour": f"{line['false_alarms_per_hour']:.1f}",
        "time flagged": percent(line["time_flagged"]),
    }


def _event_scores(line: ClassEventMetrics) -> dict[str, str]:
    return {
        "precision": percent(line["precision"]),
        "recall": percent(line["recall"]),
        "F1": percent(line["f1"]),
        "average precision": percent(line["average_precision"]),
        "F1, any overlap": percent(line["any_overlap"]["f1"]),
    }


def item_name(metrics: Metrics) -> str:
    """What one row of the predictions is."""
    return "window" if "events" in metrics else "clip"


def score_name(metrics: Metrics, name: ScoreName) -> str:
    """A score's name in words. A detector's scores are of windows, except for the F1 of calls."""
    return SCORE_NAMES[name] + (" of windows" if "events" in metrics and name != "event_f1" else "")


def baseline_score(metrics: Metrics) -> ScoreName:
    """The score that the baselines are given in."""
    if finds_calls(metrics):
        return "event_f1"
    return "average_precision" if metrics["multilabel"] else "accuracy"


def score_rows(metrics: Metrics) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of scores."""
    names, folds = score_names(metrics), len(metrics["folds"])
    columns = {"": [score_name(metrics, name) for name in names]}
    if folds > 1:
        columns[f"mean ± sd of {folds} folds"] = [
            plus_minus(metrics["mean"][name], metrics["sd"][name]) for name in names
        ]
    columns["pooled" if folds > 1 else "score"] = [percent(metrics[name]) for name in names]
    columns["95% interval"] = [span(metrics["intervals"][name]) for name in names]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def repeats(metrics: Metrics) -> str | None:
    """How the headline varied over `split.repeats`."""
    if "repeats" not in metrics:
        return None
    spread = metrics["repeats"]
    scores = spread["scores"]
    varied = "new folds and a new seed" if spread["folds_vary"] else "the same folds and a new seed"
    return (
        f"Over {len(scores)} repeats, each with {varied}, {score_name(metrics, metrics['headline'])} was "
        f"{plus_minus(spread['mean'], spread['sd'])} (mean ± sd), from {percent(min(scores))} to "
        f"{percent(max(scores))}. All other figures are from the first repeat."
    )


def scope(metrics: Metrics) -> str:
    """What was scored, and what the score therefore measures."""
    classes = counted(sum(row["clips"] > 0 for row in metrics["per_class"]), "class", "classes")
    return f"Scored on {tested(metrics)} of {classes}. {metrics.get('meaning', '')}".strip()


def tested(metrics: Metrics) -> str:
    if finds_calls(metrics):
        return counted(metrics["events"]["calls"], "call")
    items = counted(metrics["tested"], item_name(metrics))
    return f"{counted(metrics['events']['calls'], 'call')} ({items})" if "events" in metrics else items


def baseline_names(metrics: Metrics) -> dict[str, str]:
    if finds_calls(metrics):
        return {"majority": "boxes laid end to end"}
    return {
        "majority": "guessing" if metrics["multilabel"] else "always the commonest class",
        "length": "clip length alone",
        "background": "background noise alone",
    }


def baselines(metrics: Metrics) -> str | None:
    names = baseline_names(metrics)
    scores = metrics.get("baselines") or {}
    parts = [f"{name} {percent(scores[key])}" for key, name in names.items() if scores.get(key) is not None]
    if not parts:
        return None
    name = score_name(metrics, baseline_score(metrics))
    return f"Baseline {name}{'' if 'events' in metrics else ' on the same clips'}: {'; '.join(parts)}."


def baseline_warning(metrics: Metrics) -> str | None:
    """A plain sentence when the model gains little over a baseline."""
    score, scores = metrics[baseline_score(metrics)], metrics.get("baselines") or {}
    if score is None:
        return None
    interval = metrics["intervals"][baseline_score(metrics)]

    def gain_over(key: str) -> str | None:
        baseline = scores.get(key)
        if baseline is None or (score - baseline > 0.1 and (not interval or interval[0] > baseline)):
            return None
        gain = "not clearly do" if score - baseline > 0.1 else "little" if score > baseline else "no"
        return f"{gain} better ({percent(score)} against {percent(baseline)})"

    if gain := gain_over("majority"):
        return f"The model does {gain} than a guess that ignores the audio."
    # With `tight_clips`, the model is not given a clip's length, so it cannot rely on it.
    if not metrics.get("tight_clips") and (gain := gain_over("length")):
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


def warnings(metrics: Metrics) -> list[str]:
    """Reasons not to use the model or its scores."""
    weak = None if is_fast_dev_run(metrics) else baseline_warning(metrics)
    return ([weak] if weak else []) + run_warnings(metrics)


def run_warnings(metrics: Metrics) -> list[str]:
    """The warnings that are about how the run was made, and not about how well it scored."""
    trial = [FAST_DEV_RUN] if is_fast_dev_run(metrics) else []
    return metrics.get("plugin_faults", []) + metrics.get("warnings", []) + trial


def is_fast_dev_run(metrics: Metrics) -> bool:
    return metrics.get("fast_dev_run", False)


def cautions(metrics: Metrics) -> list[str]:
    """What a reader should know before trusting the score. The notes name leaks and untestable classes."""
    return metrics.get("notes", []) + unit_cautions(metrics["units"])


def unit_cautions(units: int) -> list[str]:
    if units == 1:
        return ["All the test audio comes from one group or recording, so there is no interval."]
    few = f"The intervals rest on only {units} independent groups, recordings or clips, and are probably too narrow."
    return [few] * (units < FEW_UNITS)


def clip_name(clip: Mistake) -> str:
    return clip["file"] + ("" if clip["start"] is None else f" at {clip['start']:.1f} s")


def dispute(clip: Mistake) -> str:
    label, answer = clip["label"] or BACKGROUND, clip["predicted"] or BACKGROUND
    labels, answers = (set(text.split(LABEL_SEPARATOR)) - {""} for text in (clip["label"], clip["predicted"]))
    whose = "score"
    if answers < labels:  # No answer was wrong, so the score is that of a missed label.
        missed = sorted(labels - answers)
        whose = f"{' and '.join(missed)} scored{' at most' if len(missed) > 1 else ''}"
    return f"labelled {label}, heard as {answer} ({whose} {clip['score']:.2f})"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def plus_minus(mean: float | None, sd: float | None) -> str:
    return percent(mean) + ("" if sd is None else f" ± {100 * sd:.1f}")


def span(interval: Interval) -> str:
    return "–" if interval is None else f"{100 * interval[0]:.1f}–{interval[1]:.1%}"

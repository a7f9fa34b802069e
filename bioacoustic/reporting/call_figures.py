"""A call detector's figures: stretches of spectrogram with true and found boxes, and precision against recall."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from bioacoustic.audio.decode import read
from bioacoustic.console import note
from bioacoustic.errors import InputError
from bioacoustic.metrics.events import precision_and_recall
from bioacoustic.reporting import sounds
from bioacoustic.reporting.drawing import canvas, shortened
from bioacoustic.runs.run import RunResult

STRETCHES = 8
_CALLS_WIDE = 12
_CLASSES_DRAWN = 10
_STYLES: dict[str, dict[str, Any]] = {
    "annotated": {"edgecolor": "#1f6f8b", "linestyle": "--"},
    "found": {"edgecolor": "#1a9850", "linestyle": "-"},
    "false alarm": {"edgecolor": "#d7301f", "linestyle": "-"},
}


def precision_recall(result: RunResult) -> Figure:
    """A curve for each of the commonest classes, with a dot where the thresholds put it."""
    assert result.calls
    figure, axes = canvas(3.6, 3)
    by_class = result.metrics["events"]["per_class"]
    for name in result.calls.annotated["label"].value_counts().index[:_CLASSES_DRAWN]:
        own, scores = result.calls.ranked[result.calls.ranked["label"] == name], by_class[name]
        precision, recall = precision_and_recall(own, scores["calls"])
        (line,) = axes.plot(recall, precision, lw=1.2, label=" " + shortened(name))  # A legend skips "_name".
        axes.plot(scores["recall"], scores["precision"], "o", color=line.get_color(), clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="recall: calls found", ylabel="precision: detections right")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
    return figure


def stretches(result: RunResult) -> Figure:
    """Calls found, calls missed and false alarms in turn, each from another recording while there is one."""
    assert result.calls
    annotated, ranked = result.calls.annotated, result.calls.ranked
    detections = ranked[ranked["passed"]].sort_values("score", ascending=False)
    missed = annotated[~np.isin(np.arange(len(annotated)), detections["call"])]
    kinds = {"a call found": detections[detections["found"]], "a call missed": missed}
    chosen = _chosen(kinds | {"a false alarm": detections[~detections["found"]]}, result.recipe["data"])

    figure = Figure((11, 0.4 + 2.3 * -(-len(chosen) // 2)), dpi=100)
    figure.subplots_adjust(0.05, 0.05, 1, 1 - 0.5 / figure.get_figheight(), wspace=0.13, hspace=0.45)
    for place, (kind, call, start, end) in enumerate(chosen, start=1):
        axes = figure.add_subplot(-(-len(chosen) // 2), 2, place)
        axes.set_title(
            f"{kind.capitalize()} in {shortened(call['file'].rpartition('/')[2], 52)}", size=9, loc="left"
        )
        try:
            unit = _spectrogram(axes, call["path"], start, end, result.recipe["data"])
        except InputError as error:
            note(f"The report lacks one stretch of audio. {error}")
            continue
        for table in (annotated.rename(columns={"low_hz": "freq_min", "high_hz": "freq_max"}), detections):
            for box in table[
                (table["path"] == call["path"]) & (table["end"] > start) & (table["start"] < end)
            ].to_dict("records"):
                _box(axes, box, unit, named=len(result.predictions.classes) > 1)
    legend = [Patch(fill=False, label=name, **style) for name, style in _STYLES.items()]
    figure.legend(handles=legend, loc="upper center", ncols=len(legend))
    return figure


def _chosen(kinds: dict[str, pd.DataFrame], data: dict) -> list[tuple[str, pd.Series, float, float]]:
    chosen: list[tuple[str, pd.Series, float, float]] = []
    for kind, table in list(kinds.items()) * STRETCHES:
        for _, shown, start, end in chosen:
            table = table[(table["path"] != shown["path"]) | (table["end"] < start) | (table["start"] > end)]
        if len(table) and len(chosen) < STRETCHES:
            call = table.iloc[table["path"].isin([shown["path"] for _, shown, _, _ in chosen]).argmin()]
            seconds = max(_CALLS_WIDE * data["call_seconds"], 1.5 * (call["end"] - call["start"]))
            start = max((call["start"] + call["end"] - seconds) / 2, 0)
            chosen.append((kind, call, start, start + seconds))
    return chosen


def _spectrogram(axes: Axes, path: str, start: float, end: float, data: dict) -> float:
    """Draw it, and give the hertz in a unit of its axis."""
    samples, rate = read(path, start, end, data["channel"])
    band = min(data["low_hz"], rate / 4), min(data["high_hz"], rate / 2)
    image = sounds.spectrogram(samples - samples.mean(), rate, *band, size=(520, 190))
    unit, name = (1000.0, "kHz") if band[1] >= 2000 else (1.0, "Hz")
    extent = start, start + len(samples) / rate, band[0] / unit, band[1] / unit
    axes.imshow(image, cmap="Greys", vmin=0, vmax=1.15, extent=extent, aspect="auto")
    axes.set(xlim=extent[:2], ylim=extent[2:], xlabel="seconds", ylabel=name)
    axes.ticklabel_format(useOffset=False)
    return unit


def _box(axes: Axes, box: dict, unit: float, named: bool) -> None:
    """An annotation with no band spans the picture, and a point is a line."""
    bottom, top = axes.get_ylim()
    low, high = np.fmax(box["freq_min"] / unit, bottom), np.fmin(box["freq_max"] / unit, top)
    style = _STYLES[("found" if box["found"] else "false alarm") if "found" in box else "annotated"]
    axes.add_patch(
        Rectangle((box["start"], low), box["end"] - box["start"], high - low, fill=False, lw=1.2, **style)
    )
    words = [shortened(box["label"], 10)] * named + [f"{box['score']:.2f}"] if "score" in box else []
    if words or named:
        place = (box["start"], min(high, top - 0.08 * (top - bottom)) if words else bottom)
        text = " ".join(words) or shortened(box["label"], 10)
        axes.text(
            *place, text, size=6.5, color=style["edgecolor"], va="bottom", clip_on=True, in_layout=False
        )

"""Figures of a run's scores and of its classes' sounds."""

import math

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bioacoustic.metrics.types import CalibrationBin, Metrics
from bioacoustic.reporting.drawing import BLUE, DPI, GREY, ORANGE, canvas, shortened
from bioacoustic.reporting.sounds import PICTURE_WIDTH, Picture

MAX_ANNOTATED_CLASSES = 40


def curves(by_fold: dict[str, dict[str, list[float]]]) -> Figure:
    """Loss and accuracy by epoch, a line for each fold."""
    quantities = [
        name for name in ("loss", "accuracy") if any(f"train_{name}" in f for f in by_fold.values())
    ]
    figure = Figure((5.5 * len(quantities), 3), dpi=DPI)
    for axes, quantity in zip(figure.subplots(1, len(quantities), squeeze=False)[0], quantities, strict=True):
        legend = {}
        for part, name, colour in (("train", "training", BLUE), ("val", "validation", ORANGE)):
            for fold in by_fold.values():
                if values := fold.get(f"{part}_{quantity}"):
                    epochs = range(1, len(values) + 1)
                    (legend[name],) = axes.plot(epochs, values, ".-", color=colour, lw=1, ms=2, alpha=0.75)
        axes.set(xlabel="epoch", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.legend(legend.values(), legend.keys())
    return figure


def calibration(bins: list[CalibrationBin]) -> Figure:
    confidence, correct, share = np.array([[b["confidence"], b["correct"], b["share"]] for b in bins]).T
    figure, axes = canvas(3, 2.6)
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    axes.plot(confidence, correct, color=BLUE, lw=1)
    axes.scatter(confidence, correct, s=10 + 300 * share, color=BLUE, clip_on=False, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="the model's score", ylabel="share that were right")
    return figure


def confusion(metrics: Metrics, limit: int) -> Figure:
    """The confusion matrix of the `limit` classes that take part in the most mistakes."""
    counts = np.array(metrics["confusion"])
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:limit])
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[np.ix_(shown, shown)]
    counts, size = counts[np.ix_(shown, shown)], len(shown)
    annotated = size <= MAX_ANNOTATED_CLASSES
    cell = min(0.5, max(6.5 / size, 0.2)) if annotated else 0.12

    figure, axes = canvas(size * cell, size * cell)
    figure.set_dpi(DPI if annotated else 100)
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, np.ma.masked_equal(shares, 0), cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    rules = edges if annotated else edges[::5]
    axes.hlines(rules, edges[0], edges[-1], color="#e3e8eb", lw=0.5)
    axes.vlines(rules, edges[0], edges[-1], color="#e3e8eb", lw=0.5)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(edges[-1], edges[0]))
    axes.set_axis_off()
    axes.set_title("rows: label      columns: the model's answer", size=9, color="#56646b")
    # Plain text draws several times faster than ticks.
    font, gap = (8.5 if annotated else 7), 0.06 / cell
    for place, index in enumerate(shown):
        name = shortened(metrics["per_class"][index]["class"])
        axes.text(edges[0] - gap, place, name, ha="right", va="center", size=font)
        axes.text(place, edges[-1] + gap, name, ha="center", va="top", rotation=90, size=font)
    for row, column in np.argwhere(counts) if annotated else ():
        text, colour = str(counts[row, column]), "white" if shares[row, column] > 0.4 else "black"
        fitting = min(8.5, 95 * cell / max(len(text), 2))
        axes.text(column, row, text, ha="center", va="center", size=fitting, color=colour, in_layout=False)
    return figure


def class_sounds(pictures: dict[str, Picture]) -> Figure:
    """A waveform above a spectrogram for each class, all in one axes because many axes are slow."""
    columns = min(len(pictures), max(4, round(math.sqrt(len(pictures) / 2))))
    title, gap = 44, 16
    width = PICTURE_WIDTH + gap
    height = next(iter(pictures.values())).image.height + title + gap
    sheet_width, sheet_height = columns * width, math.ceil(len(pictures) / columns) * height
    figure, axes = canvas(sheet_width / 100, sheet_height / 100)
    figure.set_dpi(100)
    axes.set(xlim=(0, sheet_width), ylim=(sheet_height, 0))
    for index, (name, picture) in enumerate(pictures.items()):
        left, top = index % columns * width + gap // 2, index // columns * height + title
        # Separate small images, because matplotlib needs over 100 bytes a pixel to draw one large image.
        extent = left, left + picture.image.width, top + picture.image.height, top
        axes.imshow(picture.image, extent=extent, aspect="auto", interpolation="nearest")
        axes.text(left, top - 4, f"{shortened(name)}\n{picture.extent}", va="bottom", size=10)
    axes.set_axis_off()
    return figure

"""The plots of a summary. Draw them inside `drawing.style()`."""

import io

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from bioacoustic.data.results.occasions import dates
from bioacoustic.reporting.drawing import BLUE, GREY, shortened

_WIDTH, _DPI = 9.9, 130
SUNRISE, SUNSET = "#f0a800", "#c8401e"
_MOST_NAMES = 120
_LETTER = 0.075  # Inches.
_FAULT = "#b3261e"
# Zero is a pale blue, so that it differs from the white of no effort.
_BLUES = LinearSegmentedColormap.from_list("", ["#dbe8ee", "#6fb0c6", BLUE, "#082734"]).with_extremes(
    bad="white"
)


def effort_plot(hours: np.ndarray, dead: np.ndarray, sites: list[str], days: np.ndarray) -> bytes:
    """`hours` has a row for each site and a column for each of `days`. `dead`: files, but no sound in them."""
    figure, axes = _named_rows(sites, below=0.35)
    colours = LinearSegmentedColormap.from_list("", ["#a9cedb", BLUE]).with_extremes(bad="white")
    image = _cells(axes, np.where(hours > 0, hours, np.nan), colours, Normalize(0, max(hours.max(), 1e-6)))
    _cells(axes, np.where(dead, 1, np.nan), ListedColormap([_FAULT]), Normalize(0, 1))
    _date_axis(axes, days, 7)
    _colour_bar(figure, axes, image, "Hours a day")
    return _png(figure)


def sites_plot(rates: np.ndarray, labels: list[str], sites: list[str]) -> bytes:
    """Calls an hour, with a row for each class and a column for each site, as shares of the row's highest."""
    names = _some_names(sites, 60)
    figure, axes = _named_rows(labels, below=0.2 + _LETTER * max(map(len, names.values())))
    highest = np.nan_to_num(rates).max(axis=1, keepdims=True)
    image = _cells(axes, rates / np.where(highest > 0, highest, 1), _BLUES, Normalize(0, 1))
    axes.set_xticks([place + 0.5 for place in names], names.values(), rotation=90, fontsize=8)
    _colour_bar(figure, axes, image, "Share of the class's highest rate")
    return _png(figure)


def activity_plot(
    calls: np.ndarray, hours: np.ndarray, days: np.ndarray, start_hour: int, sun: np.ndarray
) -> bytes:
    """`calls` and `hours` have a row for each hour from `start_hour`, and a column for each of `days`.

    `sun` is the earliest and latest sunrise and sunset of each day, in hours from `start_hour`: [2, 2, days].
    """
    width, height, beside = _WIDTH, 2.9, 1.1
    figure = Figure((width, height), dpi=_DPI)
    axes = _axes(figure, 0.55, 0.45, width - beside - 1.55, height - 0.7)
    rates = calls / np.where(hours > 0, hours, np.nan)
    # The rate of a few seconds' effort can be huge, and must not bleach the rest.
    ample = rates[hours >= 0.25 * np.median(hours[hours > 0])]
    image = _cells(axes, rates, _BLUES, PowerNorm(0.5, 0, ample.max() or np.nanmax(rates) or 1))
    for (earliest, latest), colour in zip(sun, (SUNRISE, SUNSET), strict=True):
        _sun_line(axes, earliest, latest, colour)
    ticks = np.arange(0, 25, 6)
    axes.set_yticks(ticks, [f"{(start_hour + hour) % 24:02}:00" for hour in ticks])
    axes.set(xlim=(0, len(days)), ylim=(24, 0))
    _date_axis(axes, days, 6)
    _colour_bar(figure, axes, image, "Calls per hour")

    profile = _axes(figure, width - beside - 0.1, 0.45, beside, height - 0.7)
    effort = hours.sum(axis=1)
    means = calls.sum(axis=1) / np.where(effort > 0, effort, np.inf)
    profile.barh(np.flatnonzero(effort) + 0.5, means[effort > 0], 0.85, color=BLUE)
    profile.set(ylim=(24, 0), yticks=[], xlim=(0, means.max() * 1.05 or 1))
    profile.xaxis.set_major_locator(MaxNLocator(2))
    profile.set_title("All days", fontsize=8, pad=3)
    profile.tick_params(labelsize=8)
    return _png(figure)


def _sun_line(axes: Axes, earliest: np.ndarray, latest: np.ndarray, colour: str) -> None:
    """A step for each day. Nothing joins the days, because the time can wrap from one edge to the other."""
    day = np.flatnonzero(~np.isnan(earliest))
    across = np.column_stack([day, day + 1, np.full(len(day), np.nan)]).ravel()
    outline = [patheffects.withStroke(linewidth=2.6, foreground="white")]
    down = np.repeat(np.append(earliest[day], latest[day]), 3)
    axes.plot(np.tile(across, 2), down, color=colour, linewidth=1.5, path_effects=outline)


def _named_rows(names: list[str], below: float) -> tuple[Figure, Axes]:
    shown = _some_names(names, _MOST_NAMES)
    rows = min(len(names), _MOST_NAMES)
    height, left = rows * (0.3 if rows <= 15 else 0.14), 0.25 + _LETTER * max(map(len, shown.values()))
    figure = Figure((_WIDTH, max(height, 1.0) + below + 0.1), dpi=_DPI)
    axes = _axes(figure, left, below + max(1.0 - height, 0), _WIDTH - left - 0.9, height)
    axes.set_yticks([place + 0.5 for place in shown], shown.values(), fontsize=9 if rows <= 15 else 8)
    axes.tick_params(axis="y", length=0)
    if len(names) <= _MOST_NAMES:
        axes.hlines(range(1, len(names)), 0, 1, "white", linewidth=1.5, transform=axes.get_yaxis_transform())
    return figure, axes


def _some_names(names: list[str], most: int) -> dict[int, str]:
    return {place: shortened(names[place], 28) for place in range(0, len(names), -(-len(names) // most))}


def _axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Placed in inches. An automatic layout would draw each figure twice."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / down, width / across, height / down))


def _cells(axes: Axes, values: np.ndarray, colours: Colormap, norm: Normalize) -> AxesImage:
    extent = (0, values.shape[1], values.shape[0], 0)
    return axes.imshow(values, colours, norm, aspect="auto", interpolation="nearest", extent=extent)


def _date_axis(axes: Axes, days: np.ndarray, most: int) -> None:
    ticks = np.arange(0, len(days), -(-len(days) // most))
    axes.set_xticks(ticks + 0.5, dates(days[ticks]).astype(str), fontsize=8)
    for skipped in np.flatnonzero(np.diff(days) > 1).tolist():
        axes.axvline(skipped + 1, color=GREY, linestyle="--", linewidth=1)


def _colour_bar(figure: Figure, axes: Axes, image: AxesImage, label: str) -> None:
    across, down = figure.get_size_inches()
    place = axes.get_position()
    height = float(np.clip(place.height * down, 0.9, 2.2))
    bar = figure.colorbar(
        image, _axes(figure, place.x1 * across + 0.08, place.y1 * down - height, 0.1, height)
    )
    bar.locator = MaxNLocator(4)
    bar.set_label(label, fontsize=8)
    bar.ax.tick_params(labelsize=8)
    bar.outline.set_visible(False)


def _png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, facecolor="white")
    return image.getvalue()

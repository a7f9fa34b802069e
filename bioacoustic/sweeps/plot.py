"""A sweep's scores against each parameter that it varied."""

import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bioacoustic.metrics.clips import SCORE_NAMES
from bioacoustic.metrics.types import ScoreName
from bioacoustic.reporting.drawing import BLUE, DPI, GREY, save, shortened, style

MAX_LEVELS = 8


def plot_sweep(table: pd.DataFrame, parameters: Sequence[str], metric: ScoreName, path: Path) -> None:
    """A panel for each parameter: a dot for each trial, and the mean of the trials that share a value.

    `table` has a row for each trial. Columns `low` and `high`, if it has them, are drawn as intervals.
    """
    columns = min(len(parameters), 3)
    rows = math.ceil(len(parameters) / columns)
    with style():
        figure = Figure((4.2 * columns, 3.4 * rows), dpi=DPI, layout="constrained")
        for index, name in enumerate(parameters):
            axes = figure.add_subplot(rows, columns, index + 1, sharey=figure.axes[0] if index else None)
            having = table[[value == value for value in table[name]]]  # NaN: the trial has no such setting.
            _panel(axes, having.dropna(subset=metric), name, metric)
            axes.set(xlabel=name, ylabel=SCORE_NAMES.get(metric, metric))
        figure.draw_without_rendering()  # Settles the layout.
        save(figure, path)


def _panel(axes: Axes, trials: pd.DataFrame, name: str, metric: ScoreName) -> None:
    values, scores = trials[name], trials[metric].to_numpy(float)
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    if numeric and len(values):
        places = values.to_numpy(float)
        levels = np.unique(places)
        if levels[0] > 0 and levels[-1] >= 20 * levels[0]:
            axes.set_xscale("log")
        if len(levels) <= MAX_LEVELS:
            axes.set_xticks(levels, [f"{level:.4g}" for level in levels])
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.xaxis.set_major_formatter("{x:g}")
    else:
        places, levels = pd.factorize(np.array(["none" if v is None else str(v) for v in values]))
        axes.set_xticks(range(len(levels)), map(shortened, levels), rotation=30, ha="right")
    if {"low", "high"} <= set(trials):
        axes.vlines(places, trials["low"].astype(float), trials["high"].astype(float), color=GREY, lw=1)
    axes.plot(places, scores, "o", color=GREY, ms=4)
    # Where every trial has its own value, as in a random search, a line would only join noise.
    joined = numeric and len(levels) <= MAX_LEVELS
    means = pd.Series(scores).groupby(places).mean()
    axes.plot(means.index, means, "o-" if joined else "o", color=BLUE, ms=5)
    axes.margins(x=0.1)

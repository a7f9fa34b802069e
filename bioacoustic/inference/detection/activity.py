"""Detections by hour and day."""

import io
import warnings
from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

MOST_CLASSES = 8
_MOST_DAYS = 1500


def with_sound(
    start: datetime, seconds: float, silences: list[tuple[float, float]]
) -> list[tuple[datetime, float]]:
    """The start and length of each stretch of a recording between its silences."""
    edges = [0.0, *(edge for span in silences for edge in span), seconds]
    stretches = zip(edges[::2], edges[1::2], strict=True)
    return [(start + timedelta(seconds=a), b - a) for a, b in stretches if b - a >= 1e-6]


def hourly_rates(times: pd.Series, recorded: Iterable[tuple[datetime, float]]) -> pd.DataFrame:
    """Detections per recorded hour, a row per hour and a column per day. NaN where none was recorded."""
    effort: dict[datetime, float] = {}
    for start, seconds in recorded:
        hour, end = start.replace(minute=0, second=0, microsecond=0), start + timedelta(seconds=seconds)
        while hour < end:
            following = hour + timedelta(hours=1)
            effort[hour] = effort.get(hour, 0) + (min(following, end) - max(hour, start)) / timedelta(hours=1)
            hour = following
    hours = pd.Series(effort)
    rates = times.dt.floor("h").value_counts().reindex(hours.index, fill_value=0) / hours
    table = rates.set_axis(pd.MultiIndex.from_arrays([hours.index.hour, hours.index.normalize()])).unstack()
    days = pd.date_range(table.columns.min(), table.columns.max())
    # A recorder whose clock was reset would otherwise stretch the plot back to 1970.
    return table.reindex(index=range(24), columns=days if len(days) <= _MOST_DAYS else table.columns)


def activity_plot(events: pd.DataFrame, classes: list[str], recorded: list[tuple[datetime, float]]) -> bytes:
    """A PNG with a panel for each of the classes that were detected most."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    shown = list(events["label"].value_counts().index[:MOST_CLASSES]) or classes[:1]
    figure = Figure(figsize=(9, 0.8 + 2.6 * len(shown)), layout="constrained")
    for axes, label in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        rates = hourly_rates(events.loc[events["label"] == label, "time"], recorded)
        colours = colormaps["viridis"].with_extremes(bad="0.9")
        mesh = axes.pcolormesh(rates.to_numpy(float), cmap=colours, vmin=0, vmax=max(rates.max(axis=None), 1))
        ticks = np.unique(np.linspace(0, len(rates.columns) - 1, 6).round().astype(int))
        axes.set_xticks(ticks + 0.5, rates.columns[ticks].strftime("%Y-%m-%d"))
        axes.set(yticks=range(0, 25, 6), ylabel="Hour (recorder's clock)")
        axes.set_title(label[:80], parse_math=False)
        figure.colorbar(mesh, label="Detections per recorded hour")
    figure.supxlabel("Grey: not recorded, or digital silence", fontsize="small")
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Letters that the font lacks.
        figure.savefig(png, format="png", dpi=110)
    return png.getvalue()

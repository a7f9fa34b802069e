"""Detections by hour and day."""

import io
import warnings

import numpy as np
import pandas as pd

MOST_CLASSES = 8
_MOST_DAYS = 1500


def hours_recorded(stretches: pd.DataFrame) -> pd.Series:
    """The share of each hour that holds sound, from a table such as `sound_stretches` gives."""
    start = stretches["time"].to_numpy("datetime64[us]").astype(np.int64) / 3.6e9
    end = start + (stretches["end"] - stretches["start"]).to_numpy() / 3600
    counts = (np.ceil(end - 1e-9) - np.floor(start)).astype(int).clip(1)
    row = np.repeat(np.arange(len(start)), counts)
    hour = np.floor(start)[row] + np.arange(len(row)) - (counts.cumsum() - counts)[row]
    shares = np.minimum(end[row], hour + 1) - np.maximum(start[row], hour)
    return (
        pd.Series(shares)
        .groupby(hour.astype(np.int64).astype("datetime64[h]").astype("datetime64[us]"))
        .sum()
    )


def hourly_rates(times: pd.Series, hours: pd.Series) -> pd.DataFrame:
    """Detections per recorded hour, a row per hour and a column per day. NaN where none was recorded."""
    rates = times.dt.floor("h").value_counts().reindex(hours.index, fill_value=0) / hours
    table = rates.set_axis(pd.MultiIndex.from_arrays([hours.index.hour, hours.index.normalize()])).unstack()
    days = pd.date_range(table.columns.min(), table.columns.max())
    # A recorder whose clock was reset would otherwise stretch the plot back to 1970.
    return table.reindex(index=range(24), columns=days if len(days) <= _MOST_DAYS else table.columns)


def activity_plot(
    events: pd.DataFrame, classes: list[str], stretches: pd.DataFrame, ruled_out: dict[str, list[int]]
) -> bytes:
    """A PNG with a panel for each of the classes that were detected most.

    `ruled_out` has the values of the stretches' `week` in which a class was not looked for.
    """
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    counts, recorded = events["label"].value_counts(), hours_recorded(stretches)
    shown = list(counts[counts > 0].index[:MOST_CLASSES]) or classes[:1]
    figure = Figure(figsize=(9, 0.8 + 2.6 * len(shown)), layout="constrained")
    for axes, label in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        hours = recorded
        if label in ruled_out:
            hours = hours_recorded(stretches[~stretches["week"].isin(ruled_out[label])]).reindex(hours.index)
        rates = hourly_rates(events.loc[events["label"] == label, "time"], hours)
        colours = colormaps["viridis"].with_extremes(bad="0.9")
        mesh = axes.pcolormesh(rates.to_numpy(float), cmap=colours, vmin=0, vmax=max(1, rates.max(axis=None)))
        ticks = np.unique(np.linspace(0, len(rates.columns) - 1, 6).round().astype(int))
        axes.set_xticks(ticks + 0.5, rates.columns[ticks].strftime("%Y-%m-%d"))
        axes.set(yticks=range(0, 25, 6), ylabel="Hour (recorder's clock)")
        axes.set_title(label[:80], parse_math=False)
        figure.colorbar(mesh, label="Detections per recorded hour")
    figure.supxlabel("Grey: not recorded, not looked for, or digital silence", fontsize="small")
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Letters that the font lacks.
        figure.savefig(png, format="png", dpi=110)
    return png.getvalue()

"""`summary.html`: one file, with no script and nothing from the network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.data.results.occasions import dates
from bioacoustic.errors import counted
from bioacoustic.reporting import drawing
from bioacoustic.reporting.sharing import data_uri, render
from bioacoustic.reporting.summary import figures
from bioacoustic.reporting.summary.survey import Survey
from bioacoustic.reporting.summary.wording import hours_text

MOST_CLASSES_PLOTTED = 12
_MOST_SITE_PANELS = 24
_MOST_CLASS_COLUMNS = 6
_MOST_CLASS_ROWS = 50
_MOST_CELLS = 10_000
_MOST_ROWS = 2000

Table = list[list[str]]
"""The header, and then the rows."""


def plotted_labels(survey: Survey) -> list[str]:
    """The commonest classes, of those with a call at a known time."""
    placed = (label for label in survey.labels if _has_rate(survey, label))
    return [label for label, _ in zip(placed, range(MOST_CLASSES_PLOTTED), strict=False)]


def _has_rate(survey: Survey, label: str) -> bool:
    surveyed = survey.hours_in(survey.by_hour, label) > 0
    return bool(survey.by_hour.count(survey.calls[label])[surveyed].any())


def summary_page(
    survey: Survey,
    sites: pd.DataFrame,
    classes: pd.DataFrame,
    days: pd.DataFrame,
    notes: list[str],
    methods: list[str],
    files: dict[str, str],
) -> str:
    """`files` gives the name that each table was written under."""
    dated = _Dated.of(survey, days)
    with drawing.style():
        effort = dated.effort() if len(days) else None
        activity = dated.activity()
        side_by_side = _side_by_side(survey, classes)
    worked = days["date"][days["effort_hours"] > 0].astype(str)
    recordings, detected = (survey.effort.recordings["seconds"] > 0).sum(), (classes["calls"] > 0).sum()
    return render(
        "summary.html",
        title=survey.results.root.name,
        facts=[
            (f"{(sites['effort_hours'] > 0).sum():,}", f"of {counted(len(sites), 'site')} with sound"),
            (hours_text(sites["effort_hours"].sum()), f"of effort in {counted(recordings, 'recording')}"),
            (
                f"{classes['calls'].sum():,}",
                f"calls of {counted(detected, 'class', 'classes')}" if detected else "calls",
            ),
        ],
        period=f"{worked.min()} to {worked.max()}" if len(worked) else "",
        day_start=f"{survey.calendar.start_hour:02}:00",
        notes=notes,
        effort=effort,
        sites=_site_rows(sites[:_MOST_ROWS]),
        site_count=len(sites),
        classes=class_rows(classes),
        side_by_side=side_by_side,
        activity=activity,
        detected=detected,
        sun_colours=(figures.SUNRISE, figures.SUNSET),
        has_sun=bool(days[["sunrise", "sunset"]].notna().any(axis=None)),
        methods=methods,
        files=files,
    )


def class_rows(classes: pd.DataFrame) -> Table:
    columns = {"class": classes["label"]}
    if "common_name" in classes:
        columns["common name"] = classes["common_name"]
    columns["threshold"] = [
        "confirmed only" if np.isnan(value) else f"{value:g}" for value in classes["threshold"]
    ]
    heard = ["confirmed", "rejected"] if classes[["confirmed", "rejected"]].any(axis=None) else []
    columns |= {name: [f"{count:,}" for count in classes[name]] for name in ("calls", "sites", *heard)}
    if "precision" in classes:
        columns["precision (95%)"] = _intervals(
            classes[["precision", "precision_low", "precision_high"]], ".2f"
        )
        columns["true calls (95%)"] = _intervals(
            classes[["calls_corrected", "calls_low", "calls_high"]], ",.0f"
        )
    return _rows(columns)


@dataclass(frozen=True)
class _Dated:
    """The plots whose columns are days."""

    survey: Survey
    days: pd.DataFrame
    columns: np.ndarray

    @classmethod
    def of(cls, survey: Survey, days: pd.DataFrame) -> "_Dated":
        columns, column = np.unique(survey.day_numbers["day"], return_inverse=True)
        began = dates(columns[column]) + np.timedelta64(survey.calendar.start_hour, "h")
        sun = {name: (days[name] - began) / pd.Timedelta(hours=1) for name in ("sunrise", "sunset")}
        return cls(survey, days.assign(site=survey.day_numbers["site"], column=column, **sun), columns)

    def effort(self) -> dict[str, Any]:
        survey, names = self.survey, self.survey.effort.sites["site"].tolist()[:_MOST_ROWS]
        hours = np.zeros((len(names), len(self.columns)))
        days = self.days[self.days["site"] < len(names)]
        hours[days["site"], days["column"]] = days["effort_hours"]
        given = survey.effort.recordings.dropna(subset="hour")
        given = given[given["deployed"] & (given["site"] < len(names))]
        has_files = np.zeros(hours.shape, bool)
        has_files[given["site"], self._column(given["hour"].to_numpy(np.int64))] = True
        dead = has_files & (hours == 0)
        image = figures.effort_plot(hours, dead, names, self.columns)
        return {
            "image": _uri(image),
            "dead": dead.any(),
            "breaks": (np.diff(self.columns) > 1).any(),
            "table": self._by_date(names, np.where(hours, hours, np.nan)),
        }

    def activity(self) -> list[dict[str, Any]]:
        """For each class, a panel of all sites, and panels of single sites while there is room."""
        survey, found, room = self.survey, [], _MOST_SITE_PANELS
        site = survey.effort.hours["site"].to_numpy()
        for label in plotted_labels(survey):
            calls = survey.by_day_and_hour.count(survey.calls[label])
            hours = survey.hours_in(survey.by_day_and_hour, label)
            worked = np.unique(site[hours > 0])
            shown = worked.tolist() if 1 < len(worked) <= room else []
            room -= len(shown)
            panels = {survey.effort.sites["site"][one]: self._panel(calls, hours, [one]) for one in shown}
            found.append(
                {"name": _full_name(survey, label), "all": self._panel(calls, hours, worked), "sites": panels}
            )
        return found

    def _panel(self, calls: np.ndarray, effort: np.ndarray, sites: Any) -> dict[str, Any]:
        survey, start = self.survey, self.survey.calendar.start_hour
        rows = survey.effort.hours["site"].isin(sites).to_numpy()
        hour = survey.effort.hours["hour"].to_numpy()[rows]
        cells = (hour - start) % 24 * len(self.columns) + self._column(hour)
        counts, hours = (
            np.bincount(cells, values[rows], 24 * len(self.columns)).reshape(24, -1)
            for values in (calls, effort)
        )
        by_day = self.days[self.days["site"].isin(sites)].groupby("column")[["sunrise", "sunset"]]
        sun = by_day.agg(["min", "max"]).reindex(range(len(self.columns))).to_numpy().T.reshape(2, 2, -1)
        names = [f"{(start + hour) % 24:02}" for hour in range(24)]
        return {
            "image": _uri(figures.activity_plot(counts, hours, self.columns, start, sun)),
            "table": self._by_date(names, counts / np.where(hours > 0, hours, np.nan)),
        }

    def _column(self, hour: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.columns, self.survey.calendar.day(hour))

    def _by_date(self, names: list[str], values: np.ndarray) -> Table | None:
        """A row for each day. None if that is too large for a page."""
        if values.size > _MOST_CELLS:
            return None
        rows = zip(dates(self.columns).astype(str).tolist(), values.T.tolist(), strict=True)
        return [["date", *names], *([date, *map(_number, row)] for date, row in rows)]


def _side_by_side(survey: Survey, classes: pd.DataFrame) -> dict[str, Any] | None:
    labels, names = classes["label"][classes["calls"] > 0].tolist(), survey.effort.sites["site"].tolist()
    if not labels:
        return None
    # The totals have all the sites of each class in turn, the commonest class first.
    totals = survey.totals[: len(labels) * len(names)]
    rates, calls = (
        totals[name].to_numpy(float, na_value=np.nan).reshape(len(labels), -1)
        for name in ("calls_per_hour", "calls")
    )
    shown = rates[:_MOST_CLASS_COLUMNS]
    shares = np.nan_to_num(shown) / np.nan_to_num(shown).max(axis=1, keepdims=True).clip(1e-12)
    rows = [
        {
            "site": name,
            "effort": hours_text(hours) if hours else "none",
            "classes": f"{(calls[:, site] > 0).sum():,}" if hours else "",
            "bars": [
                (_number(rate), round(100 * share))
                for rate, share in zip(shown[:, site], shares[:, site], strict=True)
            ],
        }
        for site, (name, hours) in enumerate(zip(names[:_MOST_ROWS], survey.site_hours(), strict=False))
    ]
    common = [survey.results.about["common_names"].get(label) or label for label in labels[:_MOST_CLASS_ROWS]]
    many = len(labels) > _MOST_CLASS_COLUMNS and len(names) > 1
    return {
        "labels": common[:_MOST_CLASS_COLUMNS],
        "rows": rows,
        "plotted": len(common),
        "image": _uri(figures.sites_plot(rates[: len(common)], common, names)) if many else None,
        "table": [
            ["class", *names],
            *([name, *map(_number, row)] for name, row in zip(common, rates, strict=False)),
        ]
        if len(common) * len(names) <= _MOST_CELLS
        else None,
    }


def _site_rows(sites: pd.DataFrame) -> Table:
    columns = {
        "site": sites["site"],
        "time zone": sites["timezone"],
        "first day": sites["first_day"].fillna(""),
        "last day": sites["last_day"].fillna(""),
        "days": [f"{count:,}" for count in sites["days"]],
        "recordings": [f"{count:,}" for count in sites["recordings"]],
    }
    lengths = {
        "effort": "effort_hours",
        "with no time": "hours_without_time",
        "silent": "hours_silent",
        "not deployed": "hours_outside",
        "overlapping": "hours_overlapping",
    }
    for name, column in lengths.items():
        columns[name] = [hours_text(hours) if hours else "" for hours in sites[column]]
    return _rows({name: cells for name, cells in columns.items() if any(cells)})


def _rows(columns: dict[str, Any]) -> Table:
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _intervals(table: pd.DataFrame, layout: str) -> list[str]:
    return [
        "" if np.isnan(value) else f"{value:{layout}} ({low:{layout}}–{high:{layout}})"
        for value, low, high in table.to_numpy(float)
    ]


def _number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def _full_name(survey: Survey, label: str) -> str:
    common = survey.results.about["common_names"].get(label)
    return f"{common} ({label})" if common and common != label else label


def _uri(png: bytes) -> str:
    return data_uri("image/png", png)

"""The tables about the sites, the classes, the days, and what was left out."""

from collections.abc import Callable
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import pandas as pd
from astral import Observer, sun

from bioacoustic.data.results.effort import NO_TIME, NOT_SURVEYED
from bioacoustic.data.results.large_csv import categorical
from bioacoustic.data.results.occasions import dates
from bioacoustic.data.results.zones import time_zone
from bioacoustic.reporting.summary.survey import CORRECTED, NOT_KNOWN, Survey

UNREAD, SILENT, UNTIMED = "not read", "digital silence", "no start time"
OUTSIDE, REPEATED = "outside the deployment", "overlaps an earlier recording"


def site_table(survey: Survey) -> pd.DataFrame:
    """A row for each site, in the order of the histories."""
    sites, recordings, given = survey.effort.sites, survey.effort.recordings, survey.results.recordings()

    def total(values: pd.Series | None) -> np.ndarray:
        return np.bincount(recordings["site"], values, len(sites))

    days = survey.by_day.keys[survey.by_day.effort_hours > 0].astype({"date": object})
    days = days.groupby("site", observed=False)["date"]
    return sites[["site", "latitude", "longitude", "timezone"]].assign(
        first_day=days.first().to_numpy(),
        last_day=days.last().to_numpy(),
        days=days.size().to_numpy(),
        recordings=total(None),
        effort_hours=survey.site_hours(),
        hours_without_time=total(recordings["seconds"] * recordings["hour"].isna()) / 3600,
        hours_silent=total(given["seconds_silent"].fillna(0)) / 3600,
        hours_outside=total(recordings["outside"]) / 3600,
        hours_overlapping=total(recordings["repeated"]) / 3600,
    )


def class_table(survey: Survey) -> pd.DataFrame:
    rows = []
    for label in survey.labels:
        calls = survey.calls[label]
        rule, together = calls.rule, np.zeros(len(calls.hour), int)
        surveyed = survey.occasion_hours(label) > 0
        row = {
            "label": label,
            "common_name": survey.results.about["common_names"].get(label, ""),
            "threshold": np.nan if rule.only_confirmed else rule.threshold,
            "threshold_from": rule.source,
            "calls": calls.count(together, 1)[0],
            "confirmed": calls.count(together, 1, calls.confirmed)[0],
            "rejected": calls.count(together, 1, calls.rejected)[0],
            "sites": len(pd.unique(survey.site_of(calls)[calls.accepted & (calls.hour != NOT_SURVEYED)])),
            "occasions_unheard": ((survey.history(label) == NOT_KNOWN) & surveyed).sum(),
        }
        if calls.estimate:
            precision = calls.estimate.precision(max(rule.threshold, calls.estimate.scores[0]))
            row |= zip(("precision", "precision_low", "precision_high"), np.round(precision, 4), strict=True)
            row |= zip(CORRECTED, calls.corrected(together, 1)[0].round(2), strict=True)
        rows.append(row)
    none = [
        "label",
        "threshold",
        "threshold_from",
        "calls",
        "confirmed",
        "rejected",
        "sites",
        "occasions_unheard",
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=none)
    return (
        table if survey.results.about["common_names"] else table.drop(columns="common_name", errors="ignore")
    )


def day_table(survey: Survey) -> pd.DataFrame:
    """Each site's effort on each day, with that day's sunrise and sunset in local time where they are known."""
    days, sites = survey.day_numbers, survey.effort.sites
    moments = np.full((2, len(days)), np.datetime64("NaT"), "datetime64[s]")
    for site, rows in days.groupby("site").indices.items():
        latitude, longitude, zone = sites.loc[site, ["latitude", "longitude", "timezone"]]
        if zone and not np.isnan(latitude):
            place = Observer(latitude, longitude), time_zone(zone), survey.calendar.start_hour
            for times, event in zip(moments, (sun.sunrise, sun.sunset), strict=True):
                times[rows] = [
                    _on_day(event, day, *place) for day in dates(days["day"].to_numpy()[rows]).tolist()
                ]
    return survey.by_day.keys.assign(
        effort_hours=survey.by_day.effort_hours, sunrise=moments[0], sunset=moments[1]
    )


def _on_day(
    event: Callable[..., datetime], day: date, observer: Observer, zone: tzinfo, start_hour: int
) -> datetime | None:
    try:
        moment = event(observer, day, zone)
        if moment.hour < start_hour:
            moment = event(observer, day + timedelta(days=1), zone)
    except ValueError:  # The sun stays up or down all day.
        return None
    return moment.replace(tzinfo=None, microsecond=0)


def activity_table(survey: Survey, labels: list[str]) -> pd.DataFrame:
    """The calls of these classes, a column each, in every hour that has effort."""
    hours = survey.by_day_and_hour
    counts = {
        f"calls_{label}": pd.arrays.IntegerArray(
            hours.count(survey.calls[label]), survey.hours_in(hours, label) == 0
        )
        for label in labels
    }
    return hours.keys.assign(effort_hours=hours.effort_hours, **counts)


def left_out_table(survey: Survey) -> pd.DataFrame:
    """A row for each recording and each reason that some of it is not in the tables by time."""
    recordings, given = survey.effort.recordings, survey.results.recordings()
    lost: dict[str, list[np.ndarray]] = {reason: [] for reason in (UNTIMED, OUTSIDE, REPEATED)}
    for calls in survey.calls.values():
        marks = calls.hour == NO_TIME, calls.hour == NOT_SURVEYED, calls.repeated
        for found, which in zip(lost.values(), marks, strict=True):
            found.append(calls.recording[which & calls.accepted])
    silent = given["seconds_silent"].fillna(0)
    seconds = {
        UNREAD: given["seconds"].fillna(0).where(~(given["seconds_searched"] > 0) & (silent == 0)),
        SILENT: silent,
        UNTIMED: recordings["seconds"] * recordings["hour"].isna(),
        OUTSIDE: recordings["outside"],
        REPEATED: recordings["repeated"],
    }
    parts = []
    for code, (reason, lengths) in enumerate(seconds.items()):
        counts = np.bincount(np.concatenate([np.zeros(0, int), *lost.get(reason, [])]), minlength=len(given))
        part = pd.DataFrame({"reason": code, "seconds": lengths, "calls": counts})
        parts.append(part[lengths.notna() if reason == UNREAD else lengths > 0])
    table = pd.concat(parts)
    table["reason"] = pd.Categorical.from_codes(table["reason"], list(seconds))
    table.insert(0, "site", survey.site_names(recordings["site"].to_numpy()[table.index]))
    table.insert(0, "file", categorical(np.arange(len(table)), given["file"].to_numpy(object)[table.index]))
    return table.reset_index(drop=True)

"""A survey's effort and calls, counted by site, day, hour and occasion."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bioacoustic.data.results.effort import Effort
from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.occasions import Calendar, dates
from bioacoustic.errors import InputError
from bioacoustic.reporting.summary.calls import Calls

MAX_HISTORY_CELLS = 100_000_000
MAX_ROWS = 20_000_000
LONGEST_GAP_DAYS = 31
NOT_KNOWN = -1
"""A history's NA."""
CORRECTED = ["calls_corrected", "calls_low", "calls_high"]


@dataclass(frozen=True)
class Grouping:
    """The rows of a table by site and time."""

    keys: pd.DataFrame
    of_hour: np.ndarray
    """The row that each of `Effort.hours` belongs to."""
    effort_hours: np.ndarray

    def of(self, calls: Calls) -> np.ndarray:
        return np.append(self.of_hour, -1)[np.maximum(calls.hour, -1)]

    def count(self, calls: Calls) -> np.ndarray:
        return calls.count(self.of(calls), len(self.keys))


@dataclass(frozen=True)
class Survey:
    results: Results
    effort: Effort
    calendar: Calendar
    calls: dict[str, Calls]
    confirmed: bool
    """Whether a history's 1 needs a confirmed call."""

    def __post_init__(self) -> None:
        sites, classes = len(self.effort.sites), max(len(self.calls), 1)
        if sites * max(self.calendar.occasions, 24) * classes > MAX_HISTORY_CELLS:
            raise InputError(
                f"{sites:,} sites, {self.calendar.occasions:,} occasions and {classes:,} classes are over the "
                f"limit of {MAX_HISTORY_CELLS:,} cells. Give a longer --occasion, or choose some with --class. "
                "If a recorder's clock was reset, give its deployment's dates with --sites."
            )

    @cached_property
    def labels(self) -> list[str]:
        """The classes, the commonest first."""
        return sorted(
            self.calls, key=lambda label: -(self.calls[label].accepted & self.calls[label].in_effort).sum()
        )

    @cached_property
    def day_numbers(self) -> pd.DataFrame:
        """`site` and `day` for each day of a site's deployment, but for long breaks between its recordings."""
        recordings = self.effort.recordings
        given = recordings[recordings["hour"].notna() & recordings["deployed"]]
        known = pd.concat([self.effort.hours[["site", "hour"]], given[["site", "hour"]]]).astype(np.int64)
        known = pd.DataFrame({"site": known["site"], "day": self.calendar.day(known["hour"])})
        known = known.drop_duplicates().sort_values(["site", "day"], ignore_index=True)
        until_next = -known.groupby("site")["day"].diff(-1)
        lengths = until_next.where(until_next <= LONGEST_GAP_DAYS + 1, 1).astype(int)
        days = known.loc[known.index.repeat(lengths)]
        return days.assign(day=days["day"] + days.groupby(level=0).cumcount()).reset_index(drop=True)

    @cached_property
    def by_day(self) -> Grouping:
        days = self.day_numbers
        keys = {"site": self.site_names(days["site"]), "date": date_names(days["day"].to_numpy())}
        wanted = pd.MultiIndex.from_arrays([self._site, self.calendar.day(self._hour)])
        return self._grouping(keys, pd.MultiIndex.from_frame(days).get_indexer(wanted))

    @cached_property
    def by_hour(self) -> Grouping:
        """By hour of the day, over all days."""
        site, hour = np.divmod(np.arange(24 * len(self.effort.sites)), 24)
        return self._grouping(
            {"site": self.site_names(site), "hour": hour}, self._site * 24 + self._hour % 24
        )

    @cached_property
    def by_day_and_hour(self) -> Grouping:
        date = date_names(self.calendar.day(self._hour))
        keys = {"site": self.site_names(self._site), "date": date, "hour": self._hour % 24}
        return self._grouping(keys, np.arange(len(self._hour)))

    def ruled_out(self, label: str | None) -> list[int]:
        """The weeks in which BirdNET did not look for this class. They are no effort for it."""
        return self.results.about.get("ruled_out", {}).get(label, [])

    def site_hours(self, label: str | None = None) -> np.ndarray:
        """Each site's effort, with that of its recordings that have no time."""
        return self.effort.site_seconds(self.ruled_out(label)) / 3600

    def occasion_hours(self, label: str | None = None) -> np.ndarray:
        """The effort that matches a history."""
        return self._by_occasion(self._cells, self.effort.hour_seconds(self.ruled_out(label))) / 3600

    def hours_in(self, grouping: Grouping, label: str) -> np.ndarray:
        """A class's effort in each row."""
        if not (weeks := self.ruled_out(label)):
            return grouping.effort_hours
        return np.bincount(grouping.of_hour, self.effort.hour_seconds(weeks), len(grouping.keys)) / 3600

    def site_names(self, site: np.ndarray | pd.Series) -> pd.Categorical:
        return pd.Categorical.from_codes(site, pd.Index(self.effort.sites["site"], object))

    def site_of(self, calls: Calls) -> np.ndarray:
        return self.effort.recordings["site"].to_numpy()[calls.recording]

    def history(self, label: str) -> np.ndarray:
        """1, 0 or `NOT_KNOWN` for each site and occasion. Any of a site's recordings can give the 1."""
        calls = self.calls[label]

        def any_of(which: np.ndarray) -> np.ndarray:
            return self._by_occasion(self._cells[calls.hour[which & (calls.hour >= 0)]]) > 0

        history = np.where(self.occasion_hours(label) > 0, 0, NOT_KNOWN).astype(np.int8)
        strict = self.confirmed or calls.rule.only_confirmed
        if strict:
            history[any_of(calls.unheard)] = NOT_KNOWN
        history[any_of(calls.confirmed if strict else calls.accepted)] = 1
        return history

    def labels_that_fit(self, grouping: Grouping) -> list[str]:
        return self.labels[: max(MAX_ROWS // max(len(grouping.keys), 1), 1)]

    def rates(self, grouping: Grouping) -> Iterator[pd.DataFrame]:
        """A table for each class. Where there was no effort, there is no count."""
        if not self.labels:
            yield grouping.keys[:0].reindex(
                columns=[*grouping.keys, "label", "effort_hours", "calls", "calls_per_hour"]
            )
        for label in self.labels_that_fit(grouping):
            groups = grouping.of(self.calls[label])
            yield self._rates(label, grouping.keys, groups, self.hours_in(grouping, label))

    @cached_property
    def totals(self) -> pd.DataFrame:
        """A row for each class and site."""
        keys, parts = pd.DataFrame({"site": self.site_names(np.arange(len(self.effort.sites)))}), []
        for label in self.labels:
            calls = self.calls[label]
            site = self.site_of(calls)
            part = self._rates(label, keys, site, self.site_hours(label))
            for name, which in (("confirmed", calls.confirmed), ("rejected", calls.rejected)):
                part[name] = calls.count(site, len(keys), which)
            parts.append(part)
        columns = ["site", "label", "effort_hours", "calls", "calls_per_hour", "confirmed", "rejected"]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)

    def _rates(self, label: str, keys: pd.DataFrame, groups: np.ndarray, hours: np.ndarray) -> pd.DataFrame:
        calls, unknown = self.calls[label], hours == 0
        count = calls.count(groups, len(keys))
        table = keys.assign(
            label=pd.Categorical.from_codes(np.zeros(len(keys), np.int8), pd.Index([label], object)),
            effort_hours=hours,
            calls=pd.arrays.IntegerArray(count, unknown),
            calls_per_hour=count / np.where(unknown, np.nan, hours),
        )
        if self.has_estimates:
            table[CORRECTED] = np.where(unknown[:, None], np.nan, calls.corrected(groups, len(keys)).round(2))
        return table

    @cached_property
    def has_estimates(self) -> bool:
        return any(calls.estimate for calls in self.calls.values())

    @property
    def _site(self) -> np.ndarray:
        return self.effort.hours["site"].to_numpy(np.int64)

    @property
    def _hour(self) -> np.ndarray:
        return self.effort.hours["hour"].to_numpy(np.int64)

    @cached_property
    def _cells(self) -> np.ndarray:
        return self._site * self.calendar.occasions + self.calendar.occasion(self._hour)

    def _by_occasion(self, cells: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        sites, occasions = len(self.effort.sites), self.calendar.occasions
        return np.bincount(cells, weights, sites * occasions).reshape(sites, occasions)

    def _grouping(self, keys: dict[str, object], of_hour: np.ndarray) -> Grouping:
        table = pd.DataFrame(keys)
        return Grouping(table, of_hour, np.bincount(of_hour, self.effort.hours["seconds"], len(table)) / 3600)


def date_names(days: np.ndarray) -> pd.Categorical:
    codes, distinct = pd.factorize(days, sort=True)
    return pd.Categorical.from_codes(codes, dates(distinct).astype(str))

"""From a results folder to the tables of a survey."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic import console
from bioacoustic.data.results.effort import measure_effort
from bioacoustic.data.results.folder import Results, open_results
from bioacoustic.data.results.large_csv import return_memory
from bioacoustic.data.results.occasions import DAY_START, OCCASION, Calendar
from bioacoustic.data.results.thresholds import Thresholds
from bioacoustic.errors import InputError, counted, suggest
from bioacoustic.interrupts import interruptible
from bioacoustic.reporting.summary import files, tables, wording
from bioacoustic.reporting.summary.calls import read_calls
from bioacoustic.reporting.summary.page import class_rows, plotted_labels, summary_page
from bioacoustic.reporting.summary.rules import check_precision, class_rules
from bioacoustic.reporting.summary.survey import NOT_KNOWN, Survey
from bioacoustic.reviewing.estimates import precision_estimates

MOST_CLASSES_UNDETECTED = 100
"""A model with more classes, such as BirdNET with no list of species, gets tables for those that it found."""
_MOST_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Summary:
    folder: Path
    written: dict[str, Path] = field(repr=False)
    """Where each file went, by its usual name."""
    sites: pd.DataFrame = field(repr=False)
    classes: pd.DataFrame = field(repr=False)
    methods: str = field(repr=False)
    notes: list[str]
    _survey: Survey = field(repr=False)

    @property
    def totals(self) -> pd.DataFrame:
        """Effort and calls for each class and site."""
        return self._survey.totals

    @property
    def daily(self) -> pd.DataFrame:
        return pd.concat(self._survey.rates(self._survey.by_day), ignore_index=True)

    @property
    def hourly(self) -> pd.DataFrame:
        return pd.concat(self._survey.rates(self._survey.by_hour), ignore_index=True)

    @property
    def effort(self) -> pd.DataFrame:
        """Hours, with a row for each site and a column for each occasion."""
        return self._by_occasion(self._survey.occasion_hours())

    def effort_of(self, label: str) -> pd.DataFrame:
        """`effort`, without the weeks in which BirdNET did not look for this class."""
        return self._by_occasion(self._survey.occasion_hours(self._known(label)))

    def history(self, label: str) -> pd.DataFrame:
        """1, 0 or NA, with the rows and columns of `effort`."""
        history = self._by_occasion(self._survey.history(self._known(label))).astype("Int8")
        return history.mask(history == NOT_KNOWN)

    def show(self) -> None:
        calendar = self._survey.calendar
        console.say(
            f"{counted(self.classes['calls'].sum(), 'call')} in {wording.hours_text(self.sites['effort_hours'].sum())} "
            f"at {counted(len(self.sites), 'site')}. {counted(calendar.occasions, 'occasion')} of "
            f"{counted(calendar.days, 'day')}."
        )
        header, *rows = class_rows(self.classes)
        if rows:
            console.show_table(header, rows[:_MOST_CLASSES_SHOWN])
        if rest := len(rows[_MOST_CLASSES_SHOWN:]):
            console.say(f"classes.csv has {rest:,} more.")
        for note in self.notes:
            console.say(note)
        console.say(f"Wrote {counted(len(self.written), 'file')}. Open {self.written['summary.html']}")

    def _known(self, label: str) -> str:
        if label not in self._survey.calls:
            raise InputError(f"The summary has no class '{label}'. {suggest(label, self._survey.calls)}")
        return label

    def _by_occasion(self, cells: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(cells, pd.Index(self.sites["site"]), self._survey.calendar.names)


@interruptible()
def summarize(
    folder: str | Path,
    sites: str | Path | None = None,
    occasion: str | int = OCCASION,
    day_start: str | int = DAY_START,
    threshold: Thresholds | None = None,
    precision: float | None = None,
    confirmed: bool = False,
    classes: str | Iterable[str] | None = None,
    out: str | Path | None = None,
) -> Summary:
    """Write effort, calls by day and hour, detection histories and a page, from what `detect` or `search` wrote.

    `sites` is a table of sites, with any coordinates, time zones and deployment dates. `occasion` is a number
    of days, and `day_start` the local hour at which they begin, such as `"noon"`. `threshold` is a score, or
    one for each class named. `precision` chooses thresholds from the random sample of `review`. With
    `confirmed`, a history's 1 needs a confirmed call. `out` is `summary` in the results folder unless given.
    """
    check_precision(precision)
    results = open_results(folder)
    effort = measure_effort(results, sites)
    calendar = Calendar.of(effort, occasion, day_start)
    return_memory()
    estimates = precision_estimates(results)
    return_memory()
    rules = class_rules(
        results, [classes] if isinstance(classes, str) else classes, threshold, precision, estimates
    )
    calls, notes = read_calls(results, effort, rules, estimates)
    if classes is None and len(calls) > MOST_CLASSES_UNDETECTED:
        calls = {label: found for label, found in calls.items() if len(found.hour)}
    return_memory()
    survey = Survey(results, effort, calendar, calls, confirmed)
    return _write(survey, files.SummaryFolder(_place(results, out)), notes, precision)


def _place(results: Results, out: str | Path | None) -> Path:
    """`detections-2.csv` is summarized in `summary-2`."""
    beside = results.root / results.detections_path.stem.replace("detections", "summary")
    return beside if out is None else Path(out).expanduser()


def _write(
    survey: Survey, folder: files.SummaryFolder, call_notes: list[str], precision: float | None
) -> Summary:
    sites, classes = tables.site_table(survey), tables.class_table(survey)
    days, left_out = tables.day_table(survey), tables.left_out_table(survey)
    names, occasions = sites["site"].tolist(), survey.calendar.names

    def add_matrix(name: str, cells: Iterable[Iterable[str]]) -> str:
        folder.add(name, files.matrix_csv(names, occasions, cells))
        return folder.written[name].name

    all_effort = add_matrix("effort.csv", files.effort_cells(survey.occasion_hours()))
    histories, efforts = {}, dict.fromkeys(survey.labels, all_effort)
    for label, name in console.track(files.class_names(survey.labels).items(), "Histories", len(efforts)):
        histories[label] = add_matrix(f"history-{name}.csv", files.history_cells(survey.history(label)))
        if survey.ruled_out(label):
            efforts[label] = add_matrix(
                f"effort-{name}.csv", files.effort_cells(survey.occasion_hours(label))
            )
    classes["history"], classes["effort"] = classes["label"].map(histories), classes["label"].map(efforts)
    for name, parts in {
        "daily.csv": console.track(survey.rates(survey.by_day), "Days", len(survey.labels)),
        "hourly.csv": survey.rates(survey.by_hour),
        "totals.csv": [survey.totals],
        "sites.csv": [sites],
        "classes.csv": [classes],
        "days.csv": [days],
        "activity.csv": [tables.activity_table(survey, plotted_labels(survey))],
        "left_out.csv": [left_out],
    }.items():
        folder.add(name, files.table_csv(parts))

    notes = wording.notes(survey, classes, left_out, precision) + call_notes
    methods = wording.methods(survey, classes, precision)
    file_names = {name: path.name for name, path in folder.written.items()}
    page = summary_page(survey, sites, classes, days, notes, methods, file_names)
    folder.add("summary.html", [page.encode("utf-8", "backslashreplace")])
    folder.remove_earlier()
    return Summary(
        folder.root, folder.written, sites, classes, "\n\n".join(methods), notes + folder.notes, survey
    )

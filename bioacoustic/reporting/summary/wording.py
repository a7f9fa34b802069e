"""What a reader must know about a summary: its cautions, and a methods paragraph."""

from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.data.results.occasions import dates
from bioacoustic.errors import counted, duration, listing
from bioacoustic.reporting.summary import rules, tables
from bioacoustic.reporting.summary.survey import MAX_ROWS, Survey

_MOST_NAMED = 5
_MOST_ESTIMATES = 3
_STRAY_DAYS = 400
_LEFT_OUT = {
    tables.UNREAD: "Not searched, so no effort: {recordings} ({files}).",
    tables.SILENT: "Digital silence is not effort: {length} in {recordings} ({files}).",
    tables.UNTIMED: (
        "No start time is known for {recordings}, with {length} and {calls} ({files}). These count in the totals, "
        "and in no day, hour or occasion. To read other names, give detect a --time-pattern."
    ),
    tables.OUTSIDE: "Outside the deployments' dates, and left out: {length} and {calls} in {recordings} ({files}).",
    tables.REPEATED: (
        "{length} in {recordings} overlaps another recording of its site ({files}). That time counts once, with the "
        "calls of the recording that began first. If these are different places, give each a site of its own."
    ),
}


def hours_text(hours: float) -> str:
    return duration(3600 * hours)


def notes(
    survey: Survey,
    classes: pd.DataFrame,
    left_out: pd.DataFrame,
    precision: float | None,
) -> list[str]:
    found = [*_left_out_notes(left_out), *_site_notes(survey), *_class_notes(survey, classes, precision)]
    for name, grouping in (("daily.csv", survey.by_day), ("hourly.csv", survey.by_hour)):
        if (fitting := len(survey.labels_that_fit(grouping))) < len(survey.labels):
            found.append(
                f"{name} has only the {fitting:,} commonest classes, to stay within {MAX_ROWS:,} rows. "
                "Choose others with --class."
            )
    if seasonal := [label for label in survey.labels if survey.ruled_out(label)]:
        found.append(
            f"With --lat and --lon, BirdNET did not look for {listing(seasonal, _MOST_NAMED)} in some weeks. Those "
            "are NA, so use each one's own effort-CLASS.csv. To search all weeks, run detect with --species."
        )
    if others := [path.name for path in survey.results.others]:
        found.append(
            f"This is of {survey.results.detections_path.name}. To summarize the folder's other results, give "
            f"their file in place of the folder: {listing(others, _MOST_NAMED)}."
        )
    return found


def _left_out_notes(left_out: pd.DataFrame) -> list[str]:
    found = []
    for reason, rows in left_out.groupby("reason", observed=True):
        # The page is for sharing, so it has no more of a path than the recording's own folder.
        files = ["/".join(PureWindowsPath(file).parts[-2:]) for file in rows["file"].iloc[:3]]
        values = {
            "recordings": counted(len(rows), "recording"),
            "length": duration(rows["seconds"].sum()),
            "calls": counted(rows["calls"].sum(), "call"),
            "files": ", ".join(files) + ("; all are in left_out.csv" if len(rows) > len(files) else ""),
        }
        found.append(_LEFT_OUT[reason].format(**values))
    return found


def _site_notes(survey: Survey) -> list[str]:
    sites = survey.effort.sites
    timed = sites.index.isin(survey.effort.hours["site"].unique())
    by_clock, in_utc = timed & (sites["timezone"] == ""), timed & (sites["timezone"] == "UTC")
    cases = {
        "No effort at {}, so every count there is NA and none is 0.": survey.site_hours() == 0,
        "The table of sites lacks {}.": ~sites["listed"] & sites["listed"].any(),
        "Hours at {} are by the recorder's clock. To name its time zone, give --sites.": by_clock,
        "Hours at {} are in UTC. For local time, give a time zone with --sites.": in_utc
        & ~sites["zone_given"],
        "No sunrise or sunset at {}, for want of a time zone.": by_clock & sites["latitude"].notna(),
    }
    found = _naming(cases, sites["site"])
    days = np.unique(survey.day_numbers["day"])
    if len(jumps := np.flatnonzero(np.diff(days) > _STRAY_DAYS)):
        before, after = dates(days[jumps[0] : jumps[0] + 2])
        found.append(
            f"Nothing was recorded between {before} and {after}. If a recorder's clock was reset, give its "
            "deployment's dates with --sites."
        )
    return found


def _class_notes(survey: Survey, classes: pd.DataFrame, precision: float | None) -> list[str]:
    source, unheard = classes["threshold_from"], classes["occasions_unheard"]
    measured = np.array([bool(survey.calls[label].estimate) for label in classes["label"]], bool)
    cases = {
        "A search has no threshold, so only confirmed calls of {} count. With --precision or --threshold, "
        "others do too.": source == rules.UNCHECKED_SEARCH,
        f"No threshold reaches a precision of {precision} for {{}}, so only confirmed calls count.": (
            source == rules.UNREACHED
        ),
        "--precision needs a random sample, and does not apply to {}.": ~measured & (precision is not None),
        f"The histories of {{}} have NA in {counted(unheard.sum(), 'cell')} whose detections nobody has heard. "
        "To fill them, run review with the same --sites, --occasion, --day-start and --threshold.": unheard
        > 0,
    }
    found = _naming(cases, classes["label"])
    if len(chosen := classes[(source == rules.PRECISION) & (unheard > 0)]):
        floors = chosen["label"].map(survey.results.about["floors"]).astype(float)
        scores = zip(chosen["label"], np.fmax(chosen["threshold"], floors), strict=True)
        words = (f'--threshold "{label}={score}"' for label, score in scores)
        found.append(f"In place of --precision, give review {' '.join(words)}.")
    return found


def _naming(cases: dict[str, Any], names: pd.Series) -> list[str]:
    """Each sentence that is true of some of the names, with those filled in."""
    return [text.format(listing(names[which], _MOST_NAMED)) for text, which in cases.items() if which.any()]


def methods(survey: Survey, classes: pd.DataFrame, precision: float | None) -> list[str]:
    """Paragraphs for a paper."""
    parts = [_effort_methods(survey), _call_methods(survey, classes, precision), _history_methods(survey)]
    measured = [calls for label in survey.labels if (calls := survey.calls[label]).estimate]
    paragraphs = [" ".join(sentence for part in parts for sentence in part)]
    paragraphs += [
        calls.estimate.methods(calls.rule.threshold) for calls in measured[:_MOST_ESTIMATES] if calls.estimate
    ]
    if rest := len(measured[_MOST_ESTIMATES:]):
        paragraphs.append(
            f"Precision was estimated in the same way for {counted(rest, 'other class', 'other classes')}."
        )
    if measured:
        paragraphs.append(
            "Corrected counts apply the precision of each band of score to the detections in that band, and lie "
            "between the calls confirmed and the detections not rejected. They assume that precision at a given "
            "score is the same at all sites and times."
        )
    return paragraphs


def _effort_methods(survey: Survey) -> list[str]:
    about, recordings = survey.results.about, survey.effort.recordings
    models = [PureWindowsPath(path).name for path in str(about["model"]).split(", ")]
    how = "with BirdNET 2.4" if _is_birdnet(survey) else f"with the model {' + '.join(models)}"
    how = "by similarity to example calls" if about["kind"] == "search" else how
    days = dates(survey.calendar.day(survey.effort.hours["hour"].to_numpy()))
    period = f", from {days.min()} to {days.max()}" if len(days) else ""
    cuts = ["digital silence", *["sound outside each deployment"] * bool(recordings["outside"].any())]
    sentences = [
        f"We searched {hours_text(survey.site_hours().sum())} of sound in "
        f"{counted((recordings['seconds'] > 0).sum(), 'recording')} from "
        f"{counted((survey.site_hours() > 0).sum(), 'site')}{period}, {how} (bioacoustic {version('bioacoustic')}).",
        f"Effort is the time searched, without {' or '.join(cuts)}.",
    ]
    if recordings["repeated"].any():
        sentences.append(
            "Where a site's recordings overlapped, effort and counts came from the one that began first."
        )
    if untimed := (recordings["hour"].isna() & (recordings["seconds"] > 0)).sum():
        sentences.append(f"{counted(untimed, 'recording')} with no start time counted only in the totals.")
    if len(days):
        zones = survey.effort.sites["timezone"][survey.effort.hours["site"].unique()]
        names = listing(sorted({zone or "the recorder's clock" for zone in zones}))
        sentences.append(
            f"Hours and dates follow {names}, and days began at {survey.calendar.start_hour:02}:00."
        )
    return sentences


def _is_birdnet(survey: Survey) -> bool:
    return survey.results.about["model"] == "birdnet" and bool(survey.results.about["common_names"])


def _call_methods(survey: Survey, classes: pd.DataFrame, precision: float | None) -> list[str]:
    sentences, scored = [], classes.dropna(subset="threshold")
    about = survey.results.about
    if _is_birdnet(survey) and "hop" in about:
        sentences.append(
            f"Each window of {about['window']:g} s, taken every {about['hop']:g} s, was at most one call of a class."
        )
    if about.get("ruled_out"):
        sentences.append(
            "A species was looked for only in the weeks when BirdNET's location model expected it, and other weeks "
            "were not effort for it."
        )
    values = scored["threshold"]
    if values.nunique() == 1:
        sentences.append(f"A detection counted as a call at a score of {values.iloc[0]:g} or more.")
    elif len(scored):
        each = ", ".join(f"{label} {value:g}" for label, value in zip(scored["label"], values, strict=True))
        each = each if len(scored) <= _MOST_NAMED else f"from {values.min():g} to {values.max():g}"
        sentences.append(f"A detection counted as a call if it reached its class's threshold ({each}).")
    if len(chosen := classes["label"][classes["threshold_from"] == rules.PRECISION]):
        sentences.append(
            f"For {listing(chosen, _MOST_NAMED)}, that was the lowest threshold with an "
            f"estimated precision of {precision:g}."
        )
    if len(heard := classes["label"][classes["threshold"].isna()]):
        sentences.append(
            f"For {listing(heard, _MOST_NAMED)}, only calls that a listener confirmed were counted."
        )
    confirmed, rejected = classes["confirmed"].sum(), classes["rejected"].sum()
    if confirmed or rejected:
        sentences.append(
            f"A listener confirmed {counted(confirmed, 'call')}, counted whatever the score, and rejected "
            f"{counted(rejected, 'detection')}, which were removed."
        )
    elif len(classes):
        sentences.append("No detection was confirmed or rejected by a listener.")
    return sentences


def _history_methods(survey: Survey) -> list[str]:
    calendar = survey.calendar
    if not calendar.occasions or not survey.calls:
        return []
    strict = survey.confirmed or all(calls.rule.only_confirmed for calls in survey.calls.values())
    one = "a confirmed call" if strict else "any call"
    missing = "there was no effort" + (", or where detections remained unheard" if strict else "")
    return [
        f"Detection histories have {counted(calendar.occasions, 'occasion')} of {counted(calendar.days, 'day')}. "
        f"A site scored 1 on an occasion with {one}, was missing where {missing}, and scored 0 otherwise."
    ]

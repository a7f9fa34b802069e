from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from bioacoustic.data.results.effort import measure_effort
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.occasions import day_start_hour, occasion_days, site_occasions
from bioacoustic.errors import InputError


def by_hour(effort):
    hours = effort.hours["hour"].to_numpy().astype("datetime64[h]").astype(str)
    return dict(zip(hours, effort.hours["seconds"], strict=True))


@pytest.mark.parametrize(
    ("day_start", "expected"),
    [("00:00", "-1112215-"), ("noon", "-1111115-")],
)
def test_each_detection_has_its_site_and_occasion(deployment, write_sites, day_start, expected):
    found = site_occasions(open_results(deployment), write_sites(), "1d", day_start)
    assert found["site"].tolist() == ["oak"] * 6 + ["pine"] * 3
    days = found["occasion"].astype(object).fillna("-").tolist()
    assert days == [day if day == "-" else f"2024-05-0{day}" for day in expected]


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Australia/Lord_Howe", "Asia/Kathmandu", "America/Santiago"]
)
def test_effort_is_each_minute_that_any_recording_covers(make_results, write_sites, zone):
    """Against a count of single minutes, around each zone's changes of the clocks."""
    random = np.random.default_rng(1)
    changes = [
        "2024-03-31 01:00",
        "2024-10-27 01:00",
        "2024-04-06 15:00",
        "2024-10-05 15:30",
        "2024-09-08 04:00",
    ]
    spans = [
        (datetime.fromisoformat(change) + timedelta(minutes=int(random.integers(-300, 200))), int(length))
        for change in changes
        for length in random.integers(1, 150, 8)
    ]
    rows = [
        (f"a/{n}.wav", start + timedelta(hours=2), 2, 60 * length) for n, (start, length) in enumerate(spans)
    ]
    calls = [(n, 60 * minute, "owl", 1) for n, (_, length) in enumerate(spans) for minute in range(length)]
    results = open_results(make_results(rows, calls))
    effort = measure_effort(results, write_sites(f"site,timezone\na,{zone}"))

    minutes = {start + timedelta(minutes=minute) for start, length in spans for minute in range(length)}
    expected = Counter(f"{m.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)):%Y-%m-%dT%H}" for m in minutes)
    assert by_hour(effort) == {hour: 60 * count for hour, count in expected.items()}
    found = results.detections()
    placed, repeated = effort.place(found["recording"].to_numpy(), found["start"].to_numpy())
    assert (np.bincount(placed[~repeated]) * 60 == effort.hours["seconds"]).all()


@pytest.mark.parametrize("first", ["2024-03-30", "2024-10-26"])
def test_a_clock_that_ignores_summer_time_loses_and_doubles_no_hour(make_results, write_sites, first):
    rows = [(f"a/{n}.wav", datetime.fromisoformat(first) + timedelta(hours=n), None, 3600) for n in range(72)]
    effort = measure_effort(open_results(make_results(rows)), write_sites("site,timezone\na,Europe/London"))
    assert effort.hours["seconds"].sum() == 72 * 3600
    assert effort.recordings["repeated"].sum() == 0


def test_files_that_overlap_by_the_clocks_rounding_count_whole(make_results):
    rows = [("a/1.wav", "2024-05-01 10:00:00", 0, 60.5), ("a/2.wav", "2024-05-01 10:01:00", 0, 60.5)]
    effort = measure_effort(open_results(make_results(rows)))
    assert by_hour(effort) == {"2024-05-01T10": 121}
    assert not effort.place(np.array([1]), np.array([0.0]))[1].any()


def test_a_triggered_file_has_effort_only_where_it_has_sound(make_results):
    gaps = [(0, 10, 10, 7200), (0, 20, 25, 0)]
    effort = measure_effort(open_results(make_results([("a/T.WAV", "2024-05-01 10:00", 0, 30)], gaps=gaps)))
    assert by_hour(effort) == {"2024-05-01T10": 10, "2024-05-01T12": 15}
    assert effort.place(np.zeros(3, int), np.array([9.0, 10.0, 24.0]))[0].tolist() == [0, 1, 1]


def test_a_table_that_fits_no_recording_is_refused(deployment, write_sites):
    with pytest.raises(InputError, match="names none of the recordings' sites: oak, pine, dead"):
        measure_effort(open_results(deployment), write_sites("site\nelm"))


def test_spellings_of_occasions_and_of_the_days_start():
    assert [occasion_days(text) for text in ("7d", "3", 5, "2 weeks", "1 Night")] == [7, 3, 5, 14, 1]
    assert [day_start_hour(text) for text in ("12:00", "noon", 6, "06", "00:00")] == [12, 12, 6, 6, 0]
    for wrong in ("0d", "1.5d", "12h", "-1", ""):
        with pytest.raises(InputError, match="--occasion"):
            occasion_days(wrong)
    for wrong in ("24", "12:30", "dusk"):
        with pytest.raises(InputError, match="--day-start"):
            day_start_hour(wrong)

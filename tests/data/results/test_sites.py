import numpy as np
import pandas as pd
import pytest

from bioacoustic.data.results.sites import apply_sites, read_sites
from bioacoustic.data.results.zones import clock_offsets, time_zone
from bioacoustic.errors import InputError


@pytest.fixture
def table(tmp_path):
    def read(text):
        (tmp_path / "sites.csv").write_text(text, encoding="utf-8")
        return read_sites(tmp_path / "sites.csv")

    return read


def recordings(*rows):
    found = pd.DataFrame(rows, columns=["path", "site", "time", "utc_offset"])
    return found.astype({"time": "datetime64[us]", "utc_offset": float}).assign(seconds=60.0)


def test_a_table_reads_the_same_however_it_was_saved(table):
    plain = table("site,lat,lon,timezone,start,end\n007,51.5,-0.1,UTC-5,2024-05-31 18:30,2024-06-20\n")
    saved = table(
        "Survey\n\nSite;Latitude;Long;Time zone;Deployed;Retrieved\n"
        "007;51,5;-0,1;-5;31.05.2024 6:30 PM;20 Jun 2024\n;;\n"
    )
    pd.testing.assert_frame_equal(saved, plain)
    assert plain.loc[0, ["site", "end"]].tolist() == ["007", pd.Timestamp("2024-06-21")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\nA\n", "headed `site`"),
        ("site,start\nA,01/02/2024\n", "line 2.*either way round"),
        ("site,start,end\nA,2024-05-02,2024-05-01\n", "ends before it starts"),
        ("site,lat,lon\nA,512345,1\n", "latitude must be in degrees"),
        ("site,lat\nA,5\n", "both latitude and longitude"),
        ("site,timezone\nA,BST\n", "not a time zone"),
        ("site,timezone\nA,UTC\nA,UTC+1\n", "line 3: the site has another time zone"),
    ],
)
def test_a_bad_table_is_refused(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_a_recorder_that_moves_has_a_site_for_each_deployment(table):
    sites = table(
        "site,recorder,timezone,start,end\nPond,SM1,Europe/Paris,2024-05-01 12:00,2024-05-09\n"
        "Wood,SM1,Europe/Paris,2024-05-10,2024-05-19\nPond,SM10,,2024-05-20,\n"
    )
    found = apply_sites(
        recordings(
            ("/a/SM1_x.wav", "a", "2024-05-09 21:00", 0),
            ("/a/SM1_y.wav", "a", "2024-05-09 23:00", 0),
            ("/a/sm10/z.wav", "a", "2024-05-21", None),
            ("/a/SM2_x.wav", "a", "2024-05-21", None),
        ),
        sites,
    )
    assert found["site"].tolist() == ["Pond", "Wood", "Pond", "a"]
    np.testing.assert_array_equal(found["utc_offset"], [0, 0, 2, np.nan])
    assert found["deployed_from"][0] == pd.Timestamp("2024-05-01 10:00")


@pytest.mark.parametrize("day", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("follows", [True, False])
@pytest.mark.parametrize("minutes", [10, 60])
def test_summer_time_neither_loses_nor_doubles_an_hour(day, follows, minutes):
    true = pd.date_range(day, periods=48 * 60 // minutes, freq=f"{minutes}min", tz="Europe/London")
    clock = (
        true if follows else true.tz_convert(f"Etc/GMT-{true[0].utcoffset().seconds // 3600}")
    ).tz_localize(None)
    offsets = clock_offsets(clock.to_numpy(), np.full(len(true), 60.0 * minutes), time_zone("Europe/London"))
    assert sorted(clock - pd.to_timedelta(offsets, "h")) == list(true.tz_convert(None))

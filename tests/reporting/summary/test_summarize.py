"""The expected values are worked out by hand from the deployment in conftest.py."""

import csv
import re
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from bioacoustic import cli, summarize
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.errors import InputError
from bioacoustic.reporting.summary import figures, survey
from bioacoustic.reporting.summary.calls import Calls
from bioacoustic.reporting.summary.rules import Rule
from bioacoustic.reviewing.estimates import estimate_from, precision_estimates
from bioacoustic.reviewing.history import Occasions
from bioacoustic.reviewing.sample import lots, sample_order
from bioacoustic.reviewing.session import Session
from bioacoustic.storage import from_text_cell


@pytest.fixture(autouse=True)
def drawn(request, monkeypatch):
    """What each plot was given. Drawing is slow, so only the tests of the page do it."""
    given = {}
    if "page" not in request.node.name:
        for name in ("effort_plot", "sites_plot", "activity_plot"):
            monkeypatch.setattr(
                figures, name, lambda *values, n=name: given.setdefault(n, []).append(values) or b""
            )
    return given


def lines(summary, name):
    return summary.written[name].read_text("utf-8").splitlines()


def history(summary, label="owl"):
    return {
        line.partition(",")[0]: line.partition(",")[2] for line in lines(summary, f"history-{label}.csv")[1:]
    }


def say(folder, *rows, chosen="history"):
    columns = ["file", "start", "label", "verdict"]
    table = pd.DataFrame(rows, columns=columns)
    add_verdicts(folder, table.assign(end=table["start"] + 3, chosen=chosen))


def test_the_deployment_on_paper(deployment, write_sites):
    summary = summarize(deployment, write_sites(), "1d")
    assert summary.folder == deployment / "summary"
    assert lines(summary, "effort.csv") == [
        "site,2024-05-01,2024-05-02,2024-05-03,2024-05-04,2024-05-05",
        "dead,0,0,0,0,0",
        "lost,0,0,0,0,0",
        "oak,1,1,0,0,0.5",
        "pine,1,0,0,0,0.5",
    ]
    none = dict.fromkeys(["dead", "lost"], "NA,NA,NA,NA,NA")
    assert history(summary) == none | {"oak": "1,1,NA,NA,0", "pine": "0,NA,NA,NA,1"}
    assert history(summary, "frog") == none | {"oak": "1,0,NA,NA,0", "pine": "1,NA,NA,NA,0"}
    assert history(summary, "wolf") == none | {"oak": "0,0,NA,NA,0", "pine": "0,NA,NA,NA,0"}
    assert lines(summary, "daily.csv")[:13] == [
        "site,date,label,effort_hours,calls,calls_per_hour",
        "dead,2024-05-02,owl,0,,",
        "dead,2024-05-03,owl,0,,",
        "oak,2024-05-01,owl,1,2,2",
        "oak,2024-05-02,owl,1,1,1",
        "oak,2024-05-03,owl,0,,",
        "oak,2024-05-04,owl,0,,",
        "oak,2024-05-05,owl,0.5,0,0",
        "pine,2024-05-01,owl,1,0,0",
        "pine,2024-05-02,owl,0,,",
        "pine,2024-05-03,owl,0,,",
        "pine,2024-05-04,owl,0,,",
        "pine,2024-05-05,owl,0.5,1,2",
    ]
    assert [
        line for line in lines(summary, "hourly.csv") if ",owl," in line and not line.endswith(",0,,")
    ] == [
        "oak,0,owl,1,1,1",
        "oak,6,owl,0.5,0,0",
        "oak,12,owl,0.5,1,2",
        "oak,23,owl,0.5,1,2",
        "pine,21,owl,1.5,1,0.6666667",
    ]
    assert lines(summary, "totals.csv")[1:5] == [
        "dead,owl,0,,,0,0",
        "lost,owl,0,,,0,0",
        "oak,owl,2.5,3,1.2,0,0",
        "pine,owl,2,2,1,0,0",
    ]
    assert lines(summary, "left_out.csv")[1:] == [
        "dead/broken.wav,dead,not read,0,0",
        "oak/half.wav,oak,digital silence,1800,0",
        "pine/silent.wav,pine,digital silence,3600,0",
        "dead/silent.wav,dead,digital silence,3600,0",
        "pine/untimed.wav,pine,no start time,1800,1",
        "oak/handled.wav,oak,outside the deployment,1800,1",
        "oak/overlap.wav,oak,overlaps an earlier recording,1800,1",
    ]
    assert any("No start time" in note and "pine/untimed.wav" in note for note in summary.notes)
    assert "4.5 h of sound in 7 recordings from 2 sites" in summary.methods
    assert summary.history("owl").loc["oak"].tolist() == [1, 1, pd.NA, pd.NA, 0]
    assert summary.daily["calls"].sum() == summary.hourly["calls"].sum() == 6


def test_nights_run_from_noon_to_noon(deployment, write_sites, drawn):
    summary = summarize(deployment, write_sites(), "2d", "noon", classes="owl")
    assert lines(summary, "effort.csv")[::3] == ["site,2024-05-01,2024-05-03,2024-05-05", "oak,2,0.5,0"]
    assert history(summary)["oak"] == "1,0,NA"
    assert "oak,2024-05-01,owl,2,3,1.5" in lines(summary, "daily.csv")
    calls, hours, _, _, sun = drawn["activity_plot"][0]  # The first site's. Row 0 is noon.
    assert {row: (calls[row, 0], hours[row, 0]) for row in np.flatnonzero(hours[:, 0])} == {
        0: (1, 0.5),
        11: (1, 0.5),
        12: (1, 1),
    }
    assert sun[:, 0, 0] == pytest.approx([17.4, 8.45], abs=0.1)


def test_sunrise_and_sunset_are_local(make_results, write_sites):
    rows = [
        (f"{site}/a.wav", "2024-06-21 12:00", 0, 60) for site in ("london", "sydney", "tromso", "unplaced")
    ]
    table = "site,lat,lon,tz\nlondon,51.51,-0.13,Europe/London\nsydney,-33.87,151.21,Australia/Sydney\n"
    summary = summarize(make_results(rows), write_sites(f"{table}tromso,69.65,18.96,Europe/Oslo"))
    days = pd.read_csv(summary.written["days.csv"], parse_dates=["sunrise", "sunset"])
    # As almanacs give them.
    for name, times in (("sunrise", ["04:43", "07:00"]), ("sunset", ["21:21", "16:54"])):
        expected = pd.to_datetime([f"2024-06-21 {time}" for time in times])
        assert (abs(days[name][:2] - expected) < timedelta(minutes=2)).all()
        assert days[name][2:].isna().all()
    assert "The table of sites lacks unplaced." in summary.notes


def test_the_days_of_a_change_of_the_clocks_have_23_and_25_hours(make_results, write_sites):
    starts = [
        datetime(2024, *day) + timedelta(hours=hour) for day in ((3, 30), (10, 26)) for hour in range(72)
    ]
    rows = [(f"a/{number}.wav", start, 0, 3600) for number, start in enumerate(starts)]
    folder = make_results(rows, [(number, 5, "owl", 1) for number in range(len(rows))])
    daily = summarize(folder, write_sites("site,timezone\na,Europe/London")).daily
    assert daily["effort_hours"].tolist() == daily["calls"].tolist() == [24, 23, 24, 1, 23, 25, 24]


def test_verdicts_count(deployment, write_sites):
    say(deployment, ("pine/last.wav", 30, "owl", "no"), ("oak/handled.wav", 2400, "owl", "unsure"))
    say(deployment, ("oak/half.wav", 2000, "owl", "yes"))  # Below the threshold.
    say(
        deployment,
        ("pine/first.wav", 900, "wolf", "yes"),
        ("pine/first.wav", 950, "fox", "yes"),
        chosen="drawn",
    )
    summary = summarize(deployment, write_sites(), "1d")
    assert [history(summary)[site] for site in ("oak", "pine")] == ["1,1,NA,NA,1", "0,NA,NA,NA,0"]
    assert history(summary, "wolf")["pine"] == "1,NA,NA,NA,0"
    assert lines(summary, "totals.csv")[3:5] == ["oak,owl,2.5,4,1.6,1,0", "pine,owl,2,1,0.5,0,1"]
    assert "Not searched for, so these have no tables: fox." in summary.notes


def test_a_confirmed_history_is_na_until_someone_has_listened(deployment, write_sites):
    def oak_and_pine():
        found = history(summarize(deployment, write_sites(), "1d", confirmed=True, classes="owl"))
        return found["oak"], found["pine"]

    assert oak_and_pine() == ("NA,NA,NA,NA,0", "0,NA,NA,NA,NA")
    say(deployment, ("oak/handled.wav", 2400, "owl", "no"), ("pine/last.wav", 30, "owl", "yes"))
    say(deployment, ("oak/overlap.wav", 600, "owl", "yes"), ("oak/handled.wav", 60, "owl", "yes"))
    assert oak_and_pine() == ("NA,1,NA,NA,0", "0,NA,NA,NA,1")
    say(deployment, ("oak/midnight.wav", 600, "owl", "no"))
    assert oak_and_pine()[0] == "0,1,NA,NA,0"


def test_the_queue_of_review_fills_a_confirmed_history(deployment, write_sites):
    session, heard = Session(deployment, Occasions(write_sites(), "1d", "noon")), []
    while items := session.queue("owl", "history", 1)["items"]:
        heard.append(items[0]["score"])
        say(deployment, (items[0]["file"], items[0]["start"], "owl", "yes" if heard[-1] == 0.8 else "no"))
    assert heard == [0.9, 0.8, 0.55]
    summary = summarize(deployment, write_sites(), "1d", "noon", confirmed=True, classes="owl")
    assert [history(summary)[site] for site in ("oak", "pine")] == ["1,NA,NA,0,NA", "0,NA,NA,NA,0"]


def test_the_queue_fills_a_history_below_the_models_threshold(deployment, write_sites):
    session = Session(deployment, Occasions(write_sites(), "1d", threshold=["owl=0.25"]))
    while items := session.queue("owl", "history", 1)["items"]:
        say(deployment, (items[0]["file"], items[0]["start"], "owl", "yes"))
    summary = summarize(deployment, write_sites(), "1d", threshold=0.25, confirmed=True, classes="owl")
    assert [history(summary)[site] for site in ("oak", "pine")] == ["1,1,NA,NA,1", "0,NA,NA,NA,1"]
    with pytest.raises(InputError, match="no score of owl below"):
        Occasions(threshold=0.1).check(session.results)


def test_a_verdict_on_a_weak_candidate_stays_with_it(make_results):
    folder = make_results(
        [("a/1.wav", "2024-05-01", 0, 60)], [(0, 10, "owl", 0.9)], (), [(0, 10.5, "owl", 0.3)]
    )
    say(folder, ("a/1.wav", 10.5, "owl", "no"), ("a/2.wav", 1, "owl", "yes"))
    summary = summarize(folder)
    assert summary.classes["calls"].tolist() == [1]
    assert any("1 verdict is kept but not used" in note and "2.wav" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("threshold", "owls", "frogs"),
    [(0.8, 3, 1), ({"OWL": 0.25}, 6, 2), (["0.7", "owl=0.2"], 7, 1), ("frog=0.95", 5, 0)],
)
def test_thresholds_use_the_stored_scores(deployment, write_sites, threshold, owls, frogs):
    calls = summarize(deployment, write_sites(), threshold=threshold).classes.set_index("label")["calls"]
    assert (calls["owl"], calls["frog"]) == (owls, frogs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.1}, "no score of owl below 0.2"),
        ({"threshold": "owls=0.6"}, "no class 'owls'. Did you mean 'owl'"),
        ({"threshold": "high"}, "--threshold is 'high'"),
        ({"threshold": 80}, "--threshold is '80'"),
        ({"precision": 90}, "--precision is 90"),
        ({"precision": 0.9}, "needs a random sample"),
        ({"classes": ["bat"]}, "--class: the results have no class 'bat'"),
    ],
)
def test_bad_options_are_refused(deployment, options, message):
    with pytest.raises(InputError, match=message):
        summarize(deployment, **options)
    assert not (deployment / "summary").exists()


def test_a_search_counts_only_what_was_confirmed(make_results):
    rows = [(f"{site}/1.wav", "2024-05-01", 0, 60) for site in "abc"]
    folder = make_results(rows, [(0, 3, "owl", 4.0), (0, 9, "owl", 3.0), (1, 3, "owl", 2.0)], kind="search")
    say(folder, ("a/1.wav", 3, "owl", "yes"))
    summary = summarize(folder)
    assert history(summary) == {"a": "1", "b": "NA", "c": "0"}
    assert summary.totals["calls"].tolist() == [1, 0, 0]
    assert summarize(folder, threshold=2.5).totals["calls"].tolist() == [2, 0, 0]


def test_precision_chooses_thresholds_and_corrects_counts(make_results):
    random = np.random.default_rng(0)
    scores = np.concatenate([random.uniform(0.5, 1, 2000), random.uniform(0.5, 0.7, 1000)]).round(4)
    true = random.random(3000) < (scores - 0.45) / 0.55
    rows = [(f"{site}/1.wav", "2024-05-01", 0, 12_000) for site in "ab"]
    calls = [(row // 2000, row * 4, "owl", score) for row, score in enumerate(scores)]
    folder = make_results(rows, [*calls, (0, 1, "frog", 0.6)], thresholds={"owl": 0.5, "frog": 0.5})
    results = open_results(folder)
    owls = results.detections()[:3000]
    heard = sample_order(scores, lots(owls, results.recordings()), 0.5)[:300]
    say(
        folder, *((owls["file"][n], n * 4, "owl", "yes" if true[n] else "no") for n in heard), chosen="random"
    )

    totals = summarize(folder).totals
    overall = precision_estimates(results)["owl"].calls_above(0.5)[0]
    assert totals["calls_corrected"].sum() == pytest.approx(overall, abs=0.1)
    # The second site has low scores, so more of its detections are false.
    assert (totals["calls_corrected"][:2] / [2000, 1000]).tolist() == pytest.approx([0.55, 0.27], abs=0.1)
    assert totals["calls_corrected"][2:].isna().all()
    summary = summarize(folder, precision=0.8)
    chosen = summary.classes.set_index("label")["threshold"]
    assert true[scores >= chosen["owl"]].mean() == pytest.approx(0.8, abs=0.08)
    assert chosen["frog"] == 0.5
    assert any("does not apply to frog" in note for note in summary.notes)


def test_the_intervals_of_sites_cover_their_true_calls():
    random, site, covered = np.random.default_rng(0), np.repeat([0, 1, 2], [2000, 1000, 30]), []
    for _ in range(200):
        scores = random.uniform(0.5, np.array([1, 0.7, 1])[site])
        true = random.random(len(site)) < (scores - 0.45) / 0.55
        order = sample_order(scores, random.random(len(site)), 0.5)
        verdict = np.zeros(len(site), int)
        verdict[order[:300]] = np.where(true[order[:300]], 1, 2)
        estimate = estimate_from("owl", scores, order, np.array(["", "yes", "no"])[verdict], 0.5)
        _, low, high = Calls(Rule(0.5), estimate, site, site, site < 0, scores, verdict).corrected(site, 3).T
        truth = np.bincount(site, true)
        covered.append((low <= truth) & (truth <= high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.04)


def test_a_precision_that_is_never_reached_leaves_the_confirmed_calls(make_results):
    calls = [(0, 4 * number, "owl", 0.6 + number / 100) for number in range(20)]
    folder = make_results([("a/1.wav", "2024-05-01", 0, 100)], calls)
    say(folder, *(("a/1.wav", 4 * n, "owl", "no" if n % 2 else "yes") for n in range(20)), chosen="random")
    found = summarize(folder, precision=0.9).classes.iloc[0]
    assert found[["threshold_from", "calls", "calls_low", "calls_high"]].tolist() == [
        "precision not reached",
        10,
        10,
        10,
    ]


def test_a_model_with_many_classes_has_tables_for_those_found(make_results, monkeypatch):
    thresholds = {f"Genus s{number}": 0.5 for number in range(200)}
    calls = [(0, 0, "Genus s7", 0.9), (0, 3, "Genus s7", 0.9), (0, 0, "Genus s3", 0.9)]
    rows = [("a/1.wav", "2024-05-01", 0, 60)]
    folder = make_results(rows, calls, thresholds=thresholds, common_names={"Genus s9": "Rare Owl"})
    assert summarize(folder).classes["label"].tolist() == ["Genus s7", "Genus s3"]
    assert history(summarize(folder, classes="rare owl"), "Genus s9") == {"a": "0"}

    monkeypatch.setattr(survey, "MAX_ROWS", 24)
    summary = summarize(folder)
    assert set(pd.read_csv(summary.written["hourly.csv"])["label"]) == {"Genus s7"}
    assert any(note.startswith("hourly.csv has only the 1 commonest") for note in summary.notes)
    monkeypatch.setattr(survey, "MAX_HISTORY_CELLS", 47)
    with pytest.raises(InputError, match="over the limit of 47 cells"):
        summarize(folder)


def test_a_clock_that_was_reset_is_pointed_out(make_results):
    summary = summarize(make_results([("a/1.wav", "2000-01-01", 0, 60), ("a/2.wav", "2024-05-01", 0, 60)]))
    assert summary.daily["date"].tolist() == ["2000-01-01", "2024-05-01"]
    assert any("between 2000-01-01 and 2024-05-01" in note for note in summary.notes)


def test_a_new_summary_replaces_the_last_but_no_file_of_the_users(deployment, make_results):
    folder = summarize(deployment).folder
    (folder / "mine.csv").write_text("mine", "utf-8")
    (folder / "daily.csv").write_text("edited", "utf-8")
    summary = summarize(deployment, occasion="1d", classes="owl")
    assert [path.name for path in folder.glob("history*")] == ["history-owl.csv"]
    assert [(folder / name).read_text("utf-8") for name in ("mine.csv", "daily.csv")] == ["mine", "edited"]
    assert summary.written["daily.csv"].name == "daily-2.csv"
    assert "daily-2.csv" in summary.written["summary.html"].read_text("utf-8")
    make_results([("a/1.wav", None, None, 60)], owner="another model")
    assert summarize(deployment / "detections-2.csv").folder.name == "summary-2"


def test_names_stay_text(make_results, awkward_names):
    names = [*awkward_names, 'a,"b"\nc', "@SUM(1)", "../up", "Owl", "owl"]
    rows = [(f"{name}/=x.wav", "2024-05-01", 0, 60) for name in names]
    calls = [(number, 0, name, 0.9) for number, name in enumerate(names)]
    summary = summarize(make_results(rows, calls, [(1, 50, 60, 0)], thresholds=dict.fromkeys(names, 0.5)))
    assert len({name.casefold() for name in summary.classes["history"]}) == len(names)
    assert {path.parent for path in summary.written.values()} == {summary.folder}
    for path in summary.folder.glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            header, *cells = csv.reader(file)
        assert not any(cell.startswith(("=", "@")) for row in [header, *cells] for cell in row)
        if header[0] == "site":
            assert {from_text_cell(row[0]) for row in cells} == set(names)
    assert "<script" not in summary.written["summary.html"].read_text("utf-8")


@pytest.mark.parametrize(
    ("rows", "calls", "text"),
    [
        ([("a/1.wav", None, None, 60)], [(0, 0, "owl", 0.9)], "No recording has a start time"),
        ([("a/1.wav", "2024-05-01", None, 60)], [], "No call was counted"),
        ([("a/1.wav", "2024-05-01", None, 0)], [], "No effort at a, so every count"),
    ],
)
def test_the_page_of_empty_results(make_results, rows, calls, text):
    summary = summarize(
        make_results(rows, calls, thresholds={f"c{n}": 0.5 for n in range(200)} | {"owl": 0.5})
    )
    assert text in summary.written["summary.html"].read_text("utf-8")
    assert summary.totals["calls"].sum() == len(calls)
    assert all(len(pd.read_csv(path).columns) for path in summary.folder.glob("*.csv"))


def test_the_command_writes_a_page_that_stands_alone(deployment, write_sites, tmp_path):
    words = ["summarize", deployment, "--sites", write_sites(), "--class", "owl", "--threshold", "owl=0.6"]
    result = CliRunner().invoke(
        cli.app, [*map(str, words), "--day-start", "noon", "--out", str(tmp_path / "out")]
    )
    assert "4 calls in 4.5 h at 4 sites" in result.output
    page = (tmp_path / "out" / "summary.html").read_text("utf-8")
    assert page.count('<img src="data:image/png;base64,iVBOR') == page.count("<summary>Table</summary>") == 4
    assert all((tmp_path / "out" / name).exists() for name in re.findall(r'<a href="([^"]*)"', page))
    assert "http" not in re.sub(r'"data:[^"]*"|http-equiv', "", page) and str(tmp_path) not in page

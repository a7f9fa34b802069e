import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bioacoustic.data.results.verdicts import (
    LOG,
    TABLE,
    add_verdicts,
    drawn_calls,
    read_verdicts,
    verdicts_of,
)
from bioacoustic.errors import InputError


def row(start, verdict="yes", **cells):
    usual = {"file": "a.wav", "start": start, "end": start + 0.004, "label": "bat", "checksum": "9-0a"}
    return usual | {"verdict": verdict} | cells


def said(folder):
    verdicts = read_verdicts(folder)
    return dict(zip(verdicts["start"], verdicts["verdict"], strict=True))


def opened(folder):
    return pd.read_csv(folder / TABLE, encoding="utf-8-sig")


def save(folder, sheet, **options):
    sheet.to_csv(folder / TABLE, index=False, **options)


def test_the_latest_verdict_stands_and_an_empty_one_takes_it_back(tmp_path):
    assert read_verdicts(tmp_path).empty
    add_verdicts(tmp_path, [row(1), row(2), row(3, call_start=3.001, call_end=3.003)])
    add_verdicts(tmp_path, [row(1, "no"), row(2, "")])
    assert said(tmp_path) == {3: "yes", 1: "no"}
    assert read_verdicts(tmp_path)["call_start"].tolist() == [3.001, 1]
    assert opened(tmp_path)["verdict"].tolist() == ["yes", "no"]


@pytest.mark.parametrize("lost", [TABLE, LOG])
def test_either_file_alone_holds_every_verdict(tmp_path, awkward_names, lost):
    add_verdicts(tmp_path, [row(n, label=name, file=name) for n, name in enumerate(awkward_names)])
    assert "'=1+1" in (tmp_path / TABLE).read_text("utf-8")
    (tmp_path / lost).unlink()
    add_verdicts(tmp_path, [row(99)])
    assert read_verdicts(tmp_path)["label"].tolist() == [*awkward_names, "bat"]


@pytest.mark.parametrize(
    "options",
    [{}, {"sep": ";", "decimal": ",", "float_format": "%.2f"}, {"sep": "\t", "float_format": "%.0f"}],
)
def test_a_spreadsheet_that_was_open_all_along_adds_its_edits_and_loses_nothing(tmp_path, options):
    starts = [1.2341, 1.2349, 3.5678, 4.5678]
    add_verdicts(tmp_path, [row(start, score=0.12345) for start in starts])
    sheet = opened(tmp_path).assign(note="")
    add_verdicts(tmp_path, [row(5), row(3.5678, "unsure")])
    sheet.loc[1, ["verdict", "note"]] = "N", "a cricket"
    sheet.loc[9, ["file", "start", "end", "label", "verdict"]] = "a.wav", 8, 9, "bat", "y"
    save(tmp_path, sheet.drop(index=3)[::-1], **options)
    expected = {1.2341: "yes", 1.2349: "no", 3.5678: "unsure", 4.5678: "yes", 5: "yes", 8: "yes"}
    assert said(tmp_path) == expected

    add_verdicts(tmp_path, [row(8, "no", end=9)])
    assert opened(tmp_path).set_index("start").loc[1.2349, ["note", "score"]].tolist() == [
        "a cricket",
        0.12345,
    ]
    sheet.loc[1, "verdict"] = "yes"
    save(tmp_path, sheet.drop(index=0), **options)
    del expected[1.2341]
    assert said(tmp_path) == expected | {1.2349: "yes", 8: "no"}


def test_a_spreadsheet_may_drop_columns_and_zeros(tmp_path):
    add_verdicts(tmp_path, [row(1, label="007", freq_min=5, freq_max=9)])
    save(tmp_path, opened(tmp_path).drop(columns=["freq_min", "checksum"]).assign(verdict="no"))
    assert read_verdicts(tmp_path)[["label", "verdict", "freq_min"]].to_numpy().tolist() == [["007", "no", 5]]


def test_names_survive_an_old_encoding_and_other_accents(tmp_path):
    add_verdicts(tmp_path, [row(1, file="été.wav", label="鲸鱼"), row(2, file="été.wav", label="Tawny owl")])
    before, text = read_verdicts(tmp_path), (tmp_path / TABLE).read_text("utf-8-sig")
    for saved in (
        text.encode("cp1252", "replace"),
        text.replace("é", "e\u0301").replace(" ", "\xa0").encode(),
    ):
        (tmp_path / TABLE).write_bytes(saved)
        pd.testing.assert_frame_equal(read_verdicts(tmp_path), before)


def test_a_table_of_only_five_columns_changes_verdicts_and_removes_none(tmp_path):
    add_verdicts(tmp_path, [row(1, end=1.0043), row(2)])
    (tmp_path / TABLE).write_text(
        "File;Start;End;Species;Verdict\na.wav;1;1,004;bat;NO\na.wav;7;8;bat;\n", "utf-8"
    )
    assert said(tmp_path) == {1: "no", 2: "yes"}
    add_verdicts(tmp_path, [row(3)])
    assert said(tmp_path) == {1: "no", 2: "yes", 3: "yes"}
    assert opened(tmp_path)["start"].tolist() == [2, 1, 7, 3]


def test_a_save_that_was_cut_short_removes_nothing(tmp_path):
    add_verdicts(tmp_path, [row(1), row(2), row(3)])
    whole = (tmp_path / TABLE).read_bytes()
    line_ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")]
    for length in (*range(0, len(whole), 3), *line_ends):
        (tmp_path / TABLE).write_bytes(whole[:length])
        add_verdicts(tmp_path, [])
        assert len(read_verdicts(tmp_path, edits=False)) == 3, whole[:length]


@pytest.mark.parametrize(
    ("rows", "left", "note"),
    [
        ([0, 1], 4, "lacks the rows of 2 verdicts"),
        ([3, 1], 4, "still count"),
        ([1, 3], 2, "withdrew 2 verdicts"),
    ],
)
def test_what_became_of_missing_rows_is_said(tmp_path, rows, left, note):
    add_verdicts(tmp_path, [row(start) for start in range(4)])
    sheet, notes = opened(tmp_path), []
    save(tmp_path, sheet.iloc[rows])
    assert len(read_verdicts(tmp_path, notes=notes)) == left and note in "".join(notes)
    add_verdicts(tmp_path, [])
    save(tmp_path, sheet)
    assert len(read_verdicts(tmp_path)) == 4


def test_a_row_given_another_class_replaces_the_old_one_in_a_sorted_table(tmp_path):
    add_verdicts(tmp_path, [row(1), row(2)])
    save(tmp_path, opened(tmp_path).assign(label=["bat", "moth"])[::-1])
    assert read_verdicts(tmp_path)["label"].tolist() == ["bat", "moth"]


def test_a_typo_is_named_and_the_table_is_left_alone_until_it_is_mended(tmp_path):
    add_verdicts(tmp_path, [row(1)])
    sheet = opened(tmp_path)
    save(tmp_path, sheet.assign(verdict="yse"))
    assert "line 2: verdict is 'yse'" in add_verdicts(tmp_path, [row(2)])
    with pytest.raises(InputError, match="line 2"):
        read_verdicts(tmp_path)
    assert opened(tmp_path)["verdict"].tolist() == ["yse"]
    save(tmp_path, sheet.assign(verdict="no"))
    assert said(tmp_path) == {1: "no", 2: "yes"}


def test_a_full_disk_refuses_the_verdict_and_keeps_the_others(tmp_path, monkeypatch, full_disk):
    add_verdicts(tmp_path, [row(1)])
    with full_disk(tmp_path.name):
        assert "No space" in add_verdicts(tmp_path, [row(2)])

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(os, "fsync", full)
        add_verdicts(tmp_path, [row(3)])
    assert said(tmp_path) == {1: "yes", 2: "yes"}
    assert add_verdicts(tmp_path, []) == "" and len(opened(tmp_path)) == 2


def test_a_kill_in_the_middle_of_a_write_loses_only_what_was_not_yet_taken(tmp_path):
    add_verdicts(tmp_path, [row(1)])
    with (tmp_path / LOG).open("ab") as log:
        log.write(b'\n{"format": 1, "revision": "r1", "rows": [{"file": "a.w')
    add_verdicts(tmp_path, [row(2)])
    (tmp_path / TABLE).unlink()
    assert said(tmp_path) == {1: "yes", 2: "yes"}


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda start: add_verdicts(tmp_path, [row(start)]), range(9)))
    assert sorted(opened(tmp_path)["start"]) == sorted(said(tmp_path)) == list(range(9))


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from(["page", "open", "edit"]), st.integers(0, 3)), min_size=4, max_size=9)
)
def test_the_last_answer_stands_in_any_order_of_page_and_spreadsheet(tmp_path_factory, steps):
    folder, expected = tmp_path_factory.mktemp("verdicts"), {0: "yes", 1: "yes"}
    add_verdicts(folder, [row(0), row(1)])
    sheet = opened(folder)
    for action, start in steps:
        if action == "page":
            expected[start] = "unsure"
            add_verdicts(folder, [row(start, "unsure")])
        elif action == "open":
            sheet = opened(folder)
        elif (own := sheet["start"] == start).any():
            sheet.loc[own, "verdict"] = expected[start] = (
                "yes" if (sheet["verdict"][own] == "no").all() else "no"
            )
            save(folder, sheet)
            add_verdicts(folder, [])
    assert said(folder) == expected


@pytest.mark.parametrize("wrong", [{"verdict": "maybe"}, {"end": 0.5}, {"label": ""}, {"start": np.nan}])
def test_a_wrong_verdict_stores_none_of_its_batch(tmp_path, wrong):
    with pytest.raises(InputError, match="A verdict"):
        add_verdicts(tmp_path, [row(0), row(1) | wrong])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("verdict", "spans", "expected"),
    [
        ("yes", [(10, 12), (10.1, 12)], ["yes", ""]),  # Its own detection, and no other.
        ("yes", [(10.3, 12.2), (10.9, 12.4)], ["yes", ""]),  # Another model's box for the same call.
        ("yes", [(9, 15)], ["yes"]),
        ("yes", [(10.6, 11.0)], [""]),  # It may be another sound beside the call.
        ("no", [(10.1, 10.3), (11, 11.2), (11.9, 13), (9, 15)], ["no", "no", "", ""]),
        ("unsure", [(10.04, 11.96), (20, 22)], ["unsure", ""]),
    ],
)
def test_which_detections_a_verdict_is_about(tmp_path, verdict, spans, expected):
    add_verdicts(tmp_path, [row(10, verdict, end=12)])
    own = pd.DataFrame(spans, columns=["start", "end"]).assign(file="a.wav", label="bat")
    detections = pd.concat([own, own.assign(file="b.wav"), own.assign(label="owl")], ignore_index=True)
    assert verdicts_of(detections, read_verdicts(tmp_path)).tolist() == expected + [""] * 2 * len(spans)


def test_times_typed_with_fewer_digits_find_their_detection(tmp_path):
    (tmp_path / TABLE).write_text("file,start,end,label,verdict\na.wav,1.23,1.24,bat,yes\n", "utf-8")
    detections = pd.DataFrame(
        {"file": "a.wav", "label": "bat", "start": [1.2331, 1.25], "end": [1.2362, 1.254]}
    )
    assert verdicts_of(detections, read_verdicts(tmp_path)).tolist() == ["yes", ""]


def test_a_drawn_call_that_is_later_detected_counts_once(tmp_path):
    add_verdicts(tmp_path, [row(1, chosen="drawn"), row(2, chosen="drawn"), row(3, chosen="best")])
    verdicts = read_verdicts(tmp_path)
    assert drawn_calls(verdicts)["start"].tolist() == [1, 2]
    assert drawn_calls(verdicts, pd.DataFrame([row(2.0005), row(3)]))["start"].tolist() == [1]


def test_stored_verdicts_of_format_1_open(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures" / "verdicts-1", tmp_path / "results")
    assert said(folder) == {1.5: "no", 4.25: "yes", 9: "unsure"}
    (folder / LOG).write_text('{"format": 2}', "utf-8")
    with pytest.raises(InputError, match="later version"):
        read_verdicts(folder)

import os

import numpy as np
import pytest
import soundfile

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.event_windows import read_event_windows
from bioacoustic.data.readers.load import load_clips
from bioacoustic.data.readers.recordings import is_annotated, read_recordings
from bioacoustic.errors import InputError

RATE = 2000


@pytest.fixture
def make(tmp_path):
    """Writes files: a number is a recording of that many seconds. Gives settings for the folder."""

    def make(files, path="", **settings):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                (tmp_path / name).write_text(content, encoding="utf-8")
            else:
                soundfile.write(tmp_path / name, np.zeros(round(content * RATE)), RATE)
        return DataSettings(path=str(tmp_path / path), **settings)

    return make


def labelled(settings):
    return read_recordings(settings).events[["file", "label"]].values.tolist()


def test_auto_takes_raven_and_audacity_files_for_annotations_but_not_tables_or_detections(make):
    files = {"owl/a.wav": 1, "README.txt": "Owls.", "clips.csv": "file,start,end,label\nowl/a.wav,0,1,owl\n"}
    assert not is_annotated(make(files | {"owl/a.detections.txt": "0\t1\towl\n"}))
    assert not is_annotated(make({}, "clips.csv"))
    assert is_annotated(make({}, "clips.csv", task="detect"))
    assert is_annotated(make({"owl/a.txt": "0\t1\towl\n"}))
    assert not is_annotated(make({}, task="classify"))


def test_annotation_files_find_their_recordings_by_name(make):
    files = {"a.wav": 5, "a_b.wav": 5, "x/c.flac": 5, "y/c.flac": 5}
    names = ["a.Table.1.selections.txt", "A_B_checked.txt", "x/c.flac.txt", "y/labels/c.txt"]
    settings = make(files | {name: f"1\t2\tcall{number}\n" for number, name in enumerate(names)})
    assert labelled(settings) == [
        ["a.wav", "call0"],
        ["a_b.wav", "call1"],
        ["x/c.flac", "call2"],
        ["y/c.flac", "call3"],
    ]


def test_a_numbered_annotation_file_is_not_given_to_a_recording_with_a_shorter_name(make):
    with pytest.raises(InputError, match=r"a_2\.txt: its name does not begin"):
        read_recordings(make({"a.wav": 5, "b.wav": 5, "a_2.txt": "1\t2\tcall\n"}))


def test_paths_from_another_computer_are_matched_by_their_last_folders(make):
    files = {"x/a.wav": 5, "y/a.wav": 5, "t.csv": "file,start,end,label\nD:\\field\\y\\a.WAV,1,2,owl\n"}
    assert labelled(make(files, "t.csv")) == [["y/a.wav", "owl"]]
    with pytest.raises(InputError, match="could describe any of"):
        read_recordings(make({"t.csv": "file,start,end,label\na.wav,1,2,owl\n"}, "t.csv"))


def test_a_missing_recordings_events_do_not_go_to_its_namesake(make):
    with pytest.raises(InputError, match="but only"):
        read_recordings(make({"x/a.wav": 5, "t.csv": "file,start,end\nx/a.wav,1,2\ny/a.wav,3,4\n"}, "t.csv"))


def test_recordings_may_be_in_another_folder(make, tmp_path):
    settings = make(
        {"audio/a.wav": 5, "labels/a.txt": "1\t2\towl\n"}, "labels", audio=str(tmp_path / "audio")
    )
    assert labelled(settings) == [["a.wav", "owl"]]


def test_only_recordings_that_were_listened_to_are_background(make):
    files = {"a.wav": 20, "a.txt": "1\t2\towl\n", "quiet.wav": 20, "quiet.txt": "", "unheard.wav": 20}
    clips, _ = read_event_windows(make(files))
    assert set(clips.table["file"]) == {"a.wav", "quiet.wav"}
    assert any("unheard.wav" in note for note in clips.notes)

    table = {"t.csv": "file,start,end,label\na.wav,1,2,owl\nunheard.wav,,,\n"}
    assert set(read_event_windows(make(table, "t.csv"))[0].table["file"]) == {"a.wav", "unheard.wav"}


def test_detections_and_predictions_among_annotations_are_not_read(make):
    files = {"a.wav": 9, "a.txt": "1\t2\towl\n", "a.detections.txt": "5\t6\tguess\n"}
    files["README.txt"] = "Owls, recorded in May."
    files["run/predictions.csv"] = "file,start,end,label,predicted\na.wav,3,4,guess,guess\n"
    assert labelled(make(files)) == [["a.wav", "owl"]]


def test_missing_and_unreadable_recordings_are_refused_together_or_skipped(make):
    files = {"a.wav": 5, "b.wav": "not audio", "t.csv": "file,start,end\na.wav,1,2\nb.wav,1,2\nc.wav,1,2\n"}
    with pytest.raises(InputError, match=r"(?s)c\.wav.*b\.wav.*skip_bad_files"):
        read_recordings(make(files, "t.csv"))
    assert labelled(make({}, "t.csv", skip_bad_files=True)) == [["a.wav", "call"]]


def test_an_event_past_the_end_of_its_recording_is_refused(make):
    with pytest.raises(InputError, match=r"line 2: an event starts at 900 s, but a\.wav ends at 5 s"):
        read_recordings(make({"a.wav": 5, "a.txt": "1\t2\towl\n900\t901\towl\n"}))


def test_labels_are_renamed_and_the_rest_come_from_a_setting_or_the_file_name(make):
    files = {"a.wav": 9, "a_allowl.txt": "1\t2\tn\n3\t4\t0.93\n5\t6\t\n"}
    rename = {"n": "background"}
    assert [label for _, label in labelled(make(files, labels=rename))] == ["background", "0.93", "ignore"]
    assert [label for _, label in labelled(make({}, labels=rename, other_labels="x"))] == [
        "background",
        "x",
        "x",
    ]
    by_name = make({}, labels=rename, label_pattern=r"_all(\w+)")
    assert [label for _, label in labelled(by_name)] == ["background", "owl", "owl"]


def test_scores_are_not_taken_for_classes(make):
    with pytest.raises(InputError, match="look like a detector's scores"):
        read_recordings(make({"a.wav": 9, "a.txt": "".join(f"{n}\t{n + 1}\t0.9{n}\n" for n in range(7))}))


def test_events_on_another_channel_are_not_learned_from_this_one(make):
    files = {"a.wav": 9, "a.txt": "Selection\tChannel\tBegin Time (s)\tEnd Time (s)\n1\t2\t1\t2\n"}
    with pytest.raises(InputError, match=r"data\.channel"):
        read_recordings(make(files))


def test_windows_hold_whole_calls_or_background_and_parts_have_no_weight(make):
    files = {"a.wav": 30, "a.txt": "10\t11\towl\n10.2\t11\tfrog\n20\t21\tignore\n", "b.wav": 5.1, "b.txt": ""}
    clips, settings = read_event_windows(make(files, window=2))
    windows = clips.table[clips.table["file"] == "a.wav"].set_index("start")

    assert (clips.classes, clips.multilabel, settings.hop) == (["frog", "owl"], True, 0.5)
    assert windows.loc[windows["label"] != "", "label"].to_dict() == dict.fromkeys([9, 9.5, 10], "frog; owl")
    assert windows.index[windows["weight"] == 0].tolist() == [8.5, 10.5]
    assert not ((windows.index > 18) & (windows.index < 21)).any()
    assert clips.table["end"].iloc[-1] == 5.1
    assert clips.table["group"].equals(clips.table["file"])


def test_partly_annotated_recordings_give_only_marked_background(make):
    files = {"a.wav": 60, "a.txt": "10\t11\towl\n30\t34\tbackground\n"}
    table = read_event_windows(make(files, window=2, annotated="partly"))[0].table
    background = table[(table["label"] == "") & (table["weight"] > 0)]
    assert background["start"].tolist() == [29.5, 30, 30.5, 31, 31.5, 32, 32.5]
    with pytest.raises(InputError, match="partly annotated, so there is nothing to tell them from"):
        read_event_windows(make({"a.txt": "10\t11\towl\n"}, annotated="partly"))


def test_sampled_background_stands_for_all_of_it(make):
    files = {"a.wav": 200, "a.txt": "10\t11\towl\n150\t151\tbackground\n", "b.wav": 200, "b.txt": ""}
    every, _ = read_event_windows(make(files))
    some, _ = read_event_windows(make({}, max_background=80))
    assert (some.weights > 1).sum() == 80
    assert some.weights.sum() == pytest.approx(every.weights.sum())
    assert some.targets.sum() == every.targets.sum()
    assert 150 in some.table["start"].to_numpy()


def test_window_and_band_come_from_the_calls_unless_given(make):
    files = {
        "a.wav": 30,
        "t.csv": "file,start,end,freq_min,freq_max\na.wav,1,2.3,70,250\na.wav,9,10.1,90,260\n",
    }
    _, chosen = read_event_windows(make(files, "t.csv"))
    assert (chosen.window, chosen.low_hz, chosen.high_hz) == (1.5, 60, 300)
    _, given = read_event_windows(make({}, "t.csv", window=3, low_hz=0, high_hz=800))
    assert (given.window, given.low_hz, given.high_hz) == (3, 0, 800)


def test_point_labels_give_windows_around_them(make):
    clips, settings = read_event_windows(make({"a.wav": 30, "a.txt": "10\t10\tclick\n"}))
    calls = clips.table[clips.targets[:, 0]]
    assert settings.window == 1
    assert len(calls) == 3 and ((calls["start"] < 10) & (calls["end"] > 10)).all()


def test_groups_and_folds_come_from_columns_or_names(make):
    files = {
        "s1_a.wav": 9,
        "s2_a.wav": 9,
        "t.csv": "file,start,end,day,fold\ns1_a.wav,1,2,mon,1\ns2_a.wav,1,2,tue,2\n",
    }
    table = read_event_windows(make(files, "t.csv", group="day"))[0].table
    assert set(zip(table["group"], table["fold"], strict=True)) == {("mon", "1"), ("tue", "2")}
    table = read_event_windows(make({}, "t.csv", group_pattern=r"(s\d)", fold="none"))[0].table
    assert set(table["group"]) == {"s1", "s2"} and "fold" not in table


def test_one_recording_is_divided_into_stretches_that_share_no_audio(make):
    labels = "".join(f"{start}\t{start + 1}\towl\n" for start in range(3, 100, 10))
    clips, _ = read_event_windows(make({"a.wav": 100, "a.txt": labels}))
    spans = clips.table[clips.weights > 0].groupby("group").agg({"start": "min", "end": "max"})
    assert len(spans) == 5
    assert (spans["start"].to_numpy()[1:] >= spans["end"].to_numpy()[:-1]).all()
    assert any("in one recording" in note for note in clips.notes)


def test_a_detector_without_data_gets_the_demo():
    clips, settings = read_event_windows(DataSettings(task="detect"))
    assert clips.classes == ["dolphin_clicks", "sperm_whale_clicks"]
    assert settings.path is None and clips.table["group"].nunique() == 3


def test_reviewed_raven_tables_read_as_the_guide_says(shared_data):
    labels = {"c": "call", "calls": "call", "n": "background", "noise": "background", "u": "ignore"}
    settings = DataSettings(
        path=str(shared_data / "humpback"), label_pattern="_all(calls|noise)", labels=labels
    )
    assert is_annotated(settings)
    counts = read_recordings(settings).events["label"].value_counts().to_dict()
    assert counts == {"call": 46, "background": 66, "ignore": 4}


def test_recordings_are_grouped_by_folder_level(make):
    files = {f"{site}.wav": 9 for site in ("north/a", "north/b", "south/c")}
    files |= {name.replace(".wav", ".txt"): "1\t2\towl\n" for name in files}
    recordings = read_recordings(make(files, group_level=1)).recordings
    assert recordings["group"].tolist() == ["north", "north", "south"]
    with pytest.raises(InputError, match=r"data\.label_level is for clips"):
        read_recordings(make({}, label_level=1))


@pytest.mark.parametrize("setting", [{"other_labels": "owl"}, {"label_pattern": r"_all(\w+)"}])
def test_background_and_ignore_are_not_renamed_unless_listed(make, setting):
    files = {"a.wav": 9, "a_allowl.txt": "1\t2\thoot\n3\t4\tBackground\n5\t6\tignore\n"}
    assert [label for _, label in labelled(make(files, **setting))] == ["owl", "background", "ignore"]


def test_only_a_true_copy_in_the_data_folder_comes_before_an_absolute_path(make, tmp_path):
    rows = "".join(f"{tmp_path / 'card' / name},1,2\n" for name in ("a.wav", "b.wav", "c.wav"))
    files = {"card/a.wav": 5, "card/b.wav": 5, "card/c.wav": 5, "checked/a.wav": 5, "checked/b.wav": 6}
    data = read_recordings(make(files | {"checked/t.csv": f"file,start,end\n{rows}"}, "checked"))
    assert set(data.recordings["file"]) == {
        "a.wav",
        *((tmp_path / "card" / n).as_posix() for n in ("b.wav", "c.wav")),
    }


def test_another_recorders_file_of_the_same_name_size_and_time_is_no_copy(make, tmp_path):
    theirs = tmp_path / "south" / "a.wav"
    table = f"file,start,end\n{theirs},1,2\n"
    settings = make({"north/a.wav": 5, "south/a.wav": 5, "north/t.csv": table}, "north")
    soundfile.write(theirs, np.full(5 * RATE, 0.1), RATE)
    for path in tmp_path.rglob("a.wav"):
        os.utime(path, (1e9, 1e9))
    assert read_recordings(settings).events["file"].tolist() == [theirs.as_posix()]


@pytest.mark.parametrize("column", ["label", "group", "fold"])
@pytest.mark.parametrize("task", ["classify", "detect"])
def test_a_failed_formula_becomes_no_class_group_or_fold(make, column, task):
    cells = {"label": "owl", "group": "north", "fold": "1", "notes": "#NAME?"}
    rows = [",".join(row) for row in (cells, cells.values(), (cells | {column: "#REF!"}).values())]
    table = "file,start,end,{}\na.wav,1,2,{}\na.wav,3,4,{}\n".format(*rows)
    with pytest.raises(InputError, match=f"line 3: {column} is '#REF!'"):
        load_clips(make({"a.wav": 5, "t.csv": table}, "t.csv", task=task))


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_groups_from_two_places_are_refused(make, task):
    files = {"a.wav": 5, "t.csv": "file,start,end,label,site\na.wav,1,2,owl,north\n"}
    with pytest.raises(InputError, match=r"data\.group and data\.group_pattern each say"):
        load_clips(make(files, "t.csv", task=task, group="site", group_pattern="(.)"))


def test_a_row_that_names_no_recording_is_refused_by_its_line(make):
    with pytest.raises(InputError, match="line 3: there is no recording 'Total'"):
        read_recordings(make({"a.wav": 5, "t.csv": "file,start,end\na.wav,1,2\nTotal,,\n"}, "t.csv"))


def test_the_audio_folder_may_be_reached_through_a_parent(make, tmp_path, monkeypatch):
    files = {"audio/north/a.wav": 5, "labels/a.txt": "1\t2\towl\n"}
    settings = make(files, "labels", audio="../audio", group_level=1)
    monkeypatch.chdir(tmp_path / "labels")
    data = read_recordings(settings)
    assert data.recordings[["file", "group"]].values.tolist() == [["north/a.wav", "north"]]
    assert data.notes == []

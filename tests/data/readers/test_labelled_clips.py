import os
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers import labelled_clips
from bioacoustic.errors import InputError
from bioacoustic.storage import write_csv


@pytest.fixture
def folder(tmp_path):
    def read(*names, **settings):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return labelled_clips.read_clips(DataSettings(**{"path": str(tmp_path), **settings}))

    return read


@pytest.fixture
def table(tmp_path, folder):
    def read(text, *names, **settings):
        (tmp_path / "clips.csv").write_text(text, encoding="utf-8")
        return folder(*names, path=str(tmp_path / "clips.csv"), **settings)

    return read


def column(clips, name):
    return clips.table[name].tolist()


def said(clips):
    return " ".join(clips.notes)


def test_a_folder_per_class(folder, tmp_path):
    beluga = unicodedata.normalize("NFD", "Béluga, white")
    clips = folder("007/deep/a.WAV", f"{beluga}/b.flac", "007/._a.wav", "007/log.txt", "loose.wav")
    assert column(clips, "file") == ["007/deep/a.WAV", f"{beluga}/b.flac"]
    assert clips.classes == column(clips, "label") == ["007", "Béluga, white"]
    assert clips.targets.tolist() == [[True, False], [False, True]]
    assert Path(column(clips, "path")[0]) == tmp_path.resolve() / "007/deep/a.WAV"
    assert list(clips.table) == ["file", "path", "start", "end", "label"]
    assert "left out: loose.wav" in said(clips)


@pytest.mark.parametrize(
    ("settings", "labels", "groups"),
    [
        ({"group_level": 1}, ["orca", "seal"], ["north", "south"]),
        ({"group_level": 2}, ["north", "south"], ["orca", "seal"]),
        ({"label_level": 2, "group_pattern": r"_(\w+)$"}, ["orca", "seal"], ["x", "y"]),
        ({"label_pattern": r"^(.)_.\.wav", "group_level": 1}, ["a", "b"], ["north", "south"]),
    ],
)
def test_levels_and_patterns(folder, settings, labels, groups):
    clips = folder("north/orca/a_x.wav", "south/seal/b_y.wav", **settings)
    assert (column(clips, "label"), column(clips, "group")) == (labels, groups)


def test_labels_in_the_names_of_a_flat_folder(folder):
    clips = folder(
        "Killer Whale27.wav", "Killer Whale3 (2).wav", "N4_01.wav", "N4_02.wav", "N5-1.wav", "N5 2.wav"
    )
    assert column(clips, "label") == ["Killer Whale"] * 2 + ["N4"] * 2 + ["N5"] * 2
    assert "file's name less its number" in said(clips)


@pytest.mark.parametrize(
    ("names", "settings", "cause"),
    [
        (["notes.txt"], {}, "no audio files"),
        ([f"2021050{day}_0{hour}0000.WAV" for day in "12" for hour in "34"], {}, "no class folders"),
        (["rec1.wav", "rec2.wav"], {}, "no class folders"),
        (["train/orca/a.wav", "test/orca/b.wav"], {}, "data.label_level=2"),
        (["orca/a.wav"], {"label_level": 2}, "no folder at level 2 .* orca/a.wav"),
        (["orca/a.wav"], {"group_pattern": r"(\d+)"}, "finds nothing in 1 of 1 files: orca/a.wav"),
        (["orca/a.wav"], {"label_pattern": "("}, "not a regular expression"),
        (["orca/a.wav"], {"label_pattern": "a"}, "parentheses"),
        (["orca/a.wav"], {"group": "site"}, "data.group is for tables"),
        (["orca/a.wav"], {"label_level": 1, "label_pattern": "(a)"}, "Keep one"),
        ([], {"path": "no such place"}, "does not exist"),
    ],
)
def test_folders_that_are_refused(folder, names, settings, cause):
    with pytest.raises(InputError, match=cause):
        folder(*names, **settings)


@pytest.mark.parametrize("recording", ["a.wav", "audio/a.wav"])
def test_a_folder_with_a_table_and_no_classes_points_to_the_table(folder, tmp_path, recording):
    (tmp_path / "labels.csv").write_text("file,species\na.wav,orca\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"Give that as the data: .*labels\.csv"):
        folder(recording)


def test_one_class_beside_a_recorder_log(folder, tmp_path):
    (tmp_path / "log.csv").write_text("file,battery\na.wav,4.1\n", encoding="utf-8")
    assert folder("orca/a.wav").classes == ["orca"]


def test_a_european_spreadsheet(table, tmp_path):
    top = "Survey;;\nFile Name;Species;Start (s);End (s);Group;Fold\n"
    clips = table(top + "x\\a.wav;NA;0,5;1,25;01;1.0\ngone.wav;1.10;;;02;b", "x/a.wav")
    assert clips.classes == ["1.10", "NA"]
    assert column(clips, "file") == ["x\\a.wav", "gone.wav"]
    assert column(clips, "path") == [str(tmp_path.resolve() / name) for name in ("x/a.wav", "gone.wav")]
    np.testing.assert_array_equal(clips.table[["start", "end"]], [[0.5, 1.25], [np.nan, np.nan]])
    assert (column(clips, "group"), column(clips, "fold")) == (["01", "02"], ["1", "b"])


def test_columns_can_be_chosen_and_ignored(table):
    text = "file,label,call,site,group,fold\na.wav,orca,S1,north,g,0\n"
    clips = table(text, label="Call", group="site", fold="none")
    assert (clips.classes, column(clips, "group"), "fold" in clips.table) == (["S1"], ["north"], False)
    assert "group" not in table(text, group="none").table


def test_a_session_column_is_offered_but_not_used(table):
    clips = table("file,label,session\na.wav,orca,1\n")
    assert "group" not in clips.table
    assert "data.group=session" in said(clips)


def test_a_duration_gives_the_end(table):
    assert column(table("file,label,start,duration\na.wav,orca,2,0.5\n"), "end") == [2.5]
    assert column(table("file,label,offset,duration\na.wav,orca,2,0.5\n"), "end") == [2.5]


def test_audio_in_another_folder(table, tmp_path):
    clips = table("file,label\na.wav,orca\n", "a.wav", "disk/a.wav", audio=str(tmp_path / "disk"))
    assert column(clips, "path") == [str(tmp_path.resolve() / "disk/a.wav")]


@pytest.mark.parametrize(
    "name", ["é.wav", "é", "ORCA/É.WAV", "D:\\2021\\orca\\é.wav", "/Users/kim/orca/é.wav"]
)
def test_files_are_found_under_the_names_that_people_write(table, tmp_path, name):
    real = unicodedata.normalize("NFD", "orca/é.wav")
    assert Path(column(table(f"file,label\n{name},orca\n", real), "path")[0]).samefile(tmp_path / real)


@pytest.mark.parametrize("names", [["a.wav"], ["seal/b.wav"], ["D:\\x\\orca\\b.wav", "D:\\y\\orca\\b.wav"]])
def test_a_missing_file_never_takes_anothers_audio(table, names):
    text = "file,label\n" + "".join(f"{name},x\n" for name in names)
    clips = table(text, "orca/a.wav", "seal/a.wav", "orca/b.wav")
    assert [Path(path).exists() for path in column(clips, "path")] == [False] * len(names)


def test_renaming_and_ignoring_labels(table):
    text = "file,label\na.wav,c\nb.wav,n\nc.wav,u\nd.wav,\n"
    clips = table(text, labels={"c": "call", "u": "ignore", "typo": "x"}, other_labels="noise")
    assert column(clips, "label") == ["call", "noise"]
    assert all(words in said(clips) for words in ["typo", "1 labelled u", "no label are left out: d.wav"])


def test_several_labels_for_a_clip(table):
    text = "file,label\na.wav,seal\nb.wav,seal; orca\na.wav,orca\nc.wav,\nd.wav,seal\nd.wav,seal\n"
    clips = table(text, multilabel=True)
    assert column(clips, "label") == ["orca; seal", "orca; seal", "", "seal"]
    assert clips.targets.tolist() == [[True, True], [True, True], [False, False], [False, True]]
    assert "data.multilabel=true" in said(table(text))
    assert column(table(text), "file") == ["a.wav", "b.wav", "a.wav", "d.wav"]


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("file,who\na.wav,orca", {}, "no `label` column, only file, who"),
        ("thing,label\na.wav,orca", {}, "no `file` column"),
        ("file,label,site\na.wav,orca,1", {"group": "sites"}, "Did you mean 'site'"),
        ("file,label\n", {}, "no rows"),
        ("file,label\na.wav,", {}, "no labelled clips"),
        ("file,label\na.wav,orca\n,seal", {}, "'file' is empty on line 3"),
        ("file,label,group\na.wav,orca,", {}, "data.group=none"),
        ("file,label,start,end\na.wav,orca,2,1", {}, "line 2: a clip must"),
        ("file,label,fold\na.wav,orca,0\na.wav,orca,1", {}, "several folds: a.wav"),
    ],
)
def test_tables_that_are_refused(table, text, settings, cause):
    with pytest.raises(InputError, match=cause):
        table(text, **settings)


def test_a_column_of_identifiers_is_not_taken_for_classes(table, monkeypatch):
    monkeypatch.setattr(labelled_clips, "MAX_CLASSES", 1)
    with pytest.raises(InputError, match=r"Check data\.label"):
        table("file,label\na.wav,1\nb.wav,2\n")


def test_a_hundred_thousand_rows(table):
    text = "file,label,start,group\n" + "".join(
        f"{n // 10}.wav,c{n % 50},{n}.5,{n % 7}\n" for n in range(100_000)
    )
    began = time.process_time()
    assert table(text).targets.shape == (100_000, 50)
    assert time.process_time() - began < 20


def test_real_folder_and_table_agree(shared_data):
    by_folder, by_table = (
        labelled_clips.read_clips(DataSettings(path=str(shared_data / "watkins" / name))).table
        for name in ("audio", "all_clips.csv")
    )
    assert len(by_folder) == 1101
    assert by_folder.set_index("path")["label"].to_dict() == by_table.set_index("path")["label"].to_dict()


def test_onset_and_offset_cut_a_clip(table):
    clips = table("file,label,onset,offset\na.wav,orca,1,2.5\n")
    assert (column(clips, "start"), column(clips, "end")) == ([1], [2.5])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems store every name as Unicode")
def test_names_in_another_encoding_than_the_systems_can_be_written_out(folder, tmp_path):
    clips = folder(os.fsdecode(b"b\xe9luga/\xe9t\xe9.wav"), "orca/a.wav")
    assert clips.classes == [r"b\xe9luga", "orca"]
    assert Path(column(clips, "path")[0]).exists()
    write_csv(tmp_path / "out.csv", clips.table)
    assert len((tmp_path / "out.csv").read_text("utf-8").splitlines()) == 3


def test_a_folder_of_unreviewed_detections_says_how_to_use_them(folder):
    with pytest.raises(InputError, match=r"a\.detections\.selections\.txt.*dawn\.checked\.txt"):
        folder("a.wav", "a.detections.selections.txt")


def test_a_folder_with_a_table_of_times_points_to_detection(folder, tmp_path):
    (tmp_path / "calls.csv").write_text("file,start,end,label\na.wav,1,2,orca\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"calls\.csv.*data\.task=detect"):
        folder("a.wav")


def test_only_files_in_another_folder_than_listed_are_noted(table):
    assert not table("file,label\na.wav,orca\n", "orca/a.wav").notes
    assert said(table("file,label\nD:/x/orca/a.wav,orca\n")).endswith("D:/x/orca/a.wav is orca/a.wav.")


def test_na_is_no_label_where_r_wrote_the_times_as_na_too(table):
    clips = table("file,start,end,label\na.wav,1,2,NA\nb.wav,NA,NA,NA\nc.wav,,,NA\n")
    assert (column(clips, "file"), clips.classes) == (["a.wav", "c.wav"], ["NA"])


def test_kaleidoscopes_rows_as_clips(table):
    header = "FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,AUTO ID,MANUAL ID\n"
    clips = table(header + "x,a.wav,0,1,2,owl,frog\nx,a.wav,0,4,2,owl,\nx,a.wav,1,7,2,owl,owl\n")
    assert clips.table[["file", "start", "end", "label"]].values.tolist() == [["x/a.wav", 1, 3, "frog"]]

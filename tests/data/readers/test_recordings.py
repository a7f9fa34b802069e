"""Which recording a row belongs to, and which rows count. Clips and annotations follow the same rules."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.readers.recordings import read_recordings
from bioacoustic.errors import InputError

RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\tLabel\tConfidence\n"


@pytest.fixture
def make(tmp_path):
    """Writes these tables, and a recording for each other name. Gives settings for `path`."""

    def make(tables, *audio, path="", **settings):
        for name in [*tables, *audio]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if name in tables:
                (tmp_path / name).write_text(tables[name], encoding="utf-8")
            else:
                soundfile.write(tmp_path / name, np.zeros(10_000), 1000)
        return DataSettings(path=str(tmp_path / path), **settings)

    return make


def events(settings):
    return read_recordings(settings).events[["file", "start", "label"]].values.tolist()


def partly(settings):
    return read_recordings(settings).recordings.set_index("file")["partly"].to_dict()


def listed(*names):
    return "file,start,end,label\n" + "".join(f"{name},1,2,owl\n" for name in names)


@pytest.mark.parametrize(
    ("table", "name", "audio"),
    [
        ("t.csv", "a.wav", ["north/a.wav"]),
        ("t.csv", "NORTH\\A.WAV", ["north/a.flac", "south/a.wav"]),
        ("t.csv", "wav/north/a.wav", ["flac/north/a.flac", "flac/south/a.flac"]),
        ("t.csv", "north/a.wav", ["north/2024/a.wav", "south/2024/a.wav"]),
        ("t.csv", "D:\\kim\\north\\a.wav", ["audio/north/a.wav", "audio/south/a.wav", "a.wav"]),
        ("t.csv", "D:\\card\\a.wav", ["audio/a.wav"]),
        ("north/t.csv", "/Users/kim/bats/a.wav", ["north/a.wav", "south/a.wav"]),
        ("annotations/north/t.csv", "a.wav", ["audio/north/a.wav", "audio/south/a.wav", "audio/a.wav"]),
    ],
)
def test_recordings_that_moved_are_found(make, tmp_path, table, name, audio):
    settings = make({table: listed(name)}, *audio, path=table, audio=str(tmp_path))
    assert events(settings) == [[audio[0], 1, "owl"]]
    assert Path(read_clips(settings).table["path"][0]).samefile(tmp_path / audio[0])


@pytest.mark.parametrize(
    ("table", "names", "audio", "root"),
    [
        ("t.csv", ["north/a.wav"], ["south/a.wav"], ""),
        ("t.csv", ["D:\\2024\\north\\a.wav"], ["south/a.wav"], ""),
        ("t.csv", ["/card/north/Data/a.wav"], ["south/Data/a.flac"], ""),
        ("t.csv", ["/card/north/may/a.wav"], ["south/may/a.wav"], ""),
        ("t.csv", ["north/a.wav"], ["south/a.wav"], "south"),
        ("t.csv", ["D:\\north\\a.wav"], ["a.wav", "north/b.wav"], ""),
        ("t.csv", ["D:\\north\\a.wav"], ["south/a.wav", "north/b.wav"], "south"),
        ("t.csv", ["D:\\north\\a.wav", "D:\\south\\b.wav"], ["south/a.wav", "south/b.wav"], "south"),
        ("t.csv", ["D:\\north\\a.wav", "D:\\south\\a.wav"], ["a.wav"], ""),
        ("north/t.csv", ["a.wav"], ["south/a.wav"], ""),
        ("north/t.csv", ["may/a.wav"], ["south/may/a.wav"], ""),
        ("labels/north/t.csv", ["a.wav"], ["audio/south/a.wav", "audio/north/b.wav"], "audio"),
    ],
)
def test_another_sites_recording_is_never_taken(make, tmp_path, table, names, audio, root):
    settings = make({table: listed(*names)}, *audio, path=table, audio=str(tmp_path / root))
    with pytest.raises(InputError, match=r"line 2: there is no recording .* but only"):
        read_recordings(settings)
    assert not Path(read_clips(settings).table["path"][0]).exists()


@pytest.mark.parametrize(
    ("table", "audio"),
    [("north/a.txt", "south/a.wav"), ("north/Label Track.txt", "south/a.wav"), ("240601.txt", "240602.wav")],
)
def test_an_annotation_files_name_does_not_lead_to_another_recording(make, table, audio):
    with pytest.raises(InputError, match="cannot be used"):
        read_recordings(make({table: "1\t2\towl\n"}, audio))


def test_two_sites_tables_do_not_share_one_recording(make):
    with pytest.raises(InputError, match="another table names"):
        read_recordings(make({"n.csv": listed("D:/north/a.wav"), "s.csv": listed("D:/south/a.wav")}, "a.wav"))


def test_a_table_that_is_not_read_is_named_with_the_cause(make):
    cause = r"x/mine\.csv is not read: it has no `start` column, only file, from, to"
    with pytest.raises(InputError, match=cause):
        read_recordings(make({"x/mine.csv": "file,from,to\na.wav,1,2\n"}, "a.wav"))
    assert "x/mine.csv is not read" in read_recordings(make({"t.csv": listed("a.wav")})).notes[0]


@pytest.mark.parametrize("read", [read_recordings, read_clips])
@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("mine.csv", "file,start,end,label,score\na.wav,1,2,owl,0.93\n", {}),
        ("mine.csv", "file,start,end,label,score\na.wav,1,2,owl,0.93\n", {"label_pattern": "(a)"}),
        ("mine.csv", "file;start;end;label;score;verdict\na.wav;1;2;owl;1,0000;\n", {}),
        ("mine.csv", "file,start,end,label,score,checked\na.wav,1,2,owl,0.9,FALSE\n", {}),
        ("mine.csv", "file,start,end,Com_Name,Confidence\na.wav,1,2,Owl,0.8\n", {"label": "Com_Name"}),
        ("a.unchecked.txt", f"{RAVEN}1\t1\t2\towl\t0.9312\n", {}),
        ("a not checked.txt", f"{RAVEN}1\t1\t2\towl\t0.9312\n", {}),
        (
            "b.csv",
            "Start (s),End (s),Common name,Confidence,File\n0,3,Owl,0.81,a.wav\n",
            {"label": "Common name"},
        ),
        ("id.csv", "IN FILE,OFFSET,DURATION,AUTO ID,MANUAL ID\na.wav,1,2,owl,\n", {}),
        ("id.csv", "IN FILE,OFFSET,DURATION,AUTO ID,MANUAL ID\na.wav,1,2,owl,\n", {"label": "AUTO ID"}),
        ("meta.csv", "IN FILE,OFFSET,DURATION,MANUAL ID\na.wav,1,2,\n", {}),
        ("p.csv", "file,predicted,frog,owl\na.wav,owl,0.1,0.9\n", {"label": "predicted"}),
        ("p.csv", "file,label,frog,owl\na.wav,owl,0.1,0.9\n", {}),
    ],
)
def test_unchecked_detections_are_refused(make, read, name, text, settings):
    with pytest.raises(InputError, match=rf"{name}: this is a detector's output.*`verdict`"):
        read(make({name: text}, "a.wav", path=name, **settings))


@pytest.mark.parametrize(
    "tables", [{"a.detections.txt": "1\t2\towl\n"}, {"a.txt": "0\t3\tOwl\t0.81\n"}, {"a.txt": RAVEN}]
)
def test_unchecked_labels_and_a_detectors_empty_table_are_refused(make, tables):
    with pytest.raises(InputError, match="detector's output"):
        read_recordings(make(tables, "a.wav"))


VERDICTS = (
    "file,start,end,label,score,verdict\na.wav,1,2,owl,0.9,Yes\na.wav,3,4,owl,0.8,no\n"
    "a.wav,5,6,owl,0.7,unsure\na.wav,7,8,owl,0.6,\ngone.wav,1,2,owl,0.9,\n"
)


def test_verdicts_say_what_each_row_is(make):
    settings = make({"detections.csv": VERDICTS}, "a.wav", path="detections.csv")
    assert [label for *_, label in events(settings)] == ["owl", "background", "ignore", "ignore"]
    assert partly(settings) == {"a.wav": True}
    assert read_clips(settings).table[["start", "label"]].values.tolist() == [[1, "owl"], [3, "background"]]
    with pytest.raises(InputError, match="line 2: verdict is 'hm'"):
        events(make({"detections.csv": VERDICTS.replace("Yes", "hm")}))


def test_unchecked_rows_do_not_hide_false_alarms_in_an_annotated_recording(make):
    settings = make({"found.csv": VERDICTS.replace("unsure", ""), "a.txt": "0\t1\towl\n"}, "a.wav")
    assert events(settings) == [["a.wav", 0, "owl"], ["a.wav", 1, "owl"], ["a.wav", 3, "background"]]
    assert partly(settings) == {"a.wav": False}


def test_a_raven_table_counts_whole_only_under_a_checked_name(make):
    text = f"{RAVEN}1\t1\t2\towl\t0.9\n2\t3\t4\tbackground\t0.8\n3\t5\t6\towl\t\n"
    whole = make({"a.checked.txt": text}, "a.wav", path="a.checked.txt")
    edits = make({"a.txt": text}, path="a.txt")
    assert [label for *_, label in events(whole)] == ["owl", "background", "owl"]
    assert [label for *_, label in events(edits)] == ["ignore", "background", "owl"]
    assert (partly(whole), partly(edits)) == ({"a.wav": False}, {"a.wav": True})


def test_checked_predictions_are_clips(make):
    text = "file,predicted,frog,owl,correct\na.wav,owl,0.1,0.9,y\nb.wav,owl,0.2,0.8,\n"
    clips = read_clips(make({"p.csv": text}, path="p.csv"))
    assert clips.table[["file", "label"]].values.tolist() == [["a.wav", "owl"]]


@pytest.mark.parametrize("cell", ["3", "high"])
def test_a_persons_confidence_is_no_score(make, cell):
    assert events(make({"a.txt": f"{RAVEN}1\t1\t2\towl\t{cell}\n"}, "a.wav")) == [["a.wav", 1, "owl"]]


@pytest.mark.parametrize("setting", ["fully", "partly"])
def test_a_column_says_how_completely_each_recording_is_annotated(make, setting):
    text = "file,start,end,annotated\na.wav,1,2,Partly\na.wav,3,4,\nb.wav,1,2,fully\nc.wav,1,2,\n"
    settings = make({"t.csv": text}, "a.wav", "b.wav", "c.wav", annotated=setting)
    assert partly(settings) == {"a.wav": True, "b.wav": False, "c.wav": setting == "partly"}


def with_labels(make, labels):
    rows = "".join(f"a.wav,{row / 100},9,{label}\n" for row, label in enumerate(labels))
    return make({"t.csv": f"file,start,end,size\n{rows}"}, "a.wav", path="t.csv", label="size")


@pytest.mark.parametrize("read", [read_recordings, read_clips])
@pytest.mark.parametrize(
    "labels",
    [
        np.linspace(10, 30, 41).round(2),
        np.random.default_rng(0).normal(20, 1, 300).round(1),
        np.arange(2000, 2041),
    ],
)
def test_measurements_are_refused_as_labels(make, read, labels):
    with pytest.raises(InputError, match=r"t\.csv: the labels in 'size' look like measurements.*data\.label"):
        read(with_labels(make, labels))


@pytest.mark.parametrize("codes", [["007", "1", "1.10", "2"], range(50), [f"1.{n}" for n in range(10, 40)]])
def test_numeric_codes_stay_classes(make, codes):
    settings = with_labels(make, [*codes] * 3)
    classes = sorted(map(str, codes))
    assert read_clips(settings).classes == sorted(set(read_recordings(settings).events["label"])) == classes


def test_a_models_own_codes_need_not_repeat(make):
    codes = list(map(str, range(20)))
    assert read_clips(with_labels(make, codes), classes=codes).classes == sorted(codes)

"""A results folder as the data of `fit`."""

import shutil

import pandas as pd
import pytest

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.recordings import is_annotated, read_recordings
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import TABLE, add_verdicts, read_verdicts, verdicts_of
from bioacoustic.errors import InputError


def read(path, **settings):
    return read_recordings(DataSettings(path=str(path), **settings))


def spans(annotations):
    return sorted(annotations.events[["start", "end", "label"]].round(3).itertuples(index=False, name=None))


def test_only_checked_rows_are_learned_from(survey):
    verdicts = survey.verdicts(survey.detections()[:3], ["no", "yes", "unsure"])
    verdicts.loc[1, ["call_start", "call_end", "freq_min"]] = 1.1, 1.3, 850
    add_verdicts(survey.root, verdicts)
    assert is_annotated(DataSettings(path=str(survey.root)))
    for path in (survey.root, survey.root / TABLE, survey.root.parent):
        annotations = read(path)
        assert spans(annotations) == [(0, 0.4, "background"), (1.1, 1.3, "owl"), (2, 2.4, "ignore")]
        assert annotations.calls[["low_hz", "high_hz"]].to_numpy().tolist() == [[850, 1100]]
        assert annotations.recordings["partly"].tolist() == [True]


def test_a_rejection_does_not_deny_another_class_and_one_call_counts_once(survey):
    rows = [(1, 1.4, "owl", "no"), (1, 1.4, "frog", "yes"), (1.05, 1.4, "frog", "yes")]
    rows += [(4, 8, "owl", "no"), (5, 5.4, "frog", "yes")]
    table = pd.DataFrame(rows, columns=["start", "end", "label", "verdict"]).assign(recording=0)
    add_verdicts(survey.root, survey.verdicts(table, table["verdict"]))
    expected = [(1.05, 1.4, "frog"), (4, 5, "background"), (5, 5.4, "frog"), (5.4, 8, "background")]
    assert spans(read(survey.root)) == expected


def test_groups_are_sites_once_three_have_a_call(survey):
    verdicts = survey.verdicts(survey.detections())
    add_verdicts(survey.root, verdicts[:41])
    annotations = read(survey.root)
    assert annotations.recordings["group"].tolist() == annotations.recordings["file"].tolist()
    assert any("Fewer than 3 sites" in note for note in annotations.notes)
    add_verdicts(survey.root, verdicts)
    assert read(survey.root).recordings["group"].tolist() == ["north", "south", "west"]


def test_verdicts_follow_a_move_and_a_rerun_but_never_another_card(survey, tmp_path):
    add_verdicts(survey.root, survey.verdicts(survey.detections()[:2]))
    moved = shutil.move(survey.root.parent, tmp_path / "moved")
    assert read(moved / "results").recordings["path"].tolist() == [
        str(moved / "audio" / "north" / "dawn.wav")
    ]

    survey.root = moved / "results"
    survey.recordings["file"] = ["elsewhere/dawn.wav", survey.recordings["file"][0], "c.wav"]
    results = open_results(survey.write(survey.detections().eval("start = start + 0.05"), "another model"))
    said = verdicts_of(results.detections(), read_verdicts(results))
    assert said.tolist() == ["no", "yes"] + [""] * 58


def test_missing_audio_is_named_and_data_audio_finds_it(survey, tmp_path):
    add_verdicts(survey.root, survey.verdicts(survey.detections()[:2]))
    drive = shutil.move(survey.root.parent / "audio", tmp_path / "drive")
    with pytest.raises(InputError, match="no longer there"):
        read(survey.root)
    assert len(read(survey.root, audio=str(drive)).events) == 2


def test_a_typed_path_must_fit_one_recording(survey):
    table = "file,start,end,label,verdict\n{},1,1.4,owl,yes\n"
    (survey.root / TABLE).write_text(table.format("South\\dawn.wav"), "utf-8")
    assert read(survey.root).recordings["path"].tolist() == [survey.recordings["path"][1]]
    (survey.root / TABLE).write_text(table.format("dawn.wav"), "utf-8")
    with pytest.raises(InputError, match="fits several"):
        read(survey.root)


def test_a_typed_class_is_found_whatever_its_case(survey):
    (survey.root / TABLE).write_text("file,start,end,label,verdict\nwest/dawn.wav,1,1.4,Owl,yes\n", "utf-8")
    results = open_results(survey.root)
    assert verdicts_of(results.detections(), read_verdicts(results))[41] == "yes"
    assert read(survey.root).calls["label"].tolist() == ["owl"]


def test_a_folder_with_no_verdicts_says_how_to_give_some(survey):
    with pytest.raises(InputError, match="bioacoustic review"):
        read(survey.root)
    (survey.root / TABLE).write_text("file,start,end,label,verdict\n", "utf-8")
    with pytest.raises(InputError, match="bioacoustic review"):
        read(survey.root)

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from ai_edge_litert.interpreter import Interpreter

from bioacoustic import InputError, detect, predict, summarize
from bioacoustic.data.readers.annotations import read_annotations
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import steps
from bioacoustic.inference.birdnet.species import listed_species, occurrence, week_of
from bioacoustic.inference.ensemble import is_birdnet
from bioacoustic.pipeline.presets import BIRDNET

pytestmark = pytest.mark.usefixtures("birdnet")
RATE = 48_000
NAMES = {"Parus major": "Great Tit", "Strix aluco": "Tawny Owl", "Cettia cetti": "Cetti's Warbler"}
LOWEST = 1e-12


def litert(part, rows):
    interpreter = Interpreter(str(BIRDNET.file(part)))
    interpreter.allocate_tensors()
    for row in rows:
        interpreter.set_tensor(0, np.float32([row]))
        interpreter.invoke()
        yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]


def record(path, seconds):
    """A falling whistle in one channel, and hoots in the other."""
    time = np.arange(round(seconds * RATE)) / RATE
    beat = time % 0.5
    whistle = np.sin(2 * np.pi * (4500 * beat - 4000 * beat**2)) * (beat < 0.25)
    hoot = np.sin(2 * np.pi * 400 * time) * (time % 2 < 0.4)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(time), 2))
    soundfile.write(path, 0.2 * np.column_stack([whistle, hoot]) + noise, RATE, "FLOAT")
    return path


def test_each_step_and_species_is_a_row_with_the_score_that_litert_gives(tmp_path):
    audio = record(tmp_path / "a.wav", 7.5)
    mono = np.pad(soundfile.read(audio)[0].mean(1), (0, 72_000))
    expected = 1 / (1 + np.exp(-np.array(list(litert("model", mono.reshape(3, -1))))))
    labels = [line.split("_") for line in BIRDNET.file("labels").read_text("utf-8").splitlines()]
    rows = sorted(
        (3.0 * step, min(3.0 * step + 3, 7.5), *labels[species], expected[step, species])
        for step, species in np.argwhere(expected >= 0.02)
    )
    events = detect("birdnet", audio, tmp_path / "out", "raven", 0.02, save_clips=1).events
    assert events["start"].nunique() == 3 and events["label"].duplicated().any()
    assert events[["start", "end", "label", "common_name"]].values.tolist() == [list(row[:4]) for row in rows]
    np.testing.assert_allclose(events["score"], [row[4] for row in rows], atol=1e-3)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/detections.csv"), events, check_dtype=False)
    raven = tmp_path / "out/a.detections.selections.txt"
    assert pd.read_csv(raven, sep="\t")["Common Name"].tolist() == events["common_name"].tolist()
    assert sorted(read_annotations(raven.rename(tmp_path / "a.checked.txt"))["label"]) == sorted(
        events["label"]
    )
    assert {clip.parent.name for clip in tmp_path.glob("out/clips/*/*.wav")} == set(events["label"])


@pytest.mark.parametrize(
    ("seconds", "hop", "expected"),
    [
        (0.5, 3, [(0, 0.5)]),
        (6, 3, [(0, 3), (3, 3)]),
        (6.5, 3, [(0, 3), (3, 3)]),
        (7, 3, [(0, 3), (3, 3), (6, 1)]),
        (5.5, 1, [(0, 3), (1, 3), (2, 3), (3, 2.5)]),
    ],
)
def test_steps_start_on_the_hop_and_a_last_one_under_a_second_is_dropped(seconds, hop, expected):
    found = list(steps(np.array_split(np.arange(seconds * RATE), 4), 3 * RATE, hop * RATE))
    assert [(start / RATE, len(samples) / RATE) for start, samples in found] == expected
    assert all(samples[0] == start for start, samples in found)


def test_the_location_model_is_that_of_litert():
    asked = [(51.5, -0.1, 18), (-33.9, 151.2, 48), (42.5, -76.45, -1)]
    for (lat, lon, week), expected in zip(asked, litert("places", asked), strict=True):
        ours = occurrence(BIRDNET.file("places"), lat, lon, week if week > 0 else None)
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_weeks_are_four_a_month():
    days = [(1, 1), (1, 7), (1, 8), (1, 31), (2, 1), (12, 31)]
    assert [week_of(date(2024, *day)) for day in days] == [1, 1, 2, 4, 5, 48]


def test_a_place_takes_each_files_own_week(tmp_path):
    audio = [record(tmp_path / name, 1) for name in ("20240115_060000.wav", "20240615_060000.wav", "a.wav")]
    result = detect("birdnet", audio, tmp_path / "out", threshold=LOWEST, lat=51.5, lon=-0.1)
    winter, summer, year = (set(result.events.query(f"file == {str(path)!r}")["label"]) for path in audio)
    swift, redwing = "Apus apus", "Turdus iliacus"
    assert swift in summer - winter and redwing in winter - summer and {swift, redwing} <= year
    assert "Cardinalis cardinalis" not in result.thresholds
    assert any("1 recording has no date" in note and "a.wav" in note for note in result.notes)

    summary = summarize(
        tmp_path / "out", occasion="100d", threshold=1, classes=[swift, redwing, "Parus major"]
    )
    histories = [
        summary.history(label).fillna(-1).iloc[0].tolist() for label in (swift, redwing, "Parus major")
    ]
    assert histories == [[-1, 0], [0, -1], [0, 0]]
    assert (summary.effort_of(swift) * 3600).round(3).iloc[0].tolist() == [0, 1]
    assert summary.classes["effort"].tolist() == [
        f"effort-{swift}.csv",
        f"effort-{redwing}.csv",
        "effort.csv",
    ]
    assert (summary.totals["effort_hours"] * 3600).round(3).tolist() == [2, 2, 3]
    assert summary.daily["calls"].isna().tolist() == [True, False, False, True, False, False]


def test_results_resume_and_add_up_for_one_list_and_not_for_another(tmp_path):
    first, second, out = record(tmp_path / "a.wav", 3), record(tmp_path / "b.wav", 3), tmp_path / "out"
    detect("birdnet", first, out, threshold=LOWEST, species=["Great Tit"])
    again = detect("birdnet", [first, second], out, threshold=LOWEST, species=["Parus major"])
    detect("birdnet", first, out, threshold=LOWEST, species=["Tawny Owl"])
    assert "Already done: 1 recording." in again.notes
    assert pd.read_csv(out / "detections.csv")["common_name"].tolist() == ["Great Tit"] * 2
    assert pd.read_csv(out / "detections-2.csv")["label"].tolist() == ["Strix aluco"]


def test_the_summary_is_short_and_the_default_threshold_is_birdnets(tmp_path, capsys):
    audio = record(tmp_path / "a.wav", 1)
    assert set(detect("birdnet", audio, tmp_path / "out").thresholds.values()) == {0.25}
    detect("birdnet", audio, tmp_path / "out", threshold=LOWEST).show()
    assert len(capsys.readouterr().out.splitlines()) < 30


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_takes_any_kind_of_name(encoding, tmp_path):
    (tmp_path / "list.txt").write_text("Parus major_Kohlmeise\n\n cetti’s warbler \nStrix_aluco\n", encoding)
    assert listed_species(tmp_path / "list.txt", NAMES) == tuple(sorted(NAMES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": ["Great Tit", "Strix alluco"]}, r"1 name .*'Strix alluco' \(did you mean 'Strix aluco'"),
        ({"species": []}, "names no species"),
        ({"species": "absent.txt"}, "Cannot read the species list absent.txt"),
        ({"lat": 0}, "both --lat and --lon"),
        ({"week": 3}, "needs a place"),
        ({"lat": 100, "lon": 0}, "-90 to 90"),
        ({"lat": 0, "lon": 0, "week": 52}, "1 to 48"),
        ({"lat": 0, "lon": 0, "species": ["Great Tit"]}, "not both"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        detect("birdnet", record(tmp_path / "a.wav", 0.1), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_run_named_birdnet_is_used_with_a_note(tmp_path, monkeypatch, capsys):
    fixture = Path(__file__).resolve().parents[1] / "fixtures/format-1"
    monkeypatch.chdir(tmp_path)
    Path("birdnet").mkdir()
    assert is_birdnet("birdnet")
    with pytest.raises(InputError, match="only in `bioacoustic detect birdnet"):
        predict("birdnet", "a.wav")
    shutil.copytree(fixture, "birdnet", dirs_exist_ok=True)
    assert not is_birdnet("birdnet") and "your own model" in capsys.readouterr().err
    with pytest.raises(InputError, match="only for the pretrained model"):
        detect("birdnet", record(tmp_path / "a.wav", 0.1), "out", lat=0, lon=0)


def test_scores_do_not_depend_on_the_batch():
    windows = list(np.random.default_rng(0).normal(0, 0.1, (9, 3 * RATE)).astype(np.float32))
    model = BirdNetModel()
    np.testing.assert_allclose(
        model.score_windows(windows)[-1:], model.score_windows(windows[-1:]), atol=1e-4
    )

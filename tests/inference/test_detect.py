import json
import os
import shutil
import tracemalloc
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import crowsetta
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.annotations import read_annotations
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts, read_verdicts, verdicts_of
from bioacoustic.errors import InputError
from bioacoustic.inference.detect import detect
from bioacoustic.inference.detection import jobs, window_scores, written
from bioacoustic.inference.detection import scan as search
from bioacoustic.inference.detection.activity import hourly_rates, hours_recorded
from bioacoustic.inference.detection.tables import audacity_text, raven_text
from bioacoustic.inference.evaluate import evaluate
from bioacoustic.inference.evaluate_detections import evaluate_detections
from bioacoustic.models.model import load_model
from bioacoustic.reporting.summary.summarize import summarize
from bioacoustic.reviewing.history import Occasions
from bioacoustic.reviewing.session import Session
from bioacoustic.training.fit import fit

RATE = 1000
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
NAME = "20240501_040000.WAV"


@dataclass
class LoudnessModel:
    """Scores a window by its loudest sample, and counts the windows that it is given."""

    classes: list = field(default_factory=lambda: ["click", "noise"])
    fingerprint: str = "one"
    scored: int = 0
    stop_after: float = np.inf
    multilabel, data = False, DataSettings(task="detect")
    thresholds = (0.5, 0.5)
    sample_rate, window, hop, band, channel = RATE, RATE, RATE // 4, (50, 450), "first"

    def score_windows(self, windows):
        self.scored += len(windows)
        if self.scored > self.stop_after:
            raise KeyboardInterrupt
        peaks = np.array([np.abs(window).max() for window in windows]).clip(0, 1)
        return np.column_stack([peaks, 1 - peaks])

    def band_warning(self, native_rate):
        return None


def record(path, seconds=20, clicks=(), rate=RATE, level=0.9):
    samples = np.random.default_rng(0).uniform(-0.01, 0.01, round(seconds * rate))
    for time in clicks:
        samples[round(time * rate) :][: rate // 100] = level
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
    return path


def middles(result):
    return ((result.events["start"] + result.events["end"]) / 2).tolist()


def test_a_click_late_in_a_resampled_recording_is_placed_within_a_hop(tmp_path):
    audio = record(tmp_path / "a.wav", 3510, [3500], rate=1102)
    assert middles(detect(LoudnessModel(), audio, tmp_path / "out", hop=0.1)) == [
        pytest.approx(3500, abs=0.1)
    ]


def test_calls_two_seconds_apart_and_at_either_end_are_each_found(tmp_path):
    clicks = [0.05, 8, 10, 20.2]
    events = detect(LoudnessModel(), record(tmp_path / "a.wav", 20.3, clicks), tmp_path / "out").events
    assert list(events) == ["file", "start", "end", "label", "score"]
    assert ((events["start"] <= clicks) & (events["end"] >= clicks) & (events["end"] <= 20.3)).all()
    assert (events["end"] - events["start"]).iloc[1:3].max() <= 0.5
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "detections.csv"), events, check_dtype=False)


def test_a_recording_shorter_than_the_window_is_searched(tmp_path):
    events = detect(LoudnessModel(), record(tmp_path / "a.wav", 0.3, [0.1]), tmp_path / "out").events
    assert events[["start", "end"]].values.tolist() == [[0, 0.3]]


@pytest.mark.parametrize("level", [0.0, 0.25])
def test_digital_silence_gives_no_detection(tmp_path, level):
    soundfile.write(tmp_path / "a.wav", np.full(30_000, level), 3000)
    model = LoudnessModel(classes=["click", "quiet"])
    assert detect(model, tmp_path / "a.wav", tmp_path / "out", format="raven", save_clips=3).events.empty
    assert model.scored == 0


def test_events_do_not_depend_on_the_batch_size(tmp_path, monkeypatch):
    audio = record(tmp_path / "a.wav", 70, [3, 29.99, 60], rate=2205)
    usual = detect(LoudnessModel(), audio, tmp_path / "usual").events
    monkeypatch.setattr(window_scores, "chunk_windows", lambda window: 3)
    assert len(usual) == 3 and detect(LoudnessModel(), audio, tmp_path / "small").events.equals(usual)


def test_memory_does_not_grow_with_the_recording(tmp_path):
    peaks = []
    for seconds in (500, 5000):
        audio, model = record(tmp_path / f"{seconds}.wav", seconds, [5]), LoudnessModel()
        tracemalloc.start()
        search.scan_recording(model, audio, search.Scan.plan(model, hop=1))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


def test_crowsetta_reads_the_tables_and_same_names_do_not_collide(tmp_path):
    times = {"x/a.wav": 3, "y/a.wav": 6, "y/a.flac": 9}
    for name, time in times.items():
        record(tmp_path / "in" / name, clicks=[time, 15])
    for format in ("raven", "audacity"):
        detect(LoudnessModel(), tmp_path / "in", tmp_path / "out", format=format)

    for (name, time), stem in zip(times.items(), ["x/a", "y/a.wav", "y/a.flac"], strict=True):
        raven = crowsetta.formats.bbox.Raven.from_file(
            tmp_path / "out" / f"{stem}.detections.selections.txt", "Label"
        )
        box = raven.to_bbox()[0]
        assert box.onset <= time <= box.offset and (box.low_freq, box.high_freq, box.label) == (
            50,
            450,
            "click",
        )
        assert set(raven.df["Begin Path"]) == {str(tmp_path / "in" / name)}
        labels = crowsetta.formats.seq.AudSeq.from_file(tmp_path / "out" / f"{stem}.detections.txt")
        assert labels.start_times[0] == box.onset and list(labels.labels) == ["click", "click"]


LABELS = st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0x2FF), min_size=1, max_size=8)


@given(
    st.lists(
        st.tuples(st.integers(0, 10**8), st.integers(1, 10**5), LABELS), max_size=6, unique_by=lambda e: e[0]
    )
)
def test_written_events_read_back_as_annotations(tmp_path_factory, rows):
    events = pd.DataFrame(
        [(start / 1e4, (start + length) / 1e4, label, 0.5) for start, length, label in rows],
        columns=["start", "end", "label", "score"],
    )
    path = tmp_path_factory.getbasetemp() / "round trip.checked.txt"
    for text in (audacity_text(events), raven_text(events, Path("a.wav"), 1, (0, 500))):
        path.write_bytes(text.encode())
        assert (
            read_annotations(path)[["start", "end", "label"]].values.tolist() == events.values[:, :3].tolist()
        )


def test_a_killed_run_resumes_and_changes_redo_it(tmp_path):
    for name in "abc":
        record(tmp_path / "in" / f"{name}.wav", clicks=[5])
    each = 77

    def scored(model, **options):
        result = detect(model, tmp_path / "in", tmp_path / "out", **options)
        assert len(result.events) == result.searched == 3
        return model.scored / each

    with pytest.raises(KeyboardInterrupt):
        scored(LoudnessModel(stop_after=2.5 * each))
    assert not (tmp_path / "out" / "detections.csv").exists()
    assert scored(LoudnessModel()) == 1
    assert scored(LoudnessModel(), format="raven") == 0
    os.utime(record(tmp_path / "in" / "a.wav", clicks=[9]), (1e9, 1e9))
    assert scored(LoudnessModel()) == 1
    next((tmp_path / "out" / ".bioacoustic" / "searched").iterdir()).write_bytes(b"{")
    assert scored(LoudnessModel()) == 1
    assert scored(LoudnessModel(), threshold=0.6) == 3
    assert scored(LoudnessModel(fingerprint="two"), threshold=0.6) == 3


def test_a_chosen_channel_is_searched_saved_and_named(tmp_path):
    sides = [soundfile.read(record(tmp_path / "a.wav", clicks=[time]))[0] for time in (5, 12)]
    soundfile.write(tmp_path / "a.wav", np.column_stack(sides), RATE)

    def run(**options):
        return detect(LoudnessModel(), tmp_path / "a.wav", tmp_path / "out", "raven", **options)

    assert middles(run()) == [pytest.approx(5, abs=0.25)]
    assert middles(run(channel=2, save_clips=1)) == [pytest.approx(12, abs=0.25)]
    assert read_annotations(tmp_path / "out" / "a.detections-2.selections.txt")["channel"].tolist() == [2]
    (clip,) = (tmp_path / "out" / "clips").glob("*/*.wav")
    assert soundfile.read(clip)[0].max() > 0.89
    assert "no channel 3" in run(channel=3).failed[str(tmp_path / "a.wav")]


@pytest.mark.parametrize("full", ["searched", "written"])
def test_a_full_disk_leaves_no_table_and_the_search_goes_on_later(tmp_path, full_disk, full):
    job = LoudnessModel(), record(tmp_path / "a.wav", clicks=[3, 9]), tmp_path / "out"
    with full_disk(full), pytest.raises(InputError, match=r"Cannot write .*No space"):
        detect(*job)
    assert not any(tmp_path.glob("out/*.csv"))
    assert len(detect(*job).events) == 2


def test_bad_files_are_listed_and_the_rest_finish(tmp_path):
    record(tmp_path / "good.wav", clicks=[5])
    (tmp_path / "junk.wav").write_bytes(b"junk")
    soundfile.write(tmp_path / "nan.wav", np.append(np.ones(50_000), np.nan), RATE, "FLOAT")
    result = detect(LoudnessModel(), [tmp_path, tmp_path / "gone.wav"], tmp_path / "out")
    assert sorted(Path(file).name for file in result.failed) == ["gone.wav", "junk.wav", "nan.wav"]
    assert middles(result) == [pytest.approx(5, abs=0.25)]


def test_the_users_files_and_edits_are_never_replaced(tmp_path):
    record(tmp_path / "a.wav", clicks=[5])
    (tmp_path / "detections.csv").write_bytes(b"mine")
    detect(LoudnessModel(), tmp_path, tmp_path, format="audacity")
    assert (tmp_path / "detections.csv").read_bytes() == b"mine"

    (tmp_path / "a.detections.txt").write_bytes(b"reviewed")
    detect(LoudnessModel(), tmp_path, tmp_path, format="audacity")
    assert not (tmp_path / "a.detections-2.txt").exists()
    detect(LoudnessModel(), tmp_path, tmp_path, format="audacity", hop=1)
    assert (tmp_path / "a.detections.txt").read_bytes() == b"reviewed"
    assert read_annotations(tmp_path / "a.detections-2.txt")["start"].tolist() == [5]
    assert pd.read_csv(tmp_path / "detections-2.csv")["start"].tolist() == [4.875]
    assert pd.read_csv(tmp_path / "detections-3.csv")["start"].tolist() == [5]


def found(out, name="detections.csv"):
    table = pd.read_csv(out / name)
    return sorted(((table["start"] + table["end"]) / 2).round())


@pytest.mark.parametrize("second", ["card2", "card1"])
def test_a_second_card_adds_to_the_first(tmp_path, monkeypatch, second):
    plotted = []
    monkeypatch.setattr(written, "activity_plot", lambda *given: plotted.append(given) or b"png")
    out, name = tmp_path / "out", "20240501_040000"
    os.utime(record(tmp_path / "card1" / f"{name}.WAV", clicks=[3, 9]), (1e9, 1e9))
    detect(LoudnessModel(), tmp_path / "card1", out, "raven")
    shutil.rmtree(tmp_path / "card1")
    os.utime(record(tmp_path / second / f"{name}.WAV", clicks=[15]), (1e9, 1e9))
    for _ in range(2):
        result = detect(LoudnessModel(), tmp_path / second, out, "raven", save_clips=5)
        assert found(out) == [3, 9, 15] and len(result.events) == 1 and not result.failed
        assert sorted(len(read_annotations(table)) for table in out.glob("*.txt")) == [1, 2]
        assert len(list(out.glob("clips*/*/*.wav"))) == 1
    events, _, recorded, _ = plotted[-1]
    assert len(events) == 3 and recorded["end"].tolist() == [20, 20]


def test_the_same_recording_counts_once(tmp_path, monkeypatch):
    audio, out = record(tmp_path / "card" / "a.wav", clicks=[3, 15]), tmp_path / "out"
    whole = audio.read_bytes()
    audio.write_bytes(whole[:20_000])
    monkeypatch.chdir(tmp_path)
    detect(LoudnessModel(), "card", out, "audacity")
    audio.write_bytes(whole)
    detect(LoudnessModel(), [audio, "card/../card/a.wav", tmp_path], out, "audacity")
    audio.write_bytes(whole + b"LIST\4\0\0\0INFO")
    (tmp_path / "card").rename("moved")
    detect(LoudnessModel(), "moved", out, "audacity")
    assert found(out) == [3, 15]
    assert [path.name for path in out.rglob("*detections*")].count("a.detections.txt") == 1
    assert len(list(out.rglob("*detections*"))) == 2


def test_other_results_are_numbered_and_add_up_on_their_own(tmp_path):
    first, second = record(tmp_path / "a.wav", clicks=[3], level=0.6), record(tmp_path / "b.wav", clicks=[9])
    out = tmp_path / "out"
    detect(LoudnessModel(), first, out)
    assert "detections-2.csv" in detect(LoudnessModel(), first, out, threshold=0.7).notes[-1]
    detect(LoudnessModel(fingerprint="two"), second, out)
    detect(LoudnessModel(), second, out)
    assert [found(out, f"detections{n}.csv") for n in ("", "-2", "-3")] == [[3, 9], [], [9]]


def test_results_that_no_ledger_lists_are_kept(tmp_path):
    out = tmp_path / "out"
    detect(LoudnessModel(), record(tmp_path / "a.wav", clicks=[3]), out)
    for receipt in (out / ".bioacoustic" / "written").iterdir():
        receipt.write_bytes(b"")  # As version 0.1.0 left them.
    next(out.glob(".bioacoustic/results-*.sqlite")).unlink()
    detect(LoudnessModel(), record(tmp_path / "b.wav", clicks=[9]), out)
    assert found(out) == [3] and found(out, "detections-2.csv") == [9]


def test_a_dead_first_channel_is_passed_over_and_reported(tmp_path):
    live = soundfile.read(record(tmp_path / "a.wav", clicks=[12]))[0]
    soundfile.write(tmp_path / "a.wav", np.column_stack([0 * live + 0.1, live]), RATE)
    result = detect(LoudnessModel(), tmp_path / "a.wav", tmp_path / "out", "raven", save_clips=1)
    assert found(tmp_path / "out") == [12] and "channel 2 was used" in " ".join(result.notes)
    assert read_annotations(tmp_path / "out" / "a.detections.selections.txt")["channel"].tolist() == [2]
    assert soundfile.read(next((tmp_path / "out").glob("clips/*/*.wav")))[0].max() > 0.89
    dead = detect(LoudnessModel(), tmp_path / "a.wav", tmp_path / "out", channel=1)
    assert (dead.seconds, dead.silent_seconds) == (0, 20) and "Channel 1 is silent" in " ".join(dead.notes)


def test_silence_within_a_recording_is_neither_scored_nor_effort(tmp_path, monkeypatch):
    plotted = []
    monkeypatch.setattr(written, "activity_plot", lambda *given: plotted.append(given) or b"png")
    samples = np.random.default_rng(0).uniform(0.29, 0.31, 60 * 3000)
    samples[10 * 3000 : 45 * 3000] = 0
    soundfile.write(tmp_path / "20240501_040000.WAV", samples, 3000)
    result = detect(model := LoudnessModel(), tmp_path, tmp_path / "out", hop=1)
    assert (result.seconds, result.silent_seconds, model.scored) == (25, 35, 25)
    assert "35.0 s of digital silence" in result.notes[-1]
    assert plotted[0][2][["time", "start", "end"]].values.tolist() == [
        [datetime(2024, 5, 1, 4), 0, 10],
        [datetime(2024, 5, 1, 4, 0, 45), 45, 60],
    ]


def test_a_time_expanded_recording_is_timed_in_real_seconds_and_labelled_as_it_plays(tmp_path):
    audio = record(tmp_path / "a.wav", clicks=[12])
    soundfile.write(audio, soundfile.read(audio)[0], RATE // 10)
    audio.write_bytes(audio.read_bytes() + b"guan\x1a\0\0\0GUANO|Version: 1.0\nTE: 10\n")
    result = detect(LoudnessModel(), audio, tmp_path / "out", "raven")
    assert found(tmp_path / "out") == [12] and result.seconds == 20
    (box,) = pd.read_csv(tmp_path / "out" / "a.detections.selections.txt", sep="\t").to_dict("records")
    assert box["Begin Time (s)"] < 120 < box["End Time (s)"] and box["High Freq (Hz)"] == 45


@pytest.mark.skipif(os.name == "nt", reason="Windows allows none of these names")
def test_odd_names_work_or_fail_alone(tmp_path):
    cards, out = tmp_path / "in", tmp_path / "out"
    names = ["a\rb.wav", "x" * 250 + ".wav", "x" * 249 + "y.wav"]
    for name in names:
        record(cards / name, 4, [2])
    (cards / "self.wav").symlink_to(cards / "self.wav")
    result = detect(LoudnessModel(), [cards, cards / ("z" * 300 + ".wav")], out, "raven", save_clips=5)
    assert sorted(Path(file).name[:4] for file in result.failed) == ["self", "zzzz"]
    assert [Path(file).name for file in pd.read_csv(out / "detections.csv")["file"]] == names
    assert len(list(out.glob("*.selections.txt"))) == len(list(out.glob("clips/*/*.wav"))) == 3


def test_a_recording_that_goes_away_costs_only_its_own_clips(tmp_path):
    first, _ = (record(tmp_path / "in" / f"{name}.wav", clicks=[5]) for name in "ab")

    class Removing(LoudnessModel):
        def score_windows(self, windows):
            if any(tmp_path.glob("out/.bioacoustic/searched/*.json")):
                first.unlink(missing_ok=True)
            return super().score_windows(windows)

    result = detect(Removing(), tmp_path / "in", tmp_path / "out", "raven", save_clips=5)
    assert list(result.failed) == [str(first)] and found(tmp_path / "out") == [5, 5]
    assert len(list(tmp_path.glob("out/*.txt"))) == 2 and len(list(tmp_path.glob("out/clips/*/*.wav"))) == 1


def test_the_best_clips_are_saved_once_and_not_searched(tmp_path):
    record(tmp_path / "faint.wav", clicks=[5], level=0.6)
    record(tmp_path / "loud.wav", clicks=[7], rate=2000)
    model = LoudnessModel(classes=["../up", "noise"])
    detect(model, tmp_path, tmp_path, save_clips=1)
    (clip,) = (tmp_path / "clips").glob("*/*.wav")
    samples, rate = soundfile.read(clip)
    assert "loud" in clip.name and rate == len(samples) == 2000 and samples.max() > 0.89
    assert "time stamp" not in soundfile.info(clip).extra_info  # So that a resumed run gives the same bytes.

    clip.unlink()
    assert detect(model, tmp_path, tmp_path, save_clips=1).searched == 2 and not clip.exists()
    detect(model, tmp_path, tmp_path, save_clips=2)
    assert len(list((tmp_path / "clips-2").glob("*/*.wav"))) == 2
    assert detect(model, tmp_path, tmp_path).searched == 2


def test_events_get_a_clock_time_and_an_activity_plot(tmp_path):
    record(tmp_path / "20240531_235955.WAV", clicks=[10])
    record(tmp_path / "unnamed.wav", clicks=[10])
    result = detect(LoudnessModel(classes=["$\\鳥$", "noise"]), tmp_path, tmp_path / "out", hop=1)
    assert result.events["time"].tolist() == [pd.Timestamp("2024-06-01 00:00:05"), pd.NaT]
    assert (tmp_path / "out" / "activity.png").read_bytes().startswith(b"\x89PNG")


def test_activity_is_per_recorded_hour_and_blank_where_nothing_was_recorded():
    times = pd.Series(pd.to_datetime(["2024-06-01 05:50", "2024-06-01 05:55"]))
    starts = [datetime(2024, 6, 1, 5, 45), datetime(2024, 6, 3)]
    rates = hourly_rates(times, hours_recorded(pd.DataFrame({"time": starts, "start": 0, "end": [1800, 60]})))
    assert rates.shape == (24, 3) and rates.notna().sum().tolist() == [2, 0, 1]
    assert rates.iloc[5:7, 0].tolist() == pytest.approx([8, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 50},
        {"hop": 0},
        {"hop": 2},
        {"hop": np.nan},
        {"format": "xml"},
        {"workers": 0},
        {"channel": 0},
        {"channel": "left"},
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        detect(LoudnessModel(), record(tmp_path / "a.wav"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_evaluation_counts_found_missed_and_false(tmp_path, capsys):
    record(tmp_path / "a.wav", 36, clicks=[5, 10, 20])
    (tmp_path / "a.txt").write_text(
        "4.7\t5.3\tclick\n10\t10\tclick\n30\t31\tclick\n1\t2\tfrog\n", encoding="utf-8"
    )
    result = evaluate_detections(LoudnessModel(), DataSettings(path=str(tmp_path)))
    assert [result.metrics[key] for key in ("found", "missed", "false_alarms")] == [2, 1, 1]
    assert result.metrics["false_alarms_per_hour"] == 100
    result.show()
    assert "2 of 3 calls found" in (text := capsys.readouterr().out) and "does not detect frog" in text

    with pytest.raises(InputError, match=r"data\.labels"):
        evaluate_detections(LoudnessModel(classes=["owl", "noise"]), DataSettings(path=str(tmp_path)))


def test_a_fitted_detector_finds_calls_in_a_new_recording_with_any_number_of_workers(tmp_path, no_report):
    random, times = np.random.default_rng(0), [3.2, 9.7, 11.7, 20.4, 27.1]
    sweep = np.sin(2 * np.pi * np.cumsum(np.linspace(300, 500, 1400)) / 2000) * np.hanning(1400)
    for name in ("train/a", "train/b", "train/c", "new/d", "new/e"):
        samples = 0.05 * random.standard_normal(60_000)
        for time in times:
            samples[round(time * 2000) :][:1400] += 0.3 * sweep
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", samples, 2000)
        (tmp_path / f"{name}.txt").write_text(
            "".join(f"{t}\t{t + 0.7}\tsweep\n" for t in times), encoding="utf-8"
        )
    run = fit("presence", [f"data.path={tmp_path / 'train'}", "encoder.name=identity"], tmp_path / "run")
    assert run.metrics["events"]["found"] == 15

    alone = detect(run.folder, tmp_path / "new", tmp_path / "alone")
    assert middles(alone) == pytest.approx(np.tile(times, 2) + 0.35, abs=0.25)
    model = load_model(run.folder)
    before = model.fingerprint
    model.thresholds[:] += 1e-9
    assert model.fingerprint != before
    shared = detect(model, tmp_path / "new", tmp_path / "shared", workers=2)
    assert not model.network.scale.is_shared()  # Weights on an Apple GPU could not be.
    pd.testing.assert_frame_equal(shared.events, alone.events, atol=2e-4)
    assert evaluate(run.folder, tmp_path / "new").metrics["f1"] == 1


@pytest.mark.parametrize(("channel", "found"), [(1, 0), (2, 1)])
def test_annotations_are_scored_against_a_search_of_their_channel(tmp_path, channel, found):
    loud, _ = soundfile.read(record(tmp_path / "a.wav", clicks=[12]))
    soundfile.write(tmp_path / "a.wav", np.column_stack([loud / 100, loud]), RATE)
    (tmp_path / "a.txt").write_text("11.8\t12.2\tclick\n", encoding="utf-8")
    scores = evaluate_detections(LoudnessModel(), DataSettings(path=str(tmp_path), channel=channel))
    assert scores.metrics["found"] == found


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr(written, "activity_plot", lambda *given: b"png")


def listed(out, *columns):
    return open_results(out).recordings()[list(columns)].values.tolist()


def test_every_file_is_listed_with_its_effort(tmp_path, no_plot):
    audio, out = tmp_path / "audio", tmp_path / "out"
    record(audio / "=pond" / "card" / NAME, clicks=[5])
    record(audio / "=pond" / "undated.wav", 10)
    shutil.copy(audio / "=pond" / "card" / NAME, audio / "=pond" / "card" / "20240501_040000 (1).WAV")
    for site in ("dead1", "dead2"):
        soundfile.write(record(audio / site / NAME), np.zeros(8 * RATE), RATE)
    (audio / "dead2" / "20240502_040000.WAV").write_bytes(b"")
    for _ in range(2):
        result = detect(LoudnessModel(), audio, out, timezone="UTC-5")
        assert listed(out, "site", "seconds_searched", "seconds_silent") == [
            ["=pond", 20, 0], ["=pond", 10, 0], ["dead1", 0, 8], ["dead2", 0, 8], ["dead2", 0, 0]
        ]  # fmt: skip
    assert (len(result.events), result.seconds) == (1, 30)
    time, offset, fault = listed(out, "time", "utc_offset", "fault")[-1]
    assert (str(time), offset) == ("2024-05-02 04:00:00", -5) and "0 bytes" in fault
    notes = " ".join(result.notes)
    assert "1 recording has no start time" in notes and "undated.wav" in notes and "(1).WAV" in notes
    assert ",'=pond," in (out / "recordings.csv").read_text(encoding="utf-8")

    record(audio / "dead2" / "20240502_040000.WAV", 7)
    record(audio / "dead1" / "card2" / NAME, 3)
    for card in ("dead2", "dead1/card2"):
        detect(LoudnessModel(), audio / card, out)
    assert open_results(out).recordings().groupby("site")["seconds_searched"].sum().tolist() == [30, 3, 7]
    assert len(listed(out, "file")) == 6


def test_a_level_a_pattern_or_a_table_names_the_site(tmp_path, no_plot):
    record(tmp_path / "audio" / "2024" / "pond" / f"SM1_{NAME}", 2)
    (tmp_path / "sites.csv").write_text("site,folder,timezone\nLake,pond,Asia/Tokyo\n", encoding="utf-8")

    def site(**options):
        detect(LoudnessModel(), tmp_path / "audio", tmp_path / "out", **options)
        return listed(tmp_path / "out", "site")[0][0]

    assert [site(), site(site_level=2), site(site_pattern="^([^_]+)_")] == ["2024", "pond", "SM1"]
    assert site(sites=tmp_path / "sites.csv") == site() == "Lake"
    assert listed(tmp_path / "out", "utc_offset") == [[9]]
    for options in ({"site_level": 3}, {"site_pattern": "(zz)"}, {"time_pattern": "%Y-%m-%d %H"}):
        with pytest.raises(InputError, match="SM1_"):
            site(**options)


def test_cards_at_one_mount_point_can_each_be_given_a_site(tmp_path, no_plot):
    def search_card(**options):
        notes = detect(LoudnessModel(), tmp_path / "CARD", tmp_path / "out", **options).notes
        return any("--site NAME" in note for note in notes), sorted(listed(tmp_path / "out", "site"))

    record(tmp_path / "CARD" / NAME, 3)
    assert search_card() == search_card() == (False, [["CARD"]])
    record(tmp_path / "CARD" / NAME, 4)
    assert search_card() == (True, [["CARD"], ["CARD"]])
    assert search_card(site="pond") == (False, [["CARD"], ["pond"]])


def test_verdicts_pass_between_a_channel_and_the_mean_also_after_a_copy(tmp_path, no_plot):
    samples, _ = soundfile.read(record(tmp_path / "old" / "a.wav", 6, [2.5]))
    soundfile.write(tmp_path / "old" / "a.wav", np.column_stack([samples, 0.7 * samples]), RATE)
    shutil.copytree(tmp_path / "old", tmp_path / "new")

    def results(folder, channel):
        found = detect(LoudnessModel(), tmp_path / folder, tmp_path / "out", channel=channel)
        return open_results(found.written[0])

    first = results("old", "first")
    checksum = first.recordings()["checksum"][0]
    add_verdicts(first.root, first.detections().astype({"file": str}).assign(verdict="no", checksum=checksum))
    for channel, expected in (("mean", "no"), (2, "")):
        other = results("new", channel)
        assert verdicts_of(other.detections(), read_verdicts(other)).tolist() == [expected]


def test_a_name_that_is_not_utf8_can_be_reviewed_and_summarized(tmp_path, no_plot):
    try:
        name = os.fsdecode(b"\xe9tang")
        (tmp_path / name).mkdir()
    except (OSError, UnicodeError):
        pytest.skip("This system allows no such name.")
    audio = record(tmp_path / "a.wav", 4, [2]).rename(tmp_path / name / f"{name}.wav")
    detect(LoudnessModel(), audio, tmp_path / "out")
    session = Session(tmp_path / "out", Occasions())
    (item,) = session.queue("click", "best", 1)["items"]
    session.give([item | {"verdict": "yes", "chosen": "best"}])
    assert session.results.audio_path(0) == audio
    assert summarize(tmp_path / "out").classes["confirmed"].tolist() == [1]
    with pytest.raises(InputError, match="not UTF-8"):
        fit("detector", {"data.path": str(tmp_path / "out")}, tmp_path / "run")


def test_a_triggered_file_has_true_times_or_none(tmp_path, no_plot):
    samples, _ = soundfile.read(
        path := record(tmp_path / "a" / "20240501_040000T.WAV", clicks=[2, 12]), dtype="int16"
    )
    samples[5000:5256] = np.append([1 if 1001 >> bit & 1 else -1 for bit in range(32)], np.zeros(224))
    soundfile.write(path, samples, RATE)
    record(tmp_path / "a" / "20240502_040000T.WAV", clicks=[2])
    result = detect(LoudnessModel(), tmp_path / "a", tmp_path / "out", hop=1)
    results, expected = open_results(tmp_path / "out"), ["2024-05-01 04:00:02", "2024-05-01 04:04:28", "NaT"]
    assert list(map(str, result.events["time"])) == list(map(str, results.detections()["time"])) == expected
    assert results.stretches()[["start", "end"]].values.tolist() == [[0, 5], [5.256, 20], [0, 20]]
    assert any("1 triggered recording has no times" in note for note in result.notes)


def test_audio_is_found_after_a_move_and_never_another_cards(tmp_path, no_plot):
    card, out = tmp_path / "project" / "card", tmp_path / "project" / "out"
    for click in (3, 9):
        record(card / NAME, clicks=[click])
        detect(LoudnessModel(), card, out)
    shutil.copytree(tmp_path / "project", tmp_path / "moved")
    shutil.rmtree(tmp_path / "project")
    results = open_results(tmp_path / "moved" / "out")
    gone, there = results.detections().sort_values("start")["recording"]
    assert results.audio_path(there) == tmp_path / "moved" / "card" / NAME
    for recording in (gone, str(card / NAME)):
        with pytest.raises(InputError):
            results.audio_path(recording)


def test_measures_and_weak_calls_are_stored_within_a_bound(tmp_path, monkeypatch):
    def calls(model, path, scan, advance):
        scores = np.append(np.linspace(0.1, 0.4, 301), 0.9)
        starts = np.arange(302) * 0.010001
        bands = {"freq_min": {"click": scores * 100}, "freq_max": {"click": scores * 200}}
        windows = {"click": np.column_stack([starts, starts + 0.004, scores])}
        return search.Hits(windows, 1, 10, audio="1-1", merges=False, measures=bands, floor=0.1)

    monkeypatch.setattr(jobs, "search_of", lambda model: calls)
    for format in ("raven", "audacity"):
        detect(LoudnessModel(), record(tmp_path / "a.wav", 10), tmp_path / "out", format)
    results = open_results(tmp_path / "out")
    assert results.detections()[["start", "freq_max"]].values.tolist() == [[3.010301, 180]]
    every = results.detections(below_threshold=True)
    assert len(every) == 111 and results.about["floors"]["click"] == pytest.approx(0.29, abs=2e-4)
    np.testing.assert_allclose(every["freq_min"], every["score"] * 100, atol=0.02)
    for name in ("a.detections.txt", "a.detections.selections.txt"):
        boxes = read_annotations(tmp_path / "out" / name)
        assert boxes[["start", "low_hz", "high_hz"]].values.tolist() == [[3.010301, 90, 180]]


def test_results_from_before_recordings_were_listed_are_added_to(tmp_path, no_plot):
    out = shutil.copytree(FIXTURES / "results-0", tmp_path / "out")
    with pytest.raises(InputError, match="same `detect` command again"):
        open_results(out)
    detect(LoudnessModel(), record(tmp_path / "wood" / NAME, clicks=[15]), out)
    results = open_results(out)
    assert results.detections_path.name == "detections.csv" and len(results.detections()) == 3
    assert sorted(results.recordings()["site"]) == ["pond", "wood"]


def test_format_1_opens_and_is_added_to_and_a_later_one_is_refused(tmp_path, no_plot):
    out = shutil.copytree(FIXTURES / "results-1", tmp_path / "out")
    results = open_results(out)
    assert results.detections()["time"].tolist() == [
        pd.Timestamp(f"2024-05-01 04:00:0{s}.875") for s in (2, 8)
    ]
    assert results.stretches()["end"].tolist() == [12, 20] and results.sites()["latitude"].tolist() == [51.5]
    detect(LoudnessModel(), record(tmp_path / "wood" / NAME, clicks=[15]), out)
    assert len(open_results(out).detections()) == 3
    (out / "results.json").write_text(json.dumps({"format": 2}), encoding="utf-8")
    with pytest.raises(InputError, match="format 2"):
        open_results(out)

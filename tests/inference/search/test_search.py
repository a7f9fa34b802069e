import os
import shutil
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
import soundfile
from typer.testing import CliRunner

from bioacoustic import InputError, cli, detect, search
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.inference.search import embeddings, jobs, query, scanning, shortlist
from bioacoustic.inference.search.query import Query

NORTH, SOUTH = str(Path("audio/north/20240501_050000.wav")), str(Path("audio/south/20240502_050000.wav"))


def best_starts(found, count=2):
    return pytest.approx(sorted(found.events["start"][:count]), abs=0.06)


def write_box(**changes):
    pd.read_csv("box.csv").assign(**changes).to_csv("box.csv", index=False)


@pytest.fixture
def calls_to(monkeypatch):
    """A list that gets the first argument of each later call to this function."""

    def watch(owner, name):
        calls, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a[0]) or function(*a, **k))
        return calls

    return watch


@pytest.mark.parametrize(
    ("rate", "seconds", "low"), [(500_000, 0.004, 40_000), (44_100, 0.2, 3000), (2000, 4.0, 40)], ids=str
)
def test_calls_of_any_scale_come_first_in_boxes_that_fit(scene, record, sweep, rate, seconds, low):
    call = sweep(low, 2 * low, seconds, rate)
    record(scene / "example.wav", {8 * seconds: call}, 20 * seconds, 9, rate)
    write_box(start=8 * seconds, end=9 * seconds, freq_min=low, freq_max=2 * low)
    changed = sweep(1.15 * low, 2.3 * low, 1.3 * seconds, rate)
    sounds = {
        5: changed,
        15: 3 * call[::-1],
        25: call / 2,
        35: 3 * sweep(1.5 * low, 1.5 * low, seconds, rate),
    }
    record(scene / "other.wav", {at * seconds: each for at, each in sounds.items()}, 50 * seconds, 1, rate)
    best = search("box.csv", "other.wav", "out").events[:2].sort_values("start")
    np.testing.assert_allclose(best[["start", "end"]] / seconds, [[5, 6.3], [25, 26]], atol=0.2)
    np.testing.assert_allclose(best[["freq_min", "freq_max"]] / low, [[1.15, 2.3], [1, 2]], rtol=0.06)


def test_each_call_is_found_once_wherever_blocks_and_silences_fall(scene, record, sweep):
    starts = [0.05, 59.9, 60.6, 120.55, 129.65]
    samples = soundfile.read(record(scene / "long.wav", dict.fromkeys(starts, sweep()), 130))[0]
    samples[65 * 8000 : 115 * 8000] = 0
    soundfile.write("long.wav", samples, 8000)
    found = search("box.csv", "long.wav", "out")
    assert best_starts(found, 5) == starts
    assert not found.events["start"].between(65.5, 114).any()
    assert found.seconds == pytest.approx(80, abs=0.01)


@pytest.mark.parametrize("around", ["nothing", "noise", "digital silence"])
def test_a_clip_needs_no_box(scene, around):
    samples = soundfile.read("example.wav")[0]
    tight = samples[40_000:42_400]
    soundfile.write("rise.flac", {"nothing": tight, "noise": samples}.get(around, np.pad(tight, 9000)), 8000)
    found = search("rise.flac", "audio", "out")
    assert best_starts(found) == [2, 2]
    call = found.classes.loc["rise", ["seconds", "freq_min", "freq_max"]]
    assert call.tolist() == pytest.approx([0.3, 800, 1600], rel=0.2)


def test_a_band_picks_the_call_out_of_a_clip_with_a_louder_sound(scene, record, sweep):
    record(scene / "rise.wav", {0.3: 5 * sweep(3000, 3400), 1.5: sweep()}, 2.5)
    assert search("rise.wav", "audio", "out").classes.loc["rise", "freq_min"] > 2500
    CliRunner().invoke(cli.app, ["search", "rise.wav", "audio", "--out", "band", "--band", "800", "1600"])
    found = search(out="band")
    assert best_starts(found) == [2, 2]
    assert found.classes.loc["rise", "seconds"] == pytest.approx(0.3, abs=0.05)


def test_a_box_in_digital_silence_is_not_its_own_background(scene, record, sweep):
    hoot = sweep(1000, 1000)
    soundfile.write(
        "example.wav", np.pad(soundfile.read(record(scene / "tight.wav", {0: hoot}, 0.3))[0], 40_000), 8000
    )
    write_box(freq_min=900, freq_max=1100)
    record(scene / "hoots.wav", {1: sweep(), 4: hoot, 8: hoot})
    assert best_starts(search("box.csv", "hoots.wav", "out")) == [4, 8]


def test_examples_can_be_folders_tables_of_clips_and_selections(scene, record, sweep):
    for name, sound in {
        "up/a": sweep(),
        "up/b": sweep(),
        "down/a": sweep()[::-1],
        "noise/a": np.zeros(1),
    }.items():
        record(scene / "clips" / f"{name}.wav", {0.3: sound}, 1, len(name))
    found = search("clips", "audio", "folders")
    assert found.classes["examples"].to_dict() == {"down": 1, "up": 2}
    assert found.events.groupby("label")["start"].first().tolist() == pytest.approx([7, 2], abs=0.06)
    assert search("clips/up", "audio", "flat").classes["examples"].to_dict() == {"up": 2}
    Path("clips.csv").write_text("file,label\nclips/up/a.wav,=rise\n", encoding="utf-8")
    assert search("clips.csv", "audio", "table").classes.index.tolist() == ["=rise"]
    Path("example.txt").write_text("5.0\t5.3\trise\n", encoding="utf-8")  # Audacity's labels, with no band.
    assert best_starts(search("example.txt", "audio", "audacity")) == [2, 2]


@pytest.mark.parametrize(
    ("box", "problem"),
    [
        ({"start": 5, "end": 5}, "marks only points"),
        ({"freq_min": 5000, "freq_max": 6000}, "holds no sound"),
        ({"start": 1, "end": 1.3, "freq_min": None, "freq_max": None}, "rises above its noise"),
        ({"label": "background"}, "0 classes"),
        ({"file": "gone.wav"}, "no recording 'gone.wav'(?s:.*)`search` takes no settings"),
    ],
    ids=str,
)
def test_a_bad_example_is_refused(scene, box, problem):
    write_box(**box)
    with pytest.raises(InputError, match=problem):
        search("box.csv", "audio", "out")


def test_arguments_that_do_not_go_together_are_refused(scene):
    for arguments, problem in [
        ({"examples": "box.csv"}, "Give the examples, the recordings"),
        ({"examples": "box.csv", "audio": "audio", "birdnet": True}, "download birdnet"),
        ({"examples": "box.csv", "audio": "audio", "workers": 0}, "--workers"),
        ({"examples": "box.csv", "audio": "audio", "band": (9, 5)}, "--band"),
        ({"timezone": "UTC"}, "takes only --out"),
        ({}, "holds no search"),
    ]:
        with pytest.raises(InputError, match=problem):
            search(out="out", **arguments)


def test_unusable_recordings_are_listed_and_the_rest_are_searched(scene, record):
    Path("audio/broken.wav").write_bytes(b"RIFF")
    record(scene / "audio" / "slow.wav", {}, rate=2000)
    soundfile.write("audio/dead.wav", np.zeros(40_000), 8000)
    soundfile.write("audio/tiny.wav", [0.1, -0.1, 0.2], 8000)
    found = search("box.csv", "audio", "out")
    assert sorted(Path(name).name for name in found.failed) == ["broken.wav", "slow.wav"]
    assert best_starts(found) == [2, 2]
    faults = open_results("out").recordings()["fault"].tolist()
    assert "silent" in faults and any("cannot hold a call" in fault for fault in faults)
    assert search("box.csv", "audio/dead.wav", "empty").events.empty
    assert search(out="empty").events.empty and open_results("empty").detections().empty


def test_no_recording_is_searched_twice_and_cards_add_up(scene, calls_to):
    whole = search("box.csv", "audio", "whole").events
    search("box.csv", "audio/north", "out")
    decoded, searched = calls_to(jobs, "stream"), calls_to(Query, "candidates")
    pd.testing.assert_frame_equal(search("box.csv", "audio/south", "out").events, whole)
    assert "Already done: 2 recordings." in search("box.csv", "audio", "out").notes
    assert decoded == [scene / SOUTH]
    shutil.move("audio", "archive")
    moved = search("box.csv", "archive", "out").events
    assert len(searched) == 1
    assert moved["score"].equals(whole["score"]) and moved["file"].str.startswith("archive").all()


def test_a_changed_file_is_searched_again(scene, record, sweep):
    search("box.csv", NORTH, "out")
    record(scene / NORTH, {9: sweep()})  # It has the same name, length and first samples.
    assert best_starts(search("box.csv", NORTH, "other", store="out/.bioacoustic/store"), 1) == [9]


def test_results_can_be_read_while_it_runs_and_an_interrupted_search_resumes(scene, monkeypatch, calls_to):
    run, seen = jobs.Job.run, []

    def stop_at_the_second(job):
        if job.recording.parent.name == "south":
            seen.extend(open_results("out").detections()["file"].unique())
            raise KeyboardInterrupt
        return run(job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scanning, "_SECONDS_BETWEEN", -1)
        patch.setattr(jobs.Job, "run", stop_at_the_second)
        search("box.csv", "audio", "out")
    assert seen == [NORTH]
    decoded = calls_to(jobs, "stream")
    assert search("box.csv", "audio", "out").searched == 2
    assert decoded == [scene / SOUTH]


def test_workers_give_the_same_results(scene):
    alone = search("box.csv", "audio", "alone").events
    pd.testing.assert_frame_equal(search("box.csv", "audio", "shared", workers=2).events, alone)


def test_a_cluster_gives_the_same_results_even_if_a_worker_dies(scene):
    def die_at_the_second_recording():
        from bioacoustic.inference.search import jobs

        def stream(path, *arguments, real=jobs.stream, **options):
            if path.parent.name == "south":
                (scene / "died").touch()
                os._exit(1)
            return real(path, *arguments, **options)

        jobs.stream = stream

    alone = search("box.csv", "audio", "alone").events
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(die_at_the_second_recording)
        found = search("box.csv", "audio", "despite", cluster=cluster.scheduler_address)
    assert (scene / "died").exists()
    pd.testing.assert_frame_equal(found.events, alone)


@pytest.fixture
def two_kinds(scene, record, sweep):
    """Thirty rising sweeps from 1 s on, and as many higher, longer ones from 2.5 s on."""
    sounds = {1 + 3 * turn: sweep() for turn in range(30)}
    record(scene / "many.wav", sounds | {start + 1.5: sweep(900, 1800, 0.4) for start in sounds}, 120)

    def higher(events):
        return (abs(events["start"] % 3 - 2.5) < 0.2) & (events["start"] < 90)

    return higher


@pytest.mark.parametrize("shortlisted", [False, True])
def test_verdicts_turn_the_ranking_round_with_no_audio(two_kinds, monkeypatch, shortlisted):
    if shortlisted:
        monkeypatch.setattr(shortlist, "_SHORTLIST", 36)
        monkeypatch.setattr(shortlist, "_USUAL", 25)
    first = search("box.csv", "many.wav", "out").events
    assert not two_kinds(first[:25]).any()
    wanted = first[two_kinds(first)][:6].assign(verdict="yes")
    add_verdicts(
        "out", pd.concat([first[:6].assign(verdict="no"), wanted, first[6:7].assign(verdict="unsure")])
    )
    Path("many.wav").unlink()
    found = search(out=shutil.move("out", "moved"))
    assert two_kinds(found.events[:20]).all()
    assert found.classes.loc["up", ["confirmed", "rejected"]].tolist() == [6, 6]
    assert open_results("moved").detections()["score"].tolist() == found.events["score"].tolist()


def test_a_drawn_call_is_learned_from_and_another_classs_verdict_is_not(scene, record, sweep, monkeypatch):
    monkeypatch.setattr(query, "_ALSO_KEPT", {1: 0})  # So the hoot at 2 s is no candidate.
    hoot = sweep(1000, 1300)
    record(scene / "hoots.wav", {1: sweep(), 2: hoot, 4: hoot, 7: sweep(900, 1800, 0.4)}, 30)
    first = search("box.csv", "hoots.wav", "out").events
    assert not (abs(first["start"] - 2) < 0.2).any()
    assert first["start"][:2].tolist() == pytest.approx([1, 7], abs=0.1)
    drawn = {"file": "hoots.wav", "start": 2, "end": 2.3, "verdict": "yes", "chosen": "drawn"}
    add_verdicts("out", [drawn | {"label": "other"}])
    pd.testing.assert_frame_equal(search(out="out").events, first)
    add_verdicts("out", [drawn | {"label": "up"}])
    before, after = (
        events["score"][abs(events["start"] - 4) < 0.2].item() for events in (first, search(out="out").events)
    )
    assert after > before + 0.02
    Path("hoots.wav").unlink()
    assert "A confirmed call is not learned from" in search(out="out").notes[0]


def test_only_the_best_are_written(two_kinds, monkeypatch):
    every = search("box.csv", "many.wav", "out").events
    monkeypatch.setattr(shortlist, "BEST", 7)
    assert every["score"].is_monotonic_decreasing and every["score"].between(0, 1).all()
    pd.testing.assert_frame_equal(search(out="out").events, every[:7])
    assert open_results("out").about["thresholds"] == {"up": every["score"][6]}


def test_the_command_says_whether_birdnet_was_used_and_can_be_run_again(scene):
    output = CliRunner().invoke(cli.app, ["search", "box.csv", "audio", "--out", "out"]).output
    assert "BirdNET was not used for up: it is not installed" in output
    again = CliRunner().invoke(cli.app, [*open_results("out").about["again"], "--out", "out"])
    assert again.exit_code == 0 and "BirdNET was not used" in again.output


def test_birdnet_hears_each_recording_once_for_all_examples(scene, birdnet, record, sweep, calls_to):
    record(scene / "audio" / "a.wav", {}, 6, seed=5)
    options = {"timezone": "UTC+2", "site_level": 0, "channel": 1}
    first = search("box.csv", "audio", "out", **options)
    assert best_starts(first) == [2, 2]
    assert first.classes.loc["up", "birdnet_weight"] > 0 and open_results("out").about["model"].endswith(
        "2.4"
    )
    detect("birdnet", "audio", "detected", **options)
    assert Path("out/recordings.csv").read_bytes() == Path("detected/recordings.csv").read_bytes()

    heard, decoded = calls_to(embeddings, "embed_recording"), calls_to(jobs, "stream")
    write_box(file=SOUTH, start=7, end=7.3, label="down")
    second = search("box.csv", "audio", "out", **options)
    assert best_starts(second) == [7, 7] and not heard
    assert decoded == [scene / SOUTH, scene / NORTH, scene / "audio" / "a.wav"]  # The likeliest first.
    assert second.review_command.endswith("detections-2.csv")
    assert open_results("out").detections()["score"].equals(first.events["score"])
    assert [path.name for path in search(out="out").written[::2]] == ["detections.csv", "detections-2.csv"]

    assert "turned off" in search("box.csv", "audio", "out", False).classes.loc["down", "without_birdnet"]
    write_box(freq_min=30, freq_max=90)
    assert "150 to 15,000 Hz" in search("box.csv", "audio", "low").classes.loc["down", "without_birdnet"]


def test_a_folder_that_was_ranked_again_can_still_be_moved(scene):
    search("box.csv", "audio", "out")
    first = search(out="out").events
    pd.testing.assert_frame_equal(search(out=shutil.move("out", "moved")).events, first)


def test_a_store_that_lost_a_file_is_filled_again_in_one_run(scene, monkeypatch):
    first = search("box.csv", "audio", "out").events
    for part in Path("out").rglob("candidates-*/*.arrow"):
        part.unlink()
    with pytest.raises(InputError, match="lacks 2 recordings"):
        search(out="out")
    monkeypatch.setattr(scanning, "_SECONDS_BETWEEN", -1)
    pd.testing.assert_frame_equal(search("box.csv", "audio", "out").events, first)


def test_typed_verdicts_count_in_any_letter_case_and_those_that_cannot_are_named(scene):
    best = search("box.csv", "audio", "out").events[:2]
    typed = best.assign(label="Up", verdict="yes", file=[best["file"][0], "unknown.wav"])
    typed.to_csv("out/verdicts.csv", index=False)
    found = search(out="out")
    assert found.classes.loc["up", "confirmed"] == 1
    assert any("1 verdict is kept but not used" in note for note in found.notes)


def test_verdicts_on_one_channel_count_for_the_mean(scene):
    samples = soundfile.read(NORTH)[0]
    soundfile.write("stereo.wav", np.column_stack([samples, samples / 2]), 8000)
    best = search("box.csv", "stereo.wav", "out").events[:1]
    add_verdicts("out", best.assign(verdict="yes", checksum=open_results("out").recordings()["checksum"][0]))
    assert search("box.csv", "stereo.wav", "out", channel="mean").classes.loc["up", "confirmed"] == 1


def test_a_mono_example_serves_for_any_channel(scene):
    samples = soundfile.read(NORTH)[0]
    soundfile.write("stereo.wav", np.column_stack([samples[::-1], samples]), 8000)
    assert best_starts(search("box.csv", "stereo.wav", "out", channel=2), 1) == [2]


def test_points_among_the_examples_are_left_out(scene):
    Path("example.txt").write_text("5.1\t5.1\tup\n5.0\t5.3\tup\n7\t7\tdown\n", encoding="utf-8")
    found = search("example.txt", "audio", "out")
    assert found.classes["examples"].to_dict() == {"up": 1}
    assert any(note.startswith("Left out: 2 points") for note in found.notes)


def test_each_card_can_be_given_its_site(scene):
    for card, site in [("audio/north", "Marsh"), ("audio/south", "Wood")]:
        CliRunner().invoke(cli.app, ["search", "box.csv", card, "--out", "out", "--site", site])
    assert open_results("out").recordings()["site"].tolist() == ["Marsh", "Wood"]

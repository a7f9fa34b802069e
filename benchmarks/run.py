"""Time bioacoustic beside its peers, in turn, on the same audio and cores. Run nothing else meanwhile.

python benchmarks/run.py             every comparison
python benchmarks/run.py everyday    or just the rows named; `everyday`, `python`, `busy` and `scale` have no peer
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench import CORES, HERE, Bench, Setting, Timing, add_folder_options

Row = tuple[str, Timing, Timing | None]

MINUTES = 120
TRAINING_STEPS = 12
PEER_STEPS_A_FOLD = 300
TRIAL_MINUTES = 8
OWL_HOURS = 10
BAT_MINUTES, BAT_TRIAL_SECONDS, BAT_RATE = 5, 24, 384_000

PROCESS_A_CORE, THREAD_A_CORE = Setting(CORES, 1), Setting(1, CORES)
DETECT_SETTINGS = [
    Setting(CORES, 1, batch=1),
    Setting(CORES, 1, batch=8),
    Setting(CORES, 1, batch=32),
    Setting(1, CORES, batch=8),
    Setting(1, CORES, workers=CORES, batch=8),
    Setting(1, max(CORES // 2, 1), workers=max(CORES // 2, 1), batch=8),
]
BAT_SETTINGS = [Setting(CORES, 1, batch=1), Setting(CORES, 1, batch=2), Setting(1, CORES, batch=1)]
# With a process a core, each trains a model of its own, as the folds of a cross-validation could.
TRAIN_SETTINGS = [PROCESS_A_CORE, THREAD_A_CORE, Setting(1, CORES, workers=CORES)]


def _accuracy(run: Path) -> str:
    return f"{json.loads((run / 'metrics.json').read_bytes())['accuracy']:.1%}"


def detect_fast(bench: Bench) -> Iterator[Row]:
    recording = bench.recording(MINUTES)
    ours = bench.cli("detect", bench.model("fast"), recording, "--out", bench.fresh("out"))
    yield (
        f"detect with fast, {MINUTES} min; BirdNET",
        ours,
        bench.peer(PROCESS_A_CORE, "birdnet_detect", recording),
    )


def detect_birdnet(bench: Bench) -> Iterator[Row]:
    """Needs `bioacoustic download birdnet`."""
    recording = bench.recording(MINUTES)
    ours = bench.cli("detect", "birdnet", recording, "--out", bench.fresh("out"))
    peer = bench.peer(PROCESS_A_CORE, "birdnet_detect", recording)
    yield f"detect birdnet, {MINUTES} min; BirdNET in LiteRT", ours, peer


def detect_resnet(bench: Bench) -> Iterator[Row]:
    recording = bench.recording(MINUTES)
    ours = bench.cli("detect", bench.model(HERE / "resnet18.yaml"), recording, "--out", bench.fresh("out"))
    trial = [bench.recording(TRIAL_MINUTES)]
    peer = bench.fastest_peer(DETECT_SETTINGS, "opensoundscape_detect", recording, trial=trial)
    yield f"detect with ResNet-18, {MINUTES} min; OpenSoundscape", ours, peer


def detect_owls(bench: Bench) -> Iterator[Row]:
    recording = bench.tiled("boobook", 60 * OWL_HOURS)
    ours = bench.cli("detect", bench.detector("boobook"), recording, "--out", bench.fresh("out"))
    peer = bench.peer(PROCESS_A_CORE, "birdnet_detect", bench.tiled("boobook", MINUTES))
    # Its start-up counts once.
    rest = peer.printed["work_seconds"] * (60 * OWL_HOURS / MINUTES - 1)
    yield (
        f"detect boobook calls, {OWL_HOURS} h; BirdNET, at its rate on {MINUTES} min",
        ours,
        replace(peer, seconds=peer.seconds + rest),
    )


def detect_bats(bench: Bench) -> Iterator[Row]:
    recording = bench.tiled("bats", BAT_MINUTES, BAT_RATE)
    ours = bench.cli("detect", bench.detector("bats"), recording, "--out", bench.fresh("out"))
    trial = recording, BAT_TRIAL_SECONDS
    peer = bench.fastest_peer(BAT_SETTINGS, "batdetect2_detect", recording, 60 * BAT_MINUTES, trial=trial)
    yield f"detect bat calls, {BAT_MINUTES} min at {BAT_RATE // 1000} kHz; BatDetect2", ours, peer


def pcen(bench: Bench) -> Iterator[Row]:
    job = bench.recording(MINUTES), 1800
    yield (
        "high-pass, mel, PCEN, 30 min; scipy + librosa",
        bench.ours("pcen", *job),
        bench.fastest_peer([PROCESS_A_CORE, THREAD_A_CORE], "librosa_pcen", *job),
    )


def fit_fast(bench: Bench) -> Iterator[Row]:
    run = bench.fresh("run")
    ours = bench.cli("fit", "fast", f"data.path={bench.species}", "--out", run, cold=True)
    yield (
        f"fit fast, cold ({_accuracy(run)}); BirdNET's embedding alone",
        ours,
        bench.peer(PROCESS_A_CORE, "birdnet_embed", bench.species),
    )


def cache(bench: Bench) -> Iterator[Row]:
    fit = "fit", "crnn", f"data.path={bench.species}", "train.final_model=false"
    ours = bench.cli(*fit, "--out", bench.fresh("run"), cold=True)
    off = bench.cli(*fit, "train.cache=false", "--out", bench.fresh("run"), cold=True)
    yield "fit crnn, five folds, cold; the cache off", ours, off


def train(bench: Bench) -> Iterator[Row]:
    job = bench.species, TRAINING_STEPS
    peer = bench.fastest_peer(TRAIN_SETTINGS, "opensoundscape_train", *job)
    yield (
        f"fine-tune ResNet-18, {TRAINING_STEPS} steps of 32; OpenSoundscape",
        bench.ours("train", *job),
        peer,
    )
    run = bench.fresh("run")
    ours = bench.cli("fit", "fast", f"data.path={bench.species}", "--out", run, cold=True)
    yield (
        f"one fold: a fifth of fit fast ({_accuracy(run)}); {PEER_STEPS_A_FOLD} steps at OpenSoundscape's rate",
        Timing(ours.seconds / 5, ours.gigabytes),
        Timing(peer.seconds * PEER_STEPS_A_FOLD / TRAINING_STEPS, peer.gigabytes),
    )


def _many_files(bench: Bench) -> Iterator[Row]:
    model, files = bench.model("fast"), bench.minute_files(MINUTES)
    for workers in (1, 2):
        timing = bench.cli("detect", model, files, "--out", bench.fresh("out"), "--workers", workers)
        yield f"detect with fast, {MINUTES} files of 1 min, {workers} worker(s)", timing, None


def busy(bench: Bench) -> Iterator[Row]:
    """While another program keeps one core busy."""
    model, recording = bench.model("fast"), bench.recording(MINUTES)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            timing = bench.cli("detect", model, recording, "--out", bench.fresh("out"))
            yield f"detect with fast, {MINUTES} min", timing, None
            yield from _many_files(bench)
        finally:
            other.kill()


def everyday(bench: Bench) -> Iterator[Row]:
    model, audio, out = bench.model("fast"), bench.species.parent / "audio", bench.work / "out.csv"
    yield "--help", bench.cli("--help"), None
    yield "predict, one clip", bench.cli("predict", model, min(audio.rglob("*.flac"))), None
    yield (
        "predict, 10,000 tiny files",
        bench.cli("predict", model, bench.tiny_clips(10_000), "--out", out),
        None,
    )
    yield "embed, Watkins", bench.cli("embed", model, audio, "--out", out.with_suffix(".npz")), None
    yield "audit, Watkins, cold", bench.cli("audit", audio, cold=True), None
    for suffix, rate in [("wav", 44_100), ("flac", 44_100), ("mp3", 44_100), ("wav", 500_000)]:
        timing = bench.cli("detect", model, bench.recording(10, suffix, rate), "--out", bench.fresh("out"))
        yield f"detect with fast, 10 min, {rate:,} Hz {suffix}", timing, None
    yield from _many_files(bench)
    yield "the report of fit fast", bench.ours("report", bench.species), None
    yield "fit crnn, the demo, cold", bench.cli("fit", "crnn", "--out", bench.fresh("run"), cold=True), None
    for recipe in ("mfcc_svm", "mfcc_knn", "crnn"):
        timing = bench.cli(
            "fit", recipe, f"data.path={bench.species}", "--out", bench.fresh("run"), cold=True
        )
        yield f"fit {recipe}, cold", timing, None


def python(bench: Bench) -> Iterator[Row]:
    model, recording = str(bench.model("fast")), str(bench.recording(MINUTES))
    yield "Model.score, one clip", bench.ours("score", model, recording), None
    yield (
        "predict, 10,000 tiny files",
        bench.api(f"predict({model!r}, {str(bench.tiny_clips(10_000))!r})"),
        None,
    )
    detect = f"detect({model!r}, {recording!r}, {str(bench.fresh('out'))!r})"
    yield f"detect with fast, {MINUTES} min", bench.api(detect), None
    fit = f"fit('fast', {[f'data.path={bench.species}']}, {str(bench.fresh('run'))!r})"
    yield "fit fast, cold", bench.api(fit, cold=True), None


def scale(bench: Bench) -> Iterator[Row]:
    for count in (10_000, 100_000):
        timing = bench.cli(
            "fit", "fast", f"data.path={bench.tiny_clips(count)}", "--out", bench.fresh("run"), cold=True
        )
        yield f"fit fast, {count:,} tiny clips, cold", timing, None


COMPARISONS = [
    detect_fast,
    detect_birdnet,
    detect_resnet,
    detect_owls,
    detect_bats,
    pcen,
    fit_fast,
    cache,
    train,
]


def _median(timings: Sequence[Timing]) -> float:
    return statistics.median(timing.seconds for timing in timings)


def _cell(timings: Sequence[Timing]) -> str:
    seconds = sorted(timing.seconds for timing in timings)
    spread = f" ({seconds[0]:.3g}–{seconds[-1]:.3g})" if len(seconds) > 1 else ""
    setting = f"; {timings[0].setting}" if timings[0].setting else ""
    return f"{_median(timings):.3g} s{spread}, {max(timing.gigabytes for timing in timings):.2f} GB{setting}"


def main() -> None:
    rows = {row.__name__: row for row in [*COMPARISONS, everyday, python, busy, scale]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    add_folder_options(parser)
    parser.add_argument("--repeats", type=int, default=1, help="run each row this often, and give the median")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(rows):
        parser.error(f"no such row: {', '.join(unknown)}")
    bench = Bench.of(options)
    print("| Work; peer | Ours | Peer | Ratio |\n|---|---|---|---|")
    for benchmark in [rows[name] for name in options.rows] or COMPARISONS:
        for repeats in zip(*(benchmark(bench) for _ in range(options.repeats)), strict=True):
            (work, *_), ours, peer = zip(*repeats, strict=True)
            ratio = f"{_median(peer) / _median(ours):.1f}×" if all(peer) else ""
            print(f"| {work} | {_cell(ours)} | {_cell(peer) if all(peer) else ''} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()

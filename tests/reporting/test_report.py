import base64
import html
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

from bioacoustic.metrics.clips import measure
from bioacoustic.reporting import drawing, figures, sounds
from bioacoustic.reporting.embedding_figures import embedding_figures
from bioacoustic.reporting.methods import methods_paragraph
from bioacoustic.reporting.report import write_report
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.runs.run import Embeddings

pytestmark = pytest.mark.filterwarnings("error")


def page_of(run):
    return (run.folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def awkward_run(tmp_path_factory, make_predictions, make_run, awkward_names):
    base = tmp_path_factory.mktemp("report")
    predictions = make_predictions(awkward_names)
    files = [str(base / "private recordings" / name) for name in predictions.table["file"]]
    predictions.table["file"] = files
    findings = [{"kind": "silent", "message": f"Silent: {files[0]}.", "files": files}]
    run = make_run(base / "run", predictions, findings=findings)
    write_report(run)
    return run


def test_every_figure_is_written(awkward_run):
    paths = list((awkward_run.folder / "figures").iterdir())
    names = {"classes", "curves", "confusion", "calibration", "embedding_map", "dendrogram"}
    assert {path.stem for path in paths} == names
    for path in paths:
        with Image.open(path) as image:
            assert np.asarray(image.convert("L")).std() > 5


def test_no_picture_is_cut_off_or_written_over_on_the_sheet_of_classes(tmp_path):
    red = sounds.Picture(Image.new("RGB", (sounds.PICTURE_WIDTH, 180), "red"), "1 s, 0–4 kHz")
    with drawing.style():
        drawing.save(figures.class_sounds(dict.fromkeys("abcde", red)), tmp_path / "classes.png")
    with Image.open(tmp_path / "classes.png") as image:
        pixels = (np.asarray(image.convert("RGB")) == (255, 0, 0)).all(axis=2).sum()
    assert pixels == pytest.approx(5 * sounds.PICTURE_WIDTH * 180, rel=0.003)


def test_the_page_needs_no_network_and_names_no_folder(awkward_run):
    page = page_of(awkward_run)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert awkward_run.folder.parent.name not in page
    assert "Silent: 0.wav." in page
    assert "test clips of fold 1" in page


def test_in_a_browser_names_are_text_and_every_sound_and_picture_loads(
    awkward_run, awkward_names, in_browser
):
    seen = in_browser(
        awkward_run.folder / "report.html",
        """
        const all = selector => [...page.querySelectorAll(selector)];
        const seconds = audio => new Promise(done => {
            audio.oncanplay = () => done(audio.duration); audio.onerror = () => done(0); audio.load() });
        report({
            scripts: all("script").length, cells: all("td").map(cell => cell.textContent),
            widths: all("img").map(image => image.naturalWidth),
            seconds: await Promise.all(all("audio").map(seconds)),
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        })""",
    )
    assert seen["scripts"] == 0 and seen["overflow"] == 0
    assert set(awkward_names) <= set(seen["cells"])
    assert len(seen["widths"]) == 5 + 12 + len(awkward_names) and min(seen["widths"]) > 0
    assert seen["seconds"] == pytest.approx([0.3] * 12, abs=0.1)


def test_200_classes_get_a_close_up_and_stay_small(tmp_path, make_predictions, make_run):
    run = make_run(tmp_path / "run", make_predictions([f"species {n}" for n in range(200)], 1000, skill=3))
    write_report(run)
    assert (run.folder / "figures" / "confusion_close_up.png").is_file()
    assert (run.folder / "report.html").stat().st_size < 10_000_000


def test_a_detector_of_one_class_reports_its_events(tmp_path, make_predictions, make_run):
    events = {
        "calls": 73,
        "found": 61,
        "false_alarms": 9,
        "false_alarms_per_hour": 7.25,
        "precision": 0.8,
        "recall": 0.8,
        "f1": 0.8,
        "missed": 12,
        "average_precision": 0.7,
        "any_overlap": {"f1": 0.9},
        "time_flagged": 0.02,
    }
    predictions = make_predictions(["upcall"], multilabel=True, folds=1)
    run = make_run(
        tmp_path / "run",
        predictions,
        curves={},
        events=events | {"min_iou": 0.5, "hours": 1.2, "per_class": {"upcall": events}},
        notes=["A file was skipped."],
        warnings=["Few weights matched."],
        repeats={"scores": [0.6, 0.8], "mean": 0.7, "sd": 0.14, "folds_vary": True},
    )
    write_report(run)
    page = page_of(run)
    assert "<td>73</td><td>61</td>" in page and "labelled background, heard as upcall" in page
    assert "Confusion" not in page and "Adam" not in page
    assert '<p class="caution warning">Few weights matched.</p>' in page
    assert page.count("Over 2 repeats") == 2  # At the top, and in the methods.
    assert "<th>windows</th>" in page and "73 calls (120 windows)" in page
    assert "found nothing beyond the notes above" in page


def test_audio_that_has_gone_costs_only_its_own_pictures(tmp_path, make_predictions, make_run):
    run = replace(make_run(tmp_path / "run", make_predictions(skill=1), curves={}), embeddings=None)
    (tmp_path / "private recordings" / "0.wav").unlink()
    write_report(run)
    assert "could not be read" in page_of(run)
    audio = re.search(r'audio/mpeg;base64,([^"]*)', html.unescape(page_of(run)))[1]
    assert soundfile.info(io.BytesIO(base64.b64decode(audio))).duration == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("rate", "seconds", "heard_hz", "note"),
    [(1000, 5, 500, "plays 5× faster"), (500_000, 1, 2500, "plays 20× slower"), (44_100, 0.3, 4410, "")],
)
def test_any_band_is_played_where_people_hear(
    tmp_path, make_predictions, make_run, rate, seconds, heard_hz, note
):
    sound = sounds.excerpt(make_run(tmp_path / "run", make_predictions(), rate, seconds), 0)
    samples, played_rate = soundfile.read(io.BytesIO(sounds.mp3(sound)))
    assert np.abs(np.fft.rfft(samples)).argmax() * played_rate / len(samples) == pytest.approx(
        heard_hz, rel=0.01
    )
    assert len(samples) / played_rate <= sounds.MAX_PLAYBACK_SECONDS + 0.1
    assert sounds.playback_note(sound) == note


def test_a_long_clip_is_shown_around_where_the_model_attended(tmp_path, make_predictions, make_run):
    run = make_run(tmp_path / "run", make_predictions(), seconds=70)
    sound = sounds.excerpt(run, next(iter(run.attention)))
    assert (sound.offset, sound.seconds) == (46, 8)


def test_the_picture_puts_a_call_at_its_time_and_frequency():
    time = np.arange(8000) / 8000
    samples = np.sin(2 * np.pi * 1000 * time) * np.exp(-(((time - 0.75) * 30) ** 2))
    samples += 0.02 * np.random.default_rng(0).normal(size=8000)
    picture = sounds.picture(sounds.Excerpt(samples, 8000, (0, 4000), 1, 0, 1, None))
    spectrogram = np.asarray(picture.image.convert("L"))[40:]
    place = np.argwhere(spectrogram == spectrogram.max()).mean(axis=0) / spectrogram.shape
    assert place == pytest.approx([0.75, 0.75], abs=0.02)
    assert picture.extent == "1 s, 0–4 kHz"


@pytest.mark.parametrize("samples", [np.zeros(500, np.float32), np.ones(1, np.float32)])
def test_silent_and_tiny_clips_can_be_drawn_and_played(samples):
    sound = sounds.Excerpt(samples, 44_100, (50, 8000), 1, 0, len(samples) / 44_100, None)
    assert sounds.picture(sound).image.width == sounds.PICTURE_WIDTH
    assert soundfile.info(io.BytesIO(sounds.mp3(sound))).duration > 0.2


def test_the_close_up_holds_the_confused_classes(make_predictions):
    predictions = make_predictions("abcde", 50, skill=50)
    predictions.decided[4] = np.eye(5, dtype=bool)[1]
    texts = [text.get_text() for text in figures.confusion(measure(predictions), 2).axes[0].texts]
    assert texts == ["b", "b", "e", "e", "10", "1", "9"]


def test_the_dendrogram_joins_like_classes_and_the_map_names_them_all(make_predictions):
    predictions = make_predictions(["_a", "b", "c", "d"], 24)
    centres = np.array([[0, 0], [9, 9], [1, 0], [9, 8]])
    values = predictions.targets @ centres + np.random.default_rng(0).normal(0, 0.1, (24, 2))
    drawn = embedding_figures(Embeddings(values, np.arange(24), None), predictions)
    leaves = [text.get_text() for text in drawn["dendrogram"].axes[0].texts]
    assert {"_a", "c"} in (set(leaves[:2]), set(leaves[2:]))
    legend = drawn["embedding_map"].axes[0].get_legend()
    assert [text.get_text().strip() for text in legend.texts] == predictions.classes
    assert embedding_figures(Embeddings(np.ones((24, 2)), np.arange(24), None), predictions) == {}


def test_methods_describe_plugins_branches_and_augmentations(tmp_path, make_predictions, make_run):
    recipe = {
        "frontend": {"name": "gammatone", "filter_count": 40, "unused": None},
        "encoder": {
            "name": "parallel",
            "branches": [{"name": "timm", "model": "resnet50"}, {"name": "identity"}],
        },
        "augment": [{"name": "gain", "decibels": 6.0}, {"name": "shift"}],
    }
    run = make_run(tmp_path / "run", make_predictions(), recipe=recipe)
    text = methods_paragraph(run.recipe, run.metrics)
    for phrase in [
        "the gammatone front end (filter count: 40)",
        "branches: timm (model: resnet50) and identity",
        "a GRU (units: 32, bidirectional: yes, standardize: yes)",
        "gain (decibels: 6) and shift",
        "3-fold cross-validation",
        f"accuracy was {run.metrics['accuracy']:.1%}",
    ]:
        assert phrase in text


@pytest.mark.parametrize("hertz", [None, 300])
def test_methods_give_a_filters_order_only_with_a_filter(tmp_path, make_predictions, make_run, hertz):
    frontend = {"name": "log_mel", "highpass_hz": hertz, "highpass_order": 4}
    run = make_run(tmp_path / "run", make_predictions(), recipe={"frontend": frontend})
    assert ("highpass order" in methods_paragraph(run.recipe, run.metrics)) == bool(hertz)


@pytest.mark.parametrize(
    ("encoder", "phrase"),
    [("onnx", "from 0 to 1,000 Hz"), ("parallel", "onnx branch heard only up to 1,000 Hz")],
)
def test_methods_give_the_band_that_the_encoder_heard(tmp_path, make_predictions, make_run, encoder, phrase):
    recipe = {"encoder": {"name": encoder}}
    run = make_run(tmp_path / "run", make_predictions(), recipe=recipe, band_limits=[["onnx", 1000]])
    assert phrase in methods_paragraph(run.recipe, run.metrics)


def test_methods_describe_gradient_settings_only_where_they_were_used(tmp_path, make_predictions, make_run):
    train = {
        "optimizer": {"name": "sgd", "momentum": 0.8},
        "learning_rates": {"frontend": 0.01, "encoder": 1e-5},
        "schedule": {"name": "step", "factor": 0.1, "epochs": 10},
        "warmup_epochs": 1.5,
        "gradient_clip_val": 2.0,
        "accumulate_grad_batches": 4,
        "precision": "bf16-mixed",
        "callbacks": [{"name": "swa", "start": 0.6}],
        "init_from": str(tmp_path / "secret site" / "owls"),
    }
    run = make_run(tmp_path / "run", make_predictions(), recipe={"train": train})
    text = methods_paragraph(run.recipe, run.metrics)
    without_gradient = methods_paragraph(run.recipe, run.metrics | {"curves": {}})
    for phrase in [
        "stochastic gradient descent (momentum: 0.8) for 40 epochs.",
        "0.001 (0.01 for the front end and 1e-05 for the encoder)",
        "a step schedule (factor: 0.1, epochs: 10) and a warm-up of 1.5 epochs",
        "accumulated over 4 batches, gradients clipped to a norm of 2, bfloat16 mixed precision",
        "stochastic weight averaging (start: 0.6)",
    ]:
        assert phrase in text and phrase not in without_gradient
    assert "earlier model (owls)" in text and "secret" not in text
    run.recipe["train"]["callbacks"] = []
    assert "at most 40 epochs, stopping after 8" in methods_paragraph(run.recipe, run.metrics)


def test_folders_are_hidden_without_a_finished_run(tmp_path):
    audio = pd.Series([str(tmp_path / "site" / day / "1.wav") for day in ("may", "june")])
    hide = PathHider([tmp_path / "runs" / "owl"], audio)
    given = {"note": [f"See {tmp_path / 'runs' / 'owl' / 'model'} and {audio[0]}."], "count": 2}
    assert hide(given) == {"note": [f"See model and {Path('may', '1.wav')}."], "count": 2}

"""Perch itself is not at hand. The stand-in has its inputs and outputs, and passes its samples on."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from bioacoustic import InputError, Model, check_component, export, load_model, load_recipe, registry
from bioacoustic.config.settings import DataSettings
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.pipeline.encoders.perch import Perch
from bioacoustic.pipeline.presets import BIRDNET, PERCH, licence_notice

DATA = DataSettings(sample_rate=32_000, low_hz=0, high_hz=16_000, window=5)
CLIP = np.random.default_rng(0).normal(0.5, 1, 32_001).astype(np.float32)


def write_stand_in(samples=160_000, width=1536):
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        perch (float[batch, {samples}] inputs) => (
            float[batch, {width}] embedding, float[batch, 16, 4, {width}] spatial_embedding
        ) <int64[4] shape = {{0, 16, 4, -1}}, int64[1] start = {{0}},
           int64[1] end = {{{width}}}, int64[1] axis = {{3}}> {{
            cells = Reshape(inputs, shape)
            spatial_embedding = Slice(cells, start, end, axis)
            embedding = ReduceMean<axes = [1, 2], keepdims = 0>(spatial_embedding)
        }}""")
    PERCH.folder.mkdir(parents=True, exist_ok=True)
    onnx.save(graph, PERCH.folder / "model.onnx")


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOACOUSTIC_MODELS", str(tmp_path / "models"))
    write_stand_in()


def model_with(encoder):
    slots = {"frontend": "waveform", "encoder": encoder, "head": "pool", "classifier": "dense"}
    specs = {slot: registry.resolve(slot, spec) for slot, spec in slots.items()}
    torch.manual_seed(0)
    return Model(Network(specs, audio_context(DATA, 2, False)), ["a", "b"], DATA, np.full(2, 0.5))


def test_a_short_clip_is_centred_and_levelled_as_in_perch_hoplite():
    window = np.pad(CLIP, (63_999, 64_000))
    window -= window.mean()
    cells = (0.25 * window / np.abs(window).max()).reshape(16, 4, -1)[..., :1536]
    expected = {"embedding": cells.mean((0, 1))[None], "spatial_embedding": cells.reshape(16, -1)[6:10]}
    for output, steps in expected.items():
        ours, _ = Perch(audio_context(DATA), output)(
            torch.tensor(CLIP)[None, None], torch.tensor([len(CLIP)])
        )
        np.testing.assert_allclose(ours[0], steps, atol=1e-6)


def test_a_saved_model_needs_no_installed_perch_and_exports(tmp_path):
    model = model_with({"name": "perch", "output": "spatial_embedding"})
    model.save(tmp_path / "model")
    shutil.rmtree(PERCH.folder)
    session = onnxruntime.InferenceSession(export(load_model(tmp_path / "model"), tmp_path / "model.onnx"))
    assert session.run(None, {"waveform": CLIP[None]})[0] == pytest.approx(
        model.score_windows([CLIP]), abs=1e-4
    )


@pytest.mark.parametrize("change", [{"samples": 128_000}, {"width": 1280}])
def test_another_model_is_refused(change):
    write_stand_in(**change)
    with pytest.raises(InputError, match=r"encoder\.name: .* is not Perch 2\. .* bioacoustic download perch"):
        model_with("perch")


def test_it_keeps_its_contract():
    check_component("encoder", "perch", output="spatial_embedding")


def test_a_recipe_says_how_to_install_it():
    shutil.rmtree(PERCH.folder)
    with pytest.raises(InputError, match=r"encoder\.name: .* Run: bioacoustic download perch"):
        load_recipe("fast", ["frontend.name=waveform", "encoder.name=perch"])


def test_the_licence_is_stated_wherever_the_weights_are(tmp_path):
    plain = {"name": "onnx", "model": str(PERCH.file()), "sample_rate": 32_000}
    assert licence_notice(model_with(plain).network) == ""
    branch = {"encoder": "perch", "head": "pool"}
    model_with({"name": "parallel", "branches": {"a": branch, "b": branch}}).save(tmp_path / "first")
    network = model_with({"name": "run", "path": str(tmp_path / "first")}).network
    (line,) = licence_notice(network).splitlines()
    assert "Perch 2" in line and "Apache-2.0" in line

    network.head.preset = BIRDNET
    notice = licence_notice(network)
    assert "CC BY-NC-SA 4.0" in notice and line in notice
    exported = onnx.load(PERCH.file())
    onnx.helper.set_model_props(exported, {"licence": notice})
    onnx.save(exported, PERCH.file())
    assert licence_notice(model_with(plain).network) == notice

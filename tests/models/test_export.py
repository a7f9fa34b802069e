import json
import os
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from bioacoustic import Frontend, InputError, Model, export, load_model, register, registry
from bioacoustic.config.recipe import load_recipe, shipped_recipes
from bioacoustic.config.settings import DataSettings
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.models.onnx_translation import translate
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.pipeline.padding import pad

CLASSES = ["orca", "Delphinus, sp.", "ĉiuj"]
DATA = DataSettings(sample_rate=16_000, low_hz=1200, high_hz=8000, window=5)
WINDOW = 80_000  # Over 256 of the papers' frames, so that PCEN runs in several blocks.


def components(tree):
    """Every component in a pipeline, those in branches too."""
    if not isinstance(tree, dict):
        return
    if "name" in tree:
        yield tree
    for value in tree.values():
        yield from components(value)


def recipes_to_test():
    """Enough shipped recipes to use every component that any uses. EXPORT_ALL=1 takes them all."""
    uses = {
        name: {spec["name"] for spec in components(load_recipe(name).pipeline)} for name in shipped_recipes()
    }
    del uses["detector"]  # Its outputs are boxes. tests/training/test_calls.py exports it.
    if os.environ.get("EXPORT_ALL"):
        return list(uses)
    chosen, missing = [], set().union(*uses.values())
    while missing:
        chosen.append(max(uses, key=lambda name: len(uses[name] & missing)))
        missing -= uses[chosen[-1]]
    return chosen


def call(seed, samples):
    random = np.random.default_rng(seed)
    time = np.arange(samples) / DATA.sample_rate
    whistle = np.sin(
        2 * np.pi * (1500 + 1700 * (seed % 3)) * time + 40 * np.sin(random.uniform(5, 30) * time)
    )
    return (0.2 * whistle + random.normal(0, random.uniform(0.003, 0.03), samples)).astype(np.float32)


@torch.no_grad()
def small_model(pipeline, multilabel=False):
    """A model with random weights, whose classifier is fitted so that its scores depend on the sound."""
    for spec in components(pipeline):
        if spec["name"] == "timm":
            spec.update(model="resnet18", pretrained=False, stage=1, size=spec["size"] and [64, 64])
        elif spec["name"] == "vit":
            spec.update(pretrained=False, layer=1)
        elif spec["name"] == "parallel":
            spec["model"] = None
    torch.manual_seed(0)
    network = Network(pipeline, audio_context(DATA, len(CLASSES), multilabel))
    clips = [call(seed, WINDOW // (1 + 3 * (seed % 2))) for seed in range(6)]
    embeddings = network.embed(network.forward_frozen(pad([torch.tensor(clip) for clip in clips])))
    classifier = network.classifier
    if isinstance(classifier, Estimator):
        targets = np.tile(np.eye(3, dtype=bool), (2, 1))
        examples = Examples(embeddings.numpy().copy(), targets, np.ones(6), np.arange(6))
        classifier.scale_and_fit(examples, classifier.candidates[0])
    logits = network.classifier(embeddings)
    network.scale.copy_(1 / logits.std(0).clamp(min=1e-3))
    network.offset.copy_(-logits.mean(0) * network.scale)
    return Model(network, CLASSES, DATA, np.array([0.25, 0.5, 0.75]))


def assert_same_scores(model, file):
    session = onnxruntime.InferenceSession(file)
    every = []
    for samples in (WINDOW, 30_011, 700, 1):
        loud = call(samples, samples)
        silences = [] if samples < 700 or samples == WINDOW else [0 * loud, 0 * loud + 0.3]
        batch = np.stack([loud, 1e-5 * call(samples + 1, samples), 0.4 + 0.005 * loud, *silences])
        every.append(model.score_windows(list(batch)))
        assert session.run(None, {"waveform": batch})[0] == pytest.approx(every[-1], abs=1e-3)
    assert np.ptp(np.concatenate(every), axis=0).max() > 0.05, "the scores should depend on the sound"


def pipeline_of(**slots):
    plain = {"frontend": "waveform", "encoder": "identity", "head": "pool", "classifier": "logistic"}
    return {slot: registry.resolve(slot, spec) for slot, spec in (plain | slots).items()}


@pytest.mark.parametrize("recipe", recipes_to_test())
def test_a_shipped_recipe_scores_the_same_in_onnx(recipe, tmp_path, capfd, recwarn):
    small_model(load_recipe(recipe).pipeline).save(tmp_path)
    capfd.readouterr(), recwarn.clear()
    file = export(tmp_path, tmp_path / "model.onnx")
    assert tuple(capfd.readouterr()) == ("", "") and not recwarn.list
    assert_same_scores(load_model(tmp_path), file)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = small_model(pipeline_of(frontend={"name": "log_mel", "bands": 16}), multilabel=True)
    return model, export(model, tmp_path_factory.mktemp("export") / "model.onnx")


def test_the_file_describes_itself(exported):
    session = onnxruntime.InferenceSession(exported[1])
    assert [(entry.name, entry.shape) for entry in session.get_inputs()] == [
        ("waveform", ["batch", "samples"])
    ]
    assert [(entry.name, entry.shape) for entry in session.get_outputs()] == [
        ("scores", ["batch", 3]),
        ("embedding", ["batch", 32]),
    ]
    (embedding,) = session.run(["embedding"], {"waveform": call(0, 9000)[None]})
    assert embedding == pytest.approx(exported[0].embed_clips([[call(0, 9000)]]), abs=1e-2)
    assert {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()} == {
        "classes": CLASSES,
        "multilabel": True,
        "thresholds": [0.25, 0.5, 0.75],
        "sample_rate": 16_000,
        "window_samples": WINDOW,
        "hop_samples": WINDOW,
        "band_hz": [1200, 8000],
        "channel": "first",
    }
    assert b".py" not in exported[1].read_bytes()


def test_an_exported_model_is_an_encoder_that_exports_again(exported, tmp_path):
    inner, file = exported
    model = small_model(pipeline_of(encoder={"name": "onnx", "model": str(file)}))
    clip = call(0, WINDOW)
    assert model.embed_clips([[clip]])[0, :32] == pytest.approx(inner.embed_clips([[clip]])[0], abs=1e-2)
    slowed = small_model(pipeline_of(encoder={"name": "onnx", "model": str(file), "slow": 1.5}))
    assert_same_scores(slowed, export(slowed, tmp_path / "outer.onnx"))


def test_a_model_with_a_run_as_its_encoder_exports_without_that_run(tmp_path):
    torch.manual_seed(0)
    data = DataSettings(sample_rate=12_000, high_hz=6000, window=2)
    pipeline = pipeline_of(
        frontend={"name": "log_mel", "bands": 16}, head={"name": "gru", "units": 4}, classifier="dense"
    )
    Model(Network(pipeline, audio_context(data, 3)), CLASSES, data, np.zeros(3)).save(tmp_path / "old")
    pipeline = pipeline_of(encoder={"name": "run", "path": str(tmp_path / "old")}, classifier="dense")
    Model(Network(pipeline, audio_context(DATA, 3)), CLASSES, DATA, np.zeros(3)).save(tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    model = load_model(tmp_path / "new")
    session = onnxruntime.InferenceSession(export(model, tmp_path / "new.onnx"))
    for samples in (WINDOW, 40_011, 700):  # Three pieces, two, and one.
        clip = call(samples, samples)
        scores, embedding = session.run(None, {"waveform": clip[None]})
        assert embedding == pytest.approx(model.embed_clips([[clip]]), abs=1e-4)
        assert scores == pytest.approx(model.score_windows([clip]), abs=1e-3)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_stacked_two_way_recurrent_layers_are_translated():
    lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True)
    gru = nn.GRU(8, 4, num_layers=2, bias=False)
    layer = nn.ModuleList([lstm, gru]).requires_grad_(False)

    def outputs(values):
        states, ends = lstm(values.permute(2, 0, 1))
        states, end = gru(states)
        return {"states": states, "ends": torch.cat([*ends, end])}

    session = onnxruntime.InferenceSession(
        translate(layer, outputs, torch.randn(2, 3, 9)).SerializeToString()
    )
    values = torch.randn(5, 3, 6)
    answers = session.run(None, {"waveform": values.numpy()})
    for answer, expected in zip(answers, outputs(values).values(), strict=True):
        assert answer == pytest.approx(expected.numpy(), abs=1e-5)


class UsesNumpy(Frontend):
    def forward(self, waves, lengths):
        return torch.from_numpy(np.abs(waves.numpy()))[:, None], lengths


class BranchesOnLength(Frontend):
    """Exports without complaint, but as a graph that is wrong for short clips."""

    def forward(self, waves, lengths):
        return (waves.abs() if waves.shape[1] > WINDOW // 2 else -waves.abs())[:, None], lengths


@pytest.mark.parametrize("plugin", [UsesNumpy, BranchesOnLength])
def test_a_plugin_that_cannot_be_exported_is_named(plugin, tmp_path, monkeypatch, capfd):
    registry.entries()
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    register("mine")(plugin)
    branch = {"frontend": "mine", "encoder": "identity", "head": "pool"}
    in_branch = {"encoder": {"name": "parallel", "branches": {"only": branch}}}
    model = small_model(pipeline_of(**(in_branch if plugin is UsesNumpy else {"frontend": "mine"})))
    with pytest.raises(InputError, match=r"^The frontend 'mine' .* cannot be exported"):
        export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
    assert tuple(capfd.readouterr()) == ("", "")


def test_another_kind_of_file_is_not_overwritten(exported, tmp_path):
    with pytest.raises(InputError, match=r"should end in \.onnx"):
        export(exported[0], tmp_path / "labels.csv")

import copy
import shutil

import numpy as np
import pytest
import safetensors.torch
import soxr
import torch
from torch import nn

from bioacoustic import InputError, Model, check_component, fit, load_model, load_recipe, registry
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.load import load_clips
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.models.transfer import inherit_audio_settings, load_initial_weights
from bioacoustic.pipeline.padding import full
from bioacoustic.runs.overlap import overlap_warnings

DATA = DataSettings(sample_rate=8000, low_hz=100, high_hz=3000, window=0.5, tight_clips=False)
OLD, NEW = ["a", "b", "c"], ["x", "y", "z"]
SLOTS = {
    "frontend": {"name": "log_mel", "bands": 32, "hop": 128},
    "encoder": "identity",
    "head": {"name": "gru", "units": 4},
    "classifier": {"name": "dense", "hidden": [5]},
}
WAVES = torch.randn(3, 4000, generator=torch.Generator().manual_seed(0)) * torch.linspace(0, 1, 4000) ** 2


def build(seed=0, data=DATA, **slots):
    torch.manual_seed(seed)
    specs = {slot: registry.resolve(slot, spec) for slot, spec in (SLOTS | slots).items()}
    network = Network(specs, audio_context(data, 3))
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight.data, norm.bias.data, norm.running_mean):
                tensor.uniform_(-1, 1)
            norm.running_var.uniform_(0.5, 2)
    return network


def adapt(network, waves):
    network.adapt(lambda: iter([network.forward_frozen(full(waves))]))


def saved(network, folder):
    adapt(network, WAVES)
    Model(network, OLD, DATA, np.zeros(3)).save(folder)
    return str(folder)


@torch.no_grad()
def embedding(network, waves=WAVES):
    return network.embed(network.forward_frozen(full(waves))).numpy()


@torch.no_grad()
def logits(network):
    return network.classifier(torch.tensor(embedding(network))).numpy()


def cnn(trainable, model="resnet10t", **more):
    return {"name": "timm", "model": model, "pretrained": False, "stage": 1, "trainable": trainable} | more


def test_new_classes_get_a_new_output_layer_and_no_calibration(tmp_path):
    old, new = build(), build(1)
    old.scale.fill_(7)
    output = new.classifier.layers[-1].weight.clone()
    note = load_initial_weights(new, saved(old, tmp_path), NEW)
    assert note.endswith(
        "8 of the network's 10 tensors. Starting afresh: the classifier's output layer, the calibration."
    )
    assert np.array_equal(embedding(new), embedding(old))
    assert new.classifier.layers[0].weight.equal(old.classifier.layers[0].weight)
    assert new.classifier.layers[-1].weight.equal(output) and new.scale.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [
        ("resnet10t", "none", "all"),
        ("resnet10t", "all", "last_conv"),
        ("tf_efficientnet_lite0", "all", "none"),
    ],
)
def test_a_trunk_that_is_cut_elsewhere_computes_the_same(model, before, after, tmp_path):
    old, new = (
        build(encoder=cnn(before, model), head="pool"),
        build(1, encoder=cnn(after, model), head="pool"),
    )
    load_initial_weights(new, saved(old, tmp_path), OLD)
    assert embedding(new) == pytest.approx(embedding(old), rel=1e-3, abs=1e-4)
    assert logits(new) == pytest.approx(logits(old), rel=1e-3, abs=1e-3)


def test_adapting_leaves_transferred_slots_alone_and_fits_the_others(tmp_path):
    slots = {
        "encoder": {"name": "autoencoder", "code": 4, "steps": 2, "epochs": 1},
        "head": "pool",
        "classifier": "dense",
    }
    old, new = build(**slots), build(1, **slots)
    load_initial_weights(new, saved(old, tmp_path), NEW)
    fold = copy.deepcopy(new)
    adapt(fold, WAVES.cumsum(1))
    assert np.array_equal(embedding(fold), embedding(old))
    assert fold.classifier.scaler.mean.numpy() == pytest.approx(
        embedding(old, WAVES.cumsum(1)).mean(0), abs=1e-5
    )


def test_a_scaler_is_fitted_again_after_another_front_end(tmp_path):
    old, new = build(), build(1, frontend=SLOTS["frontend"] | {"name": "mel_pcen"})
    load_initial_weights(new, saved(old, tmp_path), NEW)
    adapt(new, WAVES)
    features = new.forward_frozen(full(WAVES))[0].values
    assert new.head.scaler.mean.numpy() == pytest.approx(features.mean((0, 2)).numpy(), abs=1e-4)


def test_another_head_starts_afresh_with_the_classifier(tmp_path):
    source = saved(build(encoder=cnn("all")), tmp_path)
    note = load_initial_weights(build(encoder=cnn("all"), head="attention"), source, OLD)
    assert note.endswith("afresh: the head, the classifier, the calibration.")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({}, {"head": {"name": "gru", "units": 6}}, "2 of the 6 tensors of the head 'gru'"),
        ({}, {"head": "attention"}, "has no weights for this recipe"),
        ({"encoder": cnn("none", "resnet34")}, {"encoder": cnn("all", "resnet18")}, "further ones"),
    ],
)
def test_weights_that_fit_partly_or_not_at_all_are_refused(before, after, message, tmp_path):
    new = build(1, **after)
    untouched = embedding(new)
    with pytest.raises(InputError, match=rf"^train\.init_from: .*{message}"):
        load_initial_weights(new, saved(build(**before), tmp_path), NEW)
    assert np.array_equal(embedding(new), untouched)


@pytest.mark.parametrize("file", ["last.ckpt", "weights.safetensors"])
def test_a_checkpoint_with_a_prefix_is_loaded(file, tmp_path):
    old, new = build(encoder=cnn("all")), build(1, encoder=cnn("none"))
    state = {f"network.{name}": value.contiguous() for name, value in old.state_dict().items()}
    if file.endswith(".ckpt"):
        torch.save({"epoch": 3, "state_dict": state | {"loss.weight": torch.ones(3)}}, tmp_path / file)
    else:
        safetensors.torch.save_file(state, tmp_path / file)
    total = len(new.state_dict()) - 2
    note = load_initial_weights(new, str(tmp_path / file), NEW)
    assert f"{total - 2} of the network's {total} tensors, under the prefix 'network.'" in note
    assert embedding(new) == pytest.approx(embedding(old), abs=1e-4)
    assert inherit_audio_settings(DataSettings(), str(tmp_path / file)) == DataSettings()


def test_a_source_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "notes.ckpt").write_text("notes", encoding="utf-8")
    for name in ("notes.ckpt", "absent"):
        with pytest.raises(InputError, match=rf"^train\.init_from: .*{name}"):
            load_initial_weights(build(), str(tmp_path / name), NEW)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (8000, 100, 3000, 0.5)),
        ({"window": 2, "low_hz": 0}, (8000, 0, 3000, 2)),
        ({"sample_rate": 2000}, (2000, 100, None, 0.5)),
        ({"high_hz": 6000}, (None, 100, 6000, 0.5)),
        ({"high_hz": 80}, (8000, None, 80, 0.5)),
    ],
)
def test_audio_settings_are_inherited_where_the_recipe_allows(given, expected, tmp_path):
    data = inherit_audio_settings(DataSettings(**given), saved(build(), tmp_path))
    assert (data.sample_rate, data.low_hz, data.high_hz, data.window, data.tight_clips) == (*expected, False)


def on_run(path, data=DATA, **slots):
    plain = {"frontend": "waveform", "encoder": {"name": "run", "path": path}}
    return build(5, data, **plain | {"head": {"name": "pool", "statistics": ["mean"]}} | slots)


def test_a_run_encoder_gives_the_runs_embedding_and_is_cached_by_its_weights(tmp_path):
    old = build(head={"name": "gru", "units": 4, "project": 8, "dropout": 0.5})
    new = on_run(saved(old, tmp_path)).train()
    assert embedding(new) == pytest.approx(embedding(old), abs=1e-4)
    assert new.cut == 3 and new.view_versions == on_run(str(tmp_path)).view_versions
    old.head.project.bias.data += 1
    assert new.view_versions != on_run(saved(old, tmp_path)).view_versions
    check_component("encoder", "run", path=str(tmp_path))


def test_a_run_encoder_resamples_and_cuts_longer_windows(tmp_path):
    old = build()
    new = on_run(saved(old, tmp_path), DataSettings(sample_rate=16_000, high_hz=8000, window=1))
    waves = torch.randn(1, 16_000) * torch.linspace(0.1, 1, 16_000)
    halves = torch.tensor(soxr.resample(waves[0].numpy(), 16_000, 8000)).view(2, 4000)
    assert embedding(new, waves)[0] == pytest.approx(embedding(old, halves).mean(0), abs=0.02)
    with pytest.raises(InputError, match=r"encoder\.path: .* hears 100–3,000 Hz"):
        on_run(str(tmp_path), DataSettings(sample_rate=8000, low_hz=3500, high_hz=4000, window=1))


def test_a_model_opens_without_the_run_in_its_branch(tmp_path):
    source = saved(build(encoder=cnn("last_conv")), tmp_path / "old")
    branches = {"old": {"encoder": {"name": "run", "path": source}, "head": "pool"}}
    new = on_run(source, encoder={"name": "parallel", "branches": branches})
    saved(new, tmp_path / "new")
    shutil.rmtree(source)
    assert embedding(load_model(tmp_path / "new").network) == pytest.approx(embedding(new), abs=1e-5)
    shutil.copytree(tmp_path / "new", source)
    (tmp_path / "new/encoder/0/encoder/source.json").unlink()
    with pytest.raises(InputError, match=r"source\.json"):
        load_model(tmp_path / "new")


def test_a_fit_on_a_run_learns_new_classes_and_shared_audio_is_found(
    small_recipe, tones, write_tones, tmp_path, no_report
):
    old = fit(small_recipe, out=tmp_path / "old")
    audio = write_tones(tmp_path / "audio", {"x": 700, "y": 1800}, clips=6, seed=1)
    settings = {
        "data.path": str(audio),
        "frontend.name": "waveform",
        "encoder.name": "run",
        "encoder.path": str(old.folder),
    }
    assert fit(small_recipe, settings, tmp_path / "new").metrics["accuracy"] == 1

    def warnings(settings, fingerprint="other"):
        recipe = load_recipe(small_recipe, settings)
        return overlap_warnings(recipe, load_clips(recipe.data)[0], fingerprint)

    assert warnings(settings) == []
    assert "12 of these 12" in warnings(settings, old.metrics["fingerprint"]["data"])[0]
    shutil.copy(tones / "low" / "3.wav", audio / "x" / "renamed.wav")
    assert "1 of these 13" in warnings(settings)[0]
    assert "30 of these 30" in warnings({"train.init_from": str(old.folder / "model")})[0]

import copy
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from bioacoustic import Context, InputError, load_recipe, registry
from bioacoustic.models.network import Network
from bioacoustic.pipeline.padding import full, pad

CONTEXT = Context(16_000, 16_000, 0, 8000, classes=4)
UNTRAINED = "encoder.pretrained=false"


def build(recipe, *overrides):
    torch.manual_seed(0)
    return Network(load_recipe(recipe, overrides).pipeline, CONTEXT)


def trainable(network):
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("recipe", "millions", "precision"),
    [
        ("resnet", 1.0, 0.1),
        ("resnet_lstm", 9.77, 0.005),
        ("resnet_bilstm", 18.5, 0.05),
        ("resnet_gru", 7.6, 0.05),
        ("resnet_bigru", 14.2, 0.05),
        ("resnet_lstm_attention", 9.8, 0.05),
    ],
)
def test_trainable_parameters_with_resnet101_are_the_papers(recipe, millions, precision):
    network = build(recipe, UNTRAINED)
    assert network.specs["encoder"]["model"] == "resnet101"
    assert trainable(network) / 1e6 == pytest.approx(millions, abs=precision)
    if recipe != "resnet":
        assert (network.contexts["head"].steps, network.contexts["head"].width) == (16, 8192)


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["head.name=lstm", "head.attention=false"],
        ["head.name=attention", "encoder.trainable=last_block"],
        ["head.name=pool", "head.statistics=[mean,max,sd]", "encoder.model=efficientnet_b0"],
        [
            "frontend.name=log_mel",
            "frontend.foreground=true",
            "frontend.bands=28",
            "encoder.name=vit",
            "encoder.layer=1",
        ],
        ["frontend.highpass_hz=200", "encoder.size=[64,64]"],
    ],
)
def test_a_score_does_not_depend_on_the_batch(overrides):
    network = build("crnn", UNTRAINED, *overrides)
    waves = [torch.randn(length) + 3 for length in (16_000, 9_001, 300, 1)]
    with torch.no_grad():
        together, alone = network(pad(waves)), torch.cat([network(pad([wave])) for wave in waves])
    np.testing.assert_allclose(together, alone, atol=1e-4)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A ResNet whose batch norms all matter, and a file of its weights."""
    torch.manual_seed(1)
    model = timm.create_model("resnet18", zero_init_last=False)
    model(torch.randn(4, 3, 64, 64))
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.torch.save_file(model.state_dict(), path)
    return model.eval(), path


@pytest.mark.parametrize(
    ("part", "first"),
    [
        ("none", None),
        ("last_conv", "layer3.1.conv2"),
        ("last_block", "layer3.1"),
        ("last_stage", "layer3"),
        ("all", "conv1"),
    ],
)
def test_wherever_the_trunk_is_cut_it_computes_what_timm_does(resnet, part, first):
    model, path = resnet
    spec = {"name": "timm", "weights": str(path), "stage": 3, "bands": None, "trainable": part}
    encoder = registry.create("encoder", spec, CONTEXT).eval()
    image = torch.randn(1, 64, 96)
    image = (image - image.mean()) / image.std(correction=0)
    with torch.no_grad():
        (maps,) = model.forward_intermediates(
            image[:, None].expand(-1, 3, -1, -1), [3], intermediates_only=True
        )
        np.testing.assert_allclose(encoder(*full(image))[0], maps.permute(0, 3, 2, 1).flatten(2), atol=1e-3)
    names = [name for name, _ in model.named_parameters() if not name.startswith(("layer4", "fc"))]
    expected = names[next(n for n, name in enumerate(names) if name.startswith(first)) :] if first else []
    assert {name for name, weight in encoder.named_parameters() if weight.requires_grad} == {
        f"tuned.{n}" for n in expected
    }


@pytest.mark.parametrize(
    ("model", "part", "needs_timm"),
    [
        ("resnet18", "last_conv", False),
        ("mobilenetv3_large_100", "none", False),
        ("efficientnet_b0", "none", False),
        ("convnext_atto", "none", True),
    ],
)
def test_a_saved_trunk_computes_what_timm_does_and_the_usual_ones_open_without_it(
    model, part, needs_timm, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    reference = timm.create_model(model, in_chans=1, features_only=True, feature_cls="fx", out_indices=(-2,))
    torch.manual_seed(0)
    spec = {"name": "timm", "model": model, "pretrained": False, "bands": None, "trainable": part}
    encoder = registry.create("encoder", spec, CONTEXT)
    encoder.save_files(tmp_path)
    if not needs_timm:
        monkeypatch.setitem(sys.modules, "timm", None)
    opened = registry.create("encoder", spec, replace(CONTEXT, saved=tmp_path)).eval()
    opened.load_state_dict(encoder.state_dict())
    image = torch.randn(1, 64, 96)
    image = (image - image.mean()) / image.std(correction=0)
    with torch.no_grad():
        expected = reference.eval()(image[:, None])[0].permute(0, 3, 2, 1).flatten(2)
        np.testing.assert_allclose(opened(*full(image))[0], expected, atol=1e-3 * expected.abs().max())


@pytest.mark.parametrize(
    "step",
    [
        {"op": "call_function", "target": "exec", "args": [], "kwargs": {}},
        {"op": "call_method", "target": "mean", "args": ["print(1)"], "kwargs": {}},
        {"op": "call_method", "target": "mean", "args": [], "kwargs": {"a=print(1),b": 1}},
        {"op": "call_module", "target": "a(print(1))", "layer": "Identity", "args": [], "kwargs": {}},
    ],
)
def test_a_saved_trunk_cannot_hold_code(step, tmp_path):
    (tmp_path / "layers.json").write_text(json.dumps([[step], []]), encoding="utf-8")
    with pytest.raises(InputError, match=r"layers\.json is damaged"):
        registry.create("encoder", {"name": "timm"}, replace(CONTEXT, saved=tmp_path))


def test_weights_that_cannot_be_fetched_name_the_ways_out(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", unreachable)
    with pytest.raises(
        InputError, match=r"encoder\.model: .*'resnet34'.*no route.*another model.*local file"
    ):
        build("crnn", "encoder.model=resnet34")


def test_vit_computes_what_timm_does_on_a_full_window():
    spec = {"name": "vit", "model": "vit_tiny_patch16_224", "pretrained": False, "layer": 2}
    torch.manual_seed(0)
    reference = timm.create_model(spec["model"], in_chans=1).eval()
    torch.manual_seed(0)
    encoder = registry.create("encoder", spec, replace(CONTEXT, width=224, steps=224)).eval()
    image = torch.randn(1, 224, 224)
    image = (image - image.mean()) / image.std(correction=0)
    with torch.no_grad():
        (maps,) = reference.forward_intermediates(
            image.flip(1)[:, None], [1], norm=True, intermediates_only=True
        )
    np.testing.assert_allclose(encoder(*full(image))[0], maps.permute(0, 3, 2, 1).flatten(2), atol=1e-2)
    with pytest.raises(InputError, match="multiple of 16 bands"):
        registry.create("encoder", spec, replace(CONTEXT, width=100, steps=224))


def test_a_network_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("bioacoustic.models.embedder.MAX_WEIGHTS", 100_000)
    with pytest.raises(InputError, match="over 100,000 weights"):
        build("md", "classifier.hidden=[1000]")


def test_a_transformer_is_not_taken_for_a_cnn():
    with pytest.raises(InputError, match=r"encoder\.model"):
        build("fast", UNTRAINED, "encoder.model=vit_tiny_patch16_224")


@pytest.mark.parametrize(("name", "cell"), [("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_a_two_way_head_equals_torchs_on_packed_sequences(name, cell):
    context = Context(8000, 8000, 0, 4000, classes=2, width=5)
    head = registry.create("head", {"name": name, "units": 3, "bidirectional": True}, context)
    reference = cell(5, 3, batch_first=True, bidirectional=True)
    forward, backward = (direction.state_dict() for direction in head.directions)
    reference.load_state_dict(forward | {f"{key}_reverse": value for key, value in backward.items()})
    sequence, lengths = torch.randn(3, 7, 5), torch.tensor([7, 4, 1])
    state = reference(pack_padded_sequence(sequence, lengths, batch_first=True))[1]
    expected = (state[0] if name == "lstm" else state).transpose(0, 1).flatten(1)
    torch.testing.assert_close(head(sequence, lengths), expected)


def test_the_autoencoder_keeps_what_varies_and_is_then_frozen():
    torch.manual_seed(0)
    context = Context(8000, 8000, 0, 4000, classes=2, width=30)
    encoder = registry.create(
        "encoder", {"name": "autoencoder", "hidden": [16], "code": 2, "steps": 2, "epochs": 150}, context
    )
    cause = torch.randn(256, 1)
    features = full((cause * torch.randn(30) + torch.randn(256, 30))[..., None])

    def explained():
        codes = torch.cat([encoder(*features)[0].flatten(1), torch.ones(256, 1)], 1)
        return 1 - (codes @ torch.linalg.lstsq(codes, cause).solution - cause).var() / cause.var()

    before = explained()
    encoder.adapt(lambda: iter([[features]]))
    assert before < 0.8 < 0.85 < explained()
    assert encoder.learns
    assert not any(weight.requires_grad for weight in encoder.parameters())


def test_a_recurrent_head_stays_in_float32_under_mixed_precision():
    head = registry.create("head", {"name": "lstm", "project": 8}, Context(8000, 8000, 0, 4000, 2, width=6))
    seen = []
    head.directions[0].register_forward_hook(lambda layer, given, gave: seen.append(gave[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        head(torch.randn(2, 5, 6), torch.tensor([5, 3]))
    assert seen == [torch.float32]


def test_a_weights_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"conv1.weight": Trap()}, tmp_path / "weights.pth")
    spec = {"name": "timm", "model": "resnet10t", "weights": str(tmp_path / "weights.pth")}
    with pytest.raises(InputError, match="could not be read"):
        registry.create("encoder", spec, CONTEXT)
    assert not (tmp_path / "ran").exists()


def test_batch_norm_trains_on_a_single_value_with_its_running_statistics():
    tiny = [UNTRAINED, "encoder.model=test_resnet", "encoder.stage=4", "frontend.bands=32"]
    network = copy.deepcopy(build("crnn", *tiny, "head=lstm", "encoder.trainable=last_conv")).train()
    *_, norm = (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d))
    before, waves = norm.running_mean.clone(), torch.randn(2, 1, 1000)
    network.embed(network.forward_frozen(full(waves[:1]))).sum().backward()
    assert norm.training and norm.weight.grad.any() and torch.equal(norm.running_mean, before)
    network.embed(network.forward_frozen(full(waves)))
    assert not torch.equal(norm.running_mean, before)


def test_weight_decay_keeps_weak_patterns_out_of_the_autoencoders_code():
    def noise_share(weight_decay):
        torch.manual_seed(0)
        arguments = {"hidden": [], "code": 8, "steps": 1, "epochs": 60, "learning_rate": 0.01}
        spec = {"name": "autoencoder", "weight_decay": weight_decay, **arguments}
        encoder = registry.create("encoder", spec, Context(8000, 8000, 0, 4000, classes=2, width=30))
        features = full((torch.randn(256, 1) * torch.randn(30) + torch.randn(256, 30))[..., None])
        encoder.adapt(lambda: iter([[features]]))
        codes = encoder(*features)[0].flatten(1)
        variances = torch.linalg.svdvals(codes - codes.mean(0)).square()
        return variances[1:].sum() / variances.sum()

    assert noise_share(0.2) < 0.02 < 0.2 < noise_share(0)

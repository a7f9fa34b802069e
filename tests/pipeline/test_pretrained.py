import copy
import json
import os
import shutil
import socket
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
import torchaudio
import transformers
from huggingface_hub import hf_hub_download

from bioacoustic import InputError, Model, check_component, export, load_model, load_recipe, registry
from bioacoustic.config.settings import DataSettings
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.encoders.onnx_file import open_session
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Resampler
from bioacoustic.pipeline.padding import pad
from bioacoustic.training.inspection import Inspection

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
DATA = DataSettings(sample_rate=22_050, low_hz=0, high_hz=11_025, window=1)
AT_16K = Context(16_000, 16_000, 0, 8000, classes=2)


def noise(samples):
    return np.random.default_rng(samples).normal(0, 0.1, samples).astype(np.float32)


def encoder(name, context=AT_16K, **arguments):
    return registry.create("encoder", {"name": name, **arguments}, context).eval()


def steps_of(part, clip):
    return part(torch.tensor(clip)[None, None], torch.tensor([len(clip)]))[0][0].numpy()


def model_with(spec, data=DATA):
    slots = {"frontend": "waveform", "encoder": spec, "head": "pool", "classifier": "dense"}
    specs = {slot: registry.resolve(slot, spec) for slot, spec in slots.items()}
    torch.manual_seed(0)
    return Model(Network(specs, audio_context(data, 2, False)), ["a", "b"], data, np.full(2, 0.5))


def downloaded(name):
    try:
        for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
            hf_hub_download(name, file)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


def as_version_1(folder):
    """A saved model as it was written before encoders had versions."""
    (folder / "encoder" / "version.json").unlink()
    description = json.loads((folder / "model.json").read_bytes())
    description["pipeline"]["encoder"].pop("time_axis", None)
    (folder / "model.json").write_text(json.dumps(description | {"format": 1}), encoding="utf-8")
    return load_model(folder)


def write_onnx(path, shape=("batch", 8000), gain=1.0):
    """A model whose `frames` are four quarters of its input times `gain`, and `embedding` their mean."""
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        quarters (float[{", ".join(map(str, shape))}] audio) => (float[?, 4, 2000] frames, float[?, 2000] embedding)
        <float gain = {{{gain}}}, int64[3] shape = {{0, 4, 2000}}> {{
            louder = Mul(audio, gain)
            frames = Reshape(louder, shape)
            embedding = ReduceMean<axes = [1], keepdims = 0>(frames)
        }}""")
    onnx.save(graph, path)
    return str(path)


@pytest.fixture(scope="module")
def tiny_ast(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ast")
    sizes = {"num_mel_bins": 32, "max_length": 100}
    config = transformers.ASTConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    transformers.ASTModel(config).save_pretrained(folder)
    transformers.ASTFeatureExtractor(**sizes).save_pretrained(folder)
    return folder


@pytest.fixture(params=[WHISPER, WAV2VEC2, "folder", "onnx"])
def spec(request, tmp_path):
    """An encoder that reads a window in several pieces. What it was made from is in `source`."""
    source = tmp_path / "source"
    if request.param == "onnx":
        source.mkdir()
        return {
            "name": "onnx",
            "model": write_onnx(source / "a.onnx"),
            "sample_rate": 16_000,
            "output": "frames",
        }
    if request.param == "folder":
        name = str(shutil.copytree(request.getfixturevalue("tiny_ast"), source))
    else:
        name = downloaded(request.param)
    return {"name": "transformers", "model": name, "layer": 1, "window": 0.6}


def test_a_saved_model_needs_nothing_else_and_ignores_its_batch(spec, tmp_path, monkeypatch, capfd):
    capfd.readouterr()
    model = model_with(spec)
    clips = [noise(samples) for samples in (22_050, 9000, 9000, 1)]
    alone = np.concatenate([model.embed_clips([[clip]]) for clip in clips])
    copy.deepcopy(model).save(tmp_path / "model")
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    loaded = load_model(tmp_path / "model")
    batch = pad([torch.tensor(clip) for clip in clips]).to(loaded.network.device)
    assert loaded.network.embed(loaded.network.forward_frozen(batch)).cpu().numpy() == pytest.approx(
        alone, abs=1e-3
    )
    assert loaded.network.frozen_state() == model.network.frozen_state()
    assert {file.suffix for file in (tmp_path / "model").rglob("*.*")} <= {".json", ".safetensors", ".onnx"}
    assert not loaded.network.encoder.learns
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("name", [WHISPER, WAV2VEC2] if os.environ.get("EXPORT_ALL") else [WHISPER])
def test_a_transformer_exports(name, tmp_path):
    model = model_with({"name": "transformers", "model": downloaded(name), "layer": 1})
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    for clip in (noise(7001), noise(3)):
        assert session.run(None, {"waveform": clip[None]})[0] == pytest.approx(
            model.score_windows([clip]), abs=1e-3
        )


def test_whisper_matches_the_library_but_skips_the_padding():
    ours = encoder(
        "transformers", Context(16_000, 480_000, 0, 8000, 2), model=downloaded(WHISPER), layer=1, window=30
    )
    clip = np.pad(noise(479_000), (0, 1000))
    features = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)(
        clip, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = transformers.WhisperModel.from_pretrained(WHISPER, encoder_layers=1).encoder(**features)
    np.testing.assert_allclose(steps_of(ours, clip), theirs.last_hidden_state[0], atol=2e-3)
    assert steps_of(ours, noise(16_000)).shape == (50, 384)


def test_wav2vec2_gives_the_hidden_state_of_its_layer():
    ours, clip = encoder("transformers", model=downloaded(WAV2VEC2), layer=2), noise(8000)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(WAV2VEC2)(
        clip, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(WAV2VEC2)(**inputs, output_hidden_states=True)
    np.testing.assert_allclose(steps_of(ours, clip), theirs.hidden_states[2][0], atol=1e-3)
    assert len(ours.network.encoder.layers) == 2


def test_other_weights_are_another_cache_entry(tiny_ast, tmp_path):
    part = encoder("transformers", model=str(tiny_ast))
    before = part.frozen_state()
    next(part.parameters()).add_(1)
    assert part.frozen_state() != before
    states = {
        encoder("onnx", model=write_onnx(tmp_path / "a.onnx", gain=gain), sample_rate=8000).frozen_state()
        for gain in (1.0, 2.0)
    }
    assert len(states) == 2


@pytest.mark.parametrize("rates", [(44_100, 16_000), (2000, 16_000), (22_051, 32_000), (384_000, 16_000)])
def test_resampling_keeps_a_tone_and_drops_what_would_alias(rates):
    def tone(hz, rate):
        return np.sin(2 * np.pi * hz * np.arange(rate // 10) / rate, dtype=np.float64).astype(np.float32)

    before, after = rates
    high = tone(0.65 * after, before) if before > after else 0
    result = Resampler(after / before)(torch.tensor(tone(300, before) + high)[None])[0].numpy()
    middle = slice(after // 40, after // 15)
    np.testing.assert_allclose(result[middle], tone(300, after)[middle], atol=5e-3)


def test_slowing_down_brings_a_high_call_into_the_band(tmp_path):
    context = Context(64_000, 2000, 0, 32_000, classes=2)
    high_call = np.sin(2 * np.pi * 24_000 * np.arange(2000) / 64_000).astype(np.float32)
    arguments = {"model": write_onnx(tmp_path / "a.onnx"), "sample_rate": 16_000, "output": "frames"}
    assert steps_of(encoder("onnx", context, **arguments), high_call).std() < 0.01
    (heard,) = steps_of(encoder("onnx", context, slow="auto", **arguments), high_call)
    assert np.fft.rfftfreq(2000, 1 / 16_000)[np.abs(np.fft.rfft(heard)).argmax()] == 6000


@pytest.mark.parametrize(("slow", "limits"), [(1, [("onnx", 8000)]), (2, []), ("auto", [])])
def test_a_band_beyond_the_models_hearing_is_pointed_out(slow, limits, tmp_path):
    spec = {"name": "onnx", "model": write_onnx(tmp_path / "a.onnx"), "sample_rate": 16_000, "slow": slow}
    found = Inspection.of(model_with(spec).network, load_recipe("fast"), Mock(fingerprint={"data": ""}))
    assert found.band_limits == limits
    assert ["encoder.slow=auto" in note for note in found.band_notes] == [True] * len(limits)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_onnx_reads_long_audio_in_pieces_at_the_given_peak(batch, tmp_path):
    part = encoder(
        "onnx", model=write_onnx(tmp_path / "a.onnx", (batch, 8000)), sample_rate=16_000, peak=0.25
    )
    pieces = noise(16_000).reshape(2, 8000)
    expected = (0.25 * pieces / np.abs(pieces).max(1, keepdims=True)).reshape(2, 4, 2000).mean(1)
    np.testing.assert_allclose(steps_of(part, pieces.flatten()), expected, atol=1e-6)


def test_onnx_keeps_its_contract(tmp_path):
    check_component(
        "encoder", "onnx", model=write_onnx(tmp_path / "a.onnx"), output="frames", sample_rate=16_000
    )


def test_transformers_keeps_its_contract(tiny_ast):
    check_component("encoder", "transformers", model=str(tiny_ast))


def test_onnx_fetches_the_pinned_revision(tmp_path, monkeypatch):
    files = {("lab/model", "a.onnx", "a" * 40): write_onnx(tmp_path / "a.onnx")}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names, revision: files[*names, revision])
    arguments = {"model": "lab/model", "filename": "a.onnx", "sample_rate": 16_000}
    assert steps_of(encoder("onnx", revision="a" * 40, **arguments), noise(100)).shape == (1, 2000)
    with pytest.raises(InputError, match=r"a\.onnx could not be downloaded from 'lab/model'"):
        encoder("onnx", revision="b" * 40, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_rate": None}, "sample_rate: needs a value"),
        ({"output": "frame"}, "output: .* Did you mean 'frames'"),
        ({"output": "louder", "time_axis": 2}, "time_axis: .* only the axes 0 to 1"),
        ({"output": "loudr"}, "output: .* Did you mean 'louder'"),
        ({"window": 3}, "fails on 48,000 samples"),
        ({"model": __file__}, "cannot be read as ONNX"),
        ({"slow": 0.1}, "slow: the model hears up to 800 Hz"),
    ],
)
def test_onnx_refuses_what_cannot_work(arguments, message, tmp_path):
    good = {"model": write_onnx(tmp_path / "a.onnx"), "sample_rate": 16_000}
    with pytest.raises(InputError, match=message):
        encoder("onnx", Context(16_000, 16_000, 1000, 8000, classes=2), **good | arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [([], "there is no file lab/model"), (["encoder.filename=a.onnx"], "encoder.revision: needs")],
)
def test_a_recipe_with_no_fixed_onnx_file_is_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        load_recipe(
            "md", ["frontend.name=waveform", "encoder.name=onnx", "encoder.model=lab/model", *settings]
        )


def test_transformers_refuses_what_cannot_work(tiny_ast, tmp_path):
    folder = shutil.copytree(tiny_ast, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_bytes())

    def refused(message, changes, **arguments):
        (folder / "config.json").write_text(json.dumps(config | changes), encoding="utf-8")
        with pytest.raises(InputError, match=message):
            encoder("transformers", model=str(folder), **arguments)

    refused("layer: .* has 2 layers", {}, layer=3)
    refused(r"matches \d+ of the \d+ tensors", {"num_hidden_layers": 3})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    refused("could not be loaded", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    assert not (tmp_path / "ran").exists()
    (folder / "model.safetensors").unlink()
    refused("could not be loaded .* safetensors weights", {})


def test_transformers_takes_a_prefixed_checkpoint_and_counts_a_partial_one(tiny_ast, tmp_path, capsys):
    folder = shutil.copytree(tiny_ast, tmp_path / "copy")
    state = safetensors.torch.load_file(tiny_ast / "model.safetensors")

    def loaded(tensors):
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return encoder("transformers", model=str(folder)).state_dict()

    prefixed = loaded({f"module.{name}": value for name, value in state.items()})
    assert f"{len(state)} of the {len(state)} tensors" in capsys.readouterr().err
    torch.testing.assert_close(prefixed, encoder("transformers", model=str(tiny_ast)).state_dict())
    with pytest.raises(InputError, match=f"{len(state) - 1} of the {len(state)} tensors.*layernorm.bias"):
        loaded(state | {"layernorm.bias": torch.zeros(3)})
    with pytest.raises(InputError, match=f" 0 of the {len(state)} tensors"):
        loaded({"other": torch.zeros(3)})


@pytest.mark.parametrize(("up", "down"), [(1, 3), (2, 1), (320, 441), (441, 160)])
def test_the_resampler_is_torchaudios_kaiser_filter(up, down):
    waves = torch.tensor(noise(3000))[None]
    theirs = torchaudio.functional.resample(waves.double(), down, up, 32, 0.95, "sinc_interp_kaiser")
    np.testing.assert_allclose(Resampler(up / down)(waves), theirs, atol=1e-6)


class Pieces(Pretrained):
    """Each step is a piece, as the model would be given it."""

    def __init__(self, context, rate, samples, shortest):
        super().__init__(context)
        self.set_input(context, rate, 1.0, samples, shortest or samples)

    def embed(self, pieces):
        return pieces[:, None]


@pytest.mark.parametrize("shortest", [1, None])
@pytest.mark.parametrize(
    ("rate", "seconds", "own_rate", "own_seconds", "count"),
    [
        (11_025, 5, 32_000, 5, 1),
        (11_025, 10, 32_000, 5, 2),
        (11_025, 0.3, 48_000, 0.3, 1),
        (22_051, 3, 32_000, 1, 3),
        (44_101, 1, 48_000, 1, 1),
        (11_025, 5.01, 32_000, 5, 2),
    ],
)
def test_rounding_begins_no_further_piece(rate, seconds, own_rate, own_seconds, count, shortest):
    window, longest = round(rate * seconds), round(own_rate * own_seconds)
    part = Pieces(Context(rate, window, 0, rate / 2, 2), own_rate, longest, shortest)
    pieces = steps_of(part, np.ones(window, np.float32))
    assert len(pieces) == count and pieces.shape[1] <= longest
    assert pieces.sum() == pytest.approx(seconds * own_rate, rel=1e-3)


def test_an_older_model_keeps_its_half_empty_pieces(tmp_path):
    data = DataSettings(sample_rate=11_025, low_hz=0, high_hz=5000, window=2757 / 11_025)  # 8,003 at 32 kHz.
    spec = {"name": "onnx", "model": write_onnx(tmp_path / "a.onnx"), "sample_rate": 32_000}
    model_with(spec, data).save(tmp_path / "model")
    clip = noise(2757)
    resampled = Resampler(32_000 / 11_025)(torch.tensor(clip)[None])[0].numpy()
    new = load_model(tmp_path / "model").network.encoder
    np.testing.assert_allclose(steps_of(new, clip), resampled[:8000].reshape(1, 4, 2000).mean(1), atol=1e-6)
    as_version_1(tmp_path / "model").save(tmp_path / "again")
    old = load_model(tmp_path / "again").network.encoder
    halves = np.pad(np.append(resampled, 0).reshape(2, 4002), ((0, 0), (0, 3998)))
    np.testing.assert_allclose(steps_of(old, clip), halves.reshape(2, 4, 2000).mean(1), atol=1e-6)
    assert old.frozen_state() != new.frozen_state()
    (tmp_path / "again" / "encoder" / "version.json").write_text("3", encoding="utf-8")
    with pytest.raises(InputError, match=r"version\.json .* later version"):
        load_model(tmp_path / "again")


def test_onnx_reads_an_inner_tensor_along_its_time_axis_and_exports_it(tmp_path):
    whole = onnx.load(write_onnx(tmp_path / "a.onnx", gain=2.0))
    del whole.graph.output[0]
    onnx.save(whole, tmp_path / "a.onnx")
    arguments = {"model": str(tmp_path / "a.onnx"), "sample_rate": 16_000, "output": "frames", "time_axis": 2}
    clip = noise(8000)
    np.testing.assert_allclose(steps_of(encoder("onnx", **arguments), clip), 2 * clip.reshape(4, 2000).T)
    # A window of two pieces, and one sample that is dropped.
    data = DataSettings(sample_rate=16_000, low_hz=0, high_hz=8000, window=16_001 / 16_000)
    model_with({"name": "onnx", **arguments}, data).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    for clip in (noise(16_001), noise(8001), noise(3)):
        scores = session.run(None, {"waveform": clip[None]})[0]
        assert scores == pytest.approx(model.score_windows([clip]), abs=1e-4)


@pytest.mark.parametrize(
    ("device", "has_cuda", "on_gpu", "noted"),
    [("cuda:1", True, True, False), ("cuda:1", False, False, True), ("cpu", True, False, False)],
)
def test_onnx_follows_the_network_to_cuda(device, has_cuda, on_gpu, noted, monkeypatch):
    available = ["CUDAExecutionProvider"] * has_cuda + ["CPUExecutionProvider"]
    session, note = Mock(return_value=Mock(get_providers=lambda: available)), Mock()
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr("bioacoustic.console.note_once", note)
    open_session(b"", torch.device(device))
    cuda = [("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0})]
    assert session.call_args.kwargs["providers"] == cuda * on_gpu + ["CPUExecutionProvider"]
    assert note.called == noted


def ast_tokens(folder, clip):
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        clip, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        return transformers.ASTModel.from_pretrained(folder)(**inputs).last_hidden_state[0].numpy()


def test_ast_gets_audio_within_full_scale_and_gives_steps_in_time_order(tiny_ast):
    part, quiet = encoder("transformers", model=str(tiny_ast)), noise(8000)
    for clip, heard in [(quiet, quiet), (10 * quiet, quiet / np.abs(quiet).max())]:
        patches = ast_tokens(tiny_ast, heard)[2:].reshape(2, 9, 16)  # Bands, times, width.
        np.testing.assert_allclose(steps_of(part, clip), patches.mean(0)[:5], atol=1e-4)
    late = np.concatenate([quiet[:7000], np.zeros(1000, np.float32)])
    assert np.abs(steps_of(part, late) - steps_of(part, quiet)).max(1).argmax() >= 3


def test_ast_hears_all_of_a_long_window_a_few_pieces_at_a_time(tiny_ast):
    part, batches = encoder("transformers", Context(16_000, 32_000, 0, 8000, 2), model=str(tiny_ast)), []
    part.network.register_forward_hook(lambda _, inputs, output: batches.append(len(output[0])))
    steps, _ = part(torch.tensor(noise(32_000)).expand(21, 1, -1), torch.full((21,), 32_000))
    assert batches == [39, 3] and steps.shape == (21, 18, 16)


def test_an_older_ast_model_keeps_its_level_and_tokens(tiny_ast, tmp_path):
    data = DataSettings(sample_rate=16_000, low_hz=0, high_hz=8000, window=2)
    model_with({"name": "transformers", "model": str(tiny_ast)}, data).save(tmp_path / "model")
    old, clip = as_version_1(tmp_path / "model").network.encoder, 10 * noise(32_000)
    np.testing.assert_allclose(steps_of(old, clip), ast_tokens(tiny_ast, clip), atol=1e-4)

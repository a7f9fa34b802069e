import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter

from bioacoustic import Context, InputError, check_component, registry
from bioacoustic.models.export import _failure
from bioacoustic.pipeline.padding import full, pad, unpad

pytestmark = pytest.mark.usefixtures("birdnet")


def encoder(rate=48_000, seconds=3.0, saved=None, **arguments):
    context = Context(rate, round(rate * seconds), 0, rate / 2, classes=2, saved=saved)
    return registry.create("encoder", registry.resolve("encoder", {"name": "birdnet", **arguments}), context)


def song(seconds, rate=48_000):
    time = np.arange(round(seconds * rate)) / rate
    notes = np.sin(2 * np.pi * (3000 * time + 60 * np.sin(2 * np.pi * 3 * time))) * (time % 0.5 < 0.3)
    noise = np.random.default_rng(0).standard_normal(len(time))
    return torch.tensor(0.2 * notes + 0.01 * noise + 0.01, dtype=torch.float32)[None]


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_scores_embedding_and_maps_are_those_of_litert(birdnet_folder):
    litert = Interpreter(str(birdnet_folder / "birdnet/model.tflite"), experimental_preserve_all_tensors=True)
    litert.allocate_tensors()
    litert.set_tensor(0, song(3).numpy())
    litert.invoke()
    maps, embedding, logits = (litert.get_tensor(index)[0] for index in (370, 545, 546))
    columns = maps.reshape(4, 3, 32, 72).mean(1).transpose(1, 0, 2).reshape(32, -1)

    joined = encoder(output=["scores", 2, "embedding"])
    assert joined.widths == [6522, 576, 1024]
    scores, summary, ours = joined.step(full(song(3)[None])).values[0, :, 0].split(joined.widths)
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits)), atol=1e-3)
    np.testing.assert_allclose(ours, embedding, atol=5e-3)
    np.testing.assert_allclose(summary, np.concatenate([columns.mean(0), columns.max(0)]), atol=2e-2)
    np.testing.assert_allclose(encoder(output=2).step(full(song(3)[None])).values[0].T, columns, atol=2e-2)


@pytest.mark.parametrize("rate", [11_025, 22_051, 44_100, 250_001])
def test_three_seconds_are_one_piece_at_any_rate(rate):
    stage = encoder(rate, 6, output=1)
    heard, maps = stage.frozen_part(pad([song(3, rate), song(6, rate)]))
    assert (heard.lengths.tolist(), maps.lengths.tolist()) == ([128, 128], [1, 2])


def test_steps_that_cover_only_padding_are_left_out_whatever_the_batch():
    stage, clips = encoder(seconds=4, output=2), [song(4), song(0.75), song(0.001)]
    together = unpad(stage.step(pad(clips)))
    assert [row.shape[1] for row in together] == [2 * 22, 8, 1]
    padded = stage.step(full(torch.nn.functional.pad(clips[1], (0, 108_000))[None])).values[0]
    torch.testing.assert_close(together[1], padded[:, :8], atol=1e-3, rtol=0)


@pytest.mark.parametrize("trainable", ["last_block", "last_stage", "all"])
def test_fine_tuning_starts_from_birdnet_and_leaves_the_cached_part_alone(trainable):
    batch, output = pad([song(3.5), song(1)]), [3, "embedding", 1]
    tuned = encoder(seconds=4, output=output, trainable=trainable)
    before, streams = tuned.frozen_state(), tuned.frozen_part(batch)
    assert not any(stream.values.requires_grad for stream in streams)
    values = tuned.learning_part(streams).values
    torch.testing.assert_close(
        values, encoder(seconds=4, output=output).step(batch).values, atol=1e-3, rtol=0
    )
    values.sum().backward()
    torch.optim.SGD(tuned.parameters(), 1e-3).step()
    assert all(weight.grad.any() for weight in tuned.parameters() if weight.requires_grad)
    assert tuned.frozen_state() == before


def test_it_keeps_the_contract():
    check_component("encoder", "birdnet", Context(2000, 256, 10, 1000, classes=2), output=2, slow="auto")


def test_a_saved_encoder_needs_no_installation(tmp_path, monkeypatch):
    fitted, batch = encoder(), full(song(1)[None])
    monkeypatch.setenv("BIOACOUSTIC_MODELS", str(tmp_path))
    with pytest.raises(InputError, match="bioacoustic download birdnet"):
        encoder()
    opened = encoder(saved=tmp_path)
    opened.load_state_dict(fitted.state_dict())
    assert torch.equal(opened.step(batch).values, fitted.step(batch).values)


@pytest.mark.parametrize(("part", "length"), [("model", 0), ("model", 10**6), ("places", None)])
def test_a_damaged_file_is_named(part, length, birdnet_folder, tmp_path, monkeypatch):
    (tmp_path / "birdnet").mkdir()
    content = (birdnet_folder / f"birdnet/{part}.tflite").read_bytes()[:length]
    (tmp_path / "birdnet/model.tflite").write_bytes(content)
    monkeypatch.setenv("BIOACOUSTIC_MODELS", str(tmp_path))
    with pytest.raises(InputError, match=r"model\.tflite is damaged"):
        encoder()


def test_it_exports_for_any_length():
    probes = [torch.stack([song(4, 16_000), -song(4, 16_000)]), song(0.4, 16_000)[None]]
    assert _failure(encoder(16_000, 4, output=[1]).eval(), probes) is None

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic.inference.predict import embed, predict
from bioacoustic.models.model import load_model


@pytest.fixture
def model():
    return load_model(Path(__file__).parents[1] / "fixtures" / "format-1")


def files_in(path):
    return list(np.load(path)["files"] if path.suffix == ".npz" else pd.read_csv(path)["file"])


def test_a_silent_clip_gets_no_answer_and_faults_are_reported(model, tones, tmp_path):
    samples, rate = soundfile.read(tones / "low" / "0.wav")
    soundfile.write(tmp_path / "a.wav", samples, rate)
    soundfile.write(tmp_path / "b dead.wav", np.column_stack([0 * samples, samples]), rate)
    (tmp_path / "c cut.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:2000])
    soundfile.write(tmp_path / "d silent.wav", 0 * samples + 0.25, rate)
    predicted, embedded = predict(model, tmp_path), embed(model, tmp_path)
    assert predicted.table["predicted"].map(bool).tolist() == [True, True, True, False]
    for result in (predicted, embedded):
        values = result.table.select_dtypes("number").to_numpy()
        np.testing.assert_allclose(values[0], values[1], atol=1e-5)
        assert np.isnan(values[3]).all() and not np.isnan(values[:3]).any()
        for fault, name in [("channel 2", "b dead"), ("Cut short", "c cut"), ("Silent", "d silent")]:
            assert any(fault in note and name in note for note in result.notes)


@pytest.mark.parametrize(("command", "name"), [(predict, "a.csv"), (embed, "a.csv"), (embed, "a.npz")])
def test_rows_of_one_model_add_up(model, tones, tmp_path, command, name):
    low, high, out = tones / "low" / "0.wav", tones / "high" / "0.wav", tmp_path / name
    command(model, low, out)
    before = out.read_bytes()
    assert command(model, low, out).out == out and out.read_bytes() == before
    for _ in range(2):
        assert len(command(model, high, out).table) == 1
        assert files_in(out) == [str(low), str(high)]
    assert out.suffix == ".npz" or out.read_bytes().startswith(before)


def test_nothing_else_is_replaced(model, tones, tmp_path):
    clip, out = shutil.copy(tones / "low" / "0.wav", tmp_path / "clip.wav"), tmp_path / "a.csv"
    out.write_bytes(b"mine")
    assert [predict(model, clip, out).out.name for _ in range(2)] == ["a-2.csv"] * 2
    (tmp_path / "a-2.csv").write_bytes(b"edited")
    assert predict(model, clip, out).out.name == "a-3.csv"
    assert embed(model, clip, out).out.name == "a-4.csv"
    shutil.copy(tones / "high" / "0.wav", clip)
    assert predict(model, clip, out).out.name == "a-5.csv"
    model.thresholds[:] += 0.01
    assert "a-6.csv" in predict(model, clip, out).notes[-1]
    assert (out.read_bytes(), (tmp_path / "a-2.csv").read_bytes()) == (b"mine", b"edited")

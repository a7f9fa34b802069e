import json

import numpy as np
import pytest
import soundfile

from bioacoustic.audio.decode import resample
from bioacoustic.data.audit import audit


def noise(seed):
    return np.random.default_rng(seed).normal(0, 0.05, 4000).astype(np.float32)


def write(folder, name, samples, rate=16_000):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / name, samples, rate)


def by_kind(result):
    return {finding.kind: finding for finding in result.findings}


@pytest.fixture
def clean(tmp_path):
    for seed in range(24):
        write(tmp_path, f"{['owl', 'frog'][seed % 2]}/site{seed % 3}/{seed}.wav", noise(seed))
    return tmp_path


def test_clean_data_have_no_findings(clean, capsys):
    result = audit(clean, ["data.group_level=2"])
    assert result.findings == []
    assert result.classes == {"frog": 12, "owl": 12}
    assert (result.folds["count"], result.folds["measures"]) == (3, "new groups")
    result.show()
    assert "No problems found" in capsys.readouterr().out


def test_every_kind_of_dirt_is_found_at_once(clean, capsys):
    (clean / "owl/site0/text.wav").write_bytes(b"not audio")
    cut = clean / "owl/site0/6.wav"
    cut.write_bytes(cut.read_bytes()[:4000])
    write(clean, "owl/site0/silent.wav", np.zeros(4000))
    write(clean, "owl/site0/loud.wav", (noise(30) * 20).clip(-1, 1))
    write(clean, "frog/site0/twin.wav", noise(0))
    write(clean, "frog/site1/softer.wav", noise(1) / 2)
    write(clean, "O wl/site0/lone.wav", noise(31))
    for seed in range(40, 45):
        write(clean, f"bat/site{seed % 2}/{seed}.wav", noise(seed), 96_000)
        write(clean, f"whale/site{seed % 2}/{seed}.wav", resample(noise(seed + 10), 4000, 16_000))

    result = audit(clean, ["data.group_level=2"])
    found = by_kind(result)
    assert {kind: sorted(finding.files) for kind, finding in found.items() if finding.files} == {
        "unreadable": ["owl/site0/text.wav"],
        "truncated": ["owl/site0/6.wav"],
        "silent": ["owl/site0/silent.wav"],
        "clipped": ["owl/site0/loud.wav"],
        "identical": ["frog/site0/twin.wav", "owl/site0/0.wav"],
        "conflicting_labels": ["frog/site0/twin.wav", "owl/site0/0.wav"],
        "near_copies": ["frog/site1/1.wav", "frog/site1/softer.wav"],
    }
    assert "'O wl' / 'owl'" in found["similar_labels"].message
    assert found["tiny_classes"].message.endswith(": O wl (1).")
    assert found["one_group"].message.endswith(": O wl.")
    assert found["one_sample_rate"].message.endswith(": bat (96,000 Hz).")
    assert ": whale (up to 2," in found["one_bandwidth"].message

    assert [finding["kind"] for finding in json.loads(result.to_json())["findings"]] == list(found)
    result.show()
    shown = capsys.readouterr().out
    assert "frog/site0/twin.wav = owl/site0/0.wav" in shown
    assert "text.wav" in shown
    assert f"{result.baselines['background']:.1%} from the background" in shown


def test_data_that_cannot_be_fitted_are_still_audited(tmp_path, capsys):
    (tmp_path / "owl").mkdir()
    (tmp_path / "owl/text.wav").write_bytes(b"not audio")
    assert list(by_kind(audit(tmp_path))) == ["unreadable"]
    write(tmp_path, "owl/a.wav", noise(0))
    audit(tmp_path).show()
    assert "same label (owl)" in capsys.readouterr().out


def test_watkins(shared_data):
    result = audit(shared_data / "watkins/audio")
    found = by_kind(result)
    assert [len(names) for names in found["identical"].sets] == [2] * 18
    assert [len(names) for names in found["conflicting_labels"].sets] == [2] * 10
    assert len(found["near_copies"].sets) == 28
    assert result.audio == {"sample_rate": 44_100, "low_hz": 0, "high_hz": 22_050, "window": 3}
    assert result.baselines["majority"] < 0.1 < 0.85 < result.baselines["background"]

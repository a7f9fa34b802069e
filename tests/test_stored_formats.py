"""What an earlier version wrote must open whole. The fixtures are fitted on the demo, and never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest

from bioacoustic import compare, load_model, load_recipe, load_run
from bioacoustic.metrics.clips import measure

RUNS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))


def sounds():
    """Clips shorter and longer than a window, made with no random generator, whose streams may change."""
    for seconds, rate in [(0.3, 16_000), (1.9, 16_000), (4.5, 22_050)]:
        place = np.arange(int(seconds * rate), dtype=np.int64)
        hiss = (place * place * 7919 % 10_007) / 10_007 - 0.5
        whistle = np.sin(2 * np.pi * 3000 * place / rate + 60 * np.sin(9 * place / rate))
        yield 0.2 * whistle * (place % rate < rate / 4) + 0.05 * hiss + (place % 4001 == 0), rate


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.name)
def test_a_stored_model_gives_the_scores_that_it_always_gave(run):
    model = load_model(run)
    expected = json.loads((run / "expected_scores.json").read_bytes())
    np.testing.assert_allclose([model.score(*sound) for sound in sounds()], expected, atol=2e-3)


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.name)
def test_a_stored_run_and_its_recipe_open(run):
    stored = load_run(run)
    assert measure(stored.predictions)["accuracy"] == pytest.approx(stored.metrics["accuracy"])
    assert compare(run).table["accuracy"].tolist() == pytest.approx([stored.metrics["accuracy"]])
    assert load_recipe(run / "recipe.yaml").pipeline == load_model(run).network.specs


def test_a_stored_model_finds_sounds_as_unfamiliar_as_it_always_did():
    model = load_model(RUNS[1])
    _, novelty = model.assess_clips([model.windows(*sound) for sound in sounds()])
    np.testing.assert_allclose(novelty, [16.804, 17.247, 17.18], atol=0.01)


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.name)
def test_a_stored_model_keeps_its_fingerprint_when_saved_again(run, tmp_path):
    """`detect` saves a loaded model for its workers, which refuse a copy with another fingerprint."""
    model = load_model(run)
    model.save(tmp_path)
    assert load_model(tmp_path).fingerprint == model.fingerprint

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bioacoustic
from bioacoustic import InputError, fit, load_plugin, registry
from bioacoustic.sources import Sources
from bioacoustic.storage import digest, file_digest

EXAMPLE = Path(__file__).parents[1] / "docs" / "example_plugin" / "bioacoustic_example.py"
HEAD = """\
from bioacoustic import Head, register

@register("{name}")
class First(Head):
    def __init__(self, context, scale: {kind} = 1):
        super().__init__(context)

    def forward(self, sequence, lengths):
        return sequence.sum(1)[:, {bands}] / lengths[:, None]
"""

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def no_plugins_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    registry.load_only([])


def write_plugin(file="mine.py", name="first", kind="float", bands=":", then=""):
    Path(file).write_text(HEAD.format(name=name, kind=kind, bands=bands) + then, encoding="utf-8")
    return Path(file)


def heads():
    return {entry.name: entry.origin for entry in registry.entries("head")}


def test_a_local_file_adds_a_component_with_checked_arguments(small_recipe):
    load_plugin(write_plugin("json.py"))
    assert heads()["first"] == "json (local file)" and hasattr(sys.modules["json"], "dumps")
    with pytest.raises(InputError, match=r"head\.scale: should be a valid number"):
        bioacoustic.load_recipe(small_recipe, ["head.name=first", "head.scale=big"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"then": "import no_such_library"}, "at line 10: ModuleNotFoundError"),
        ({"then": "raise SystemExit"}, "SystemExit"),
        ({"then": "def ("}, "SyntaxError"),
        ({"then": "register('x')(int)"}, "must subclass Frontend"),
        ({"kind": "'Unknown'"}, "NameError"),
        ({"name": "pool"}, r"'pool' from mine \(local file\) is already registered \(built in\)"),
    ],
)
def test_a_broken_file_is_refused_and_leaves_nothing_behind(options, message):
    before = heads()
    with pytest.raises(InputError, match=rf"mine\.py failed to load.*{message}"):
        load_plugin(write_plugin(**options))
    assert heads() == before
    load_plugin(write_plugin())
    assert "first" in heads()


def test_a_broken_installed_plugin_does_not_break_the_rest(tmp_path, monkeypatch, capsys):
    write_plugin("broken_plugin.py", "half", then="raise RuntimeError('no licence')")
    write_plugin("sound_plugin.py", "whole")
    Path("both-1.dist-info").mkdir()
    Path("both-1.dist-info/METADATA").write_text("Name: both\nVersion: 1\n", encoding="utf-8")
    Path("both-1.dist-info/entry_points.txt").write_text(
        "[bioacoustic.plugins]\nbroken = broken_plugin\nsound = sound_plugin\n", encoding="utf-8"
    )
    before = heads()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    registry._load_installed.cache_clear()
    assert heads() == before | {"whole": "sound_plugin"}
    assert "'broken' failed to load, and is left out: RuntimeError: no licence" in capsys.readouterr().err


def test_a_model_names_its_missing_plugin_and_imports_nothing(small_recipe):
    load_plugin(write_plugin())
    fit(small_recipe, ["head.name=first"], "run")
    registry.load_only([])
    with pytest.raises(InputError, match=r"no head 'first'.*--plugin"):
        bioacoustic.load_model("run")
    assert "first" not in heads()
    load_plugin("mine.py")
    assert bioacoustic.load_model("run").classes == ["high", "low", "middle"]


@pytest.mark.parametrize(
    "settings",
    [["head.name=first"], ["encoder={name: parallel, branches: {a: {encoder: identity, head: first}}}"]],
)
def test_an_edit_invalidates_the_cache_and_the_run(small_recipe, settings):
    load_plugin(write_plugin(bands=":12"))
    before = fit(small_recipe, settings)
    load_plugin(write_plugin(bands="12:"))
    after = fit(small_recipe, settings)
    uncached = fit(small_recipe, [*settings, "train.cache=false"])
    assert after.folder != before.folder
    assert not np.allclose(after.embeddings.values, before.embeddings.values, atol=0.1)
    np.testing.assert_allclose(after.embeddings.values, uncached.embeddings.values, atol=1e-3)


def test_an_edit_starts_a_new_sweep(small_recipe):
    load_plugin(write_plugin(bands=":12"))
    before = bioacoustic.sweep(small_recipe, ["head.name=first"])
    load_plugin(write_plugin(bands="12:"))
    after = bioacoustic.sweep(small_recipe, ["head.name=first"])
    assert after.folder != before.folder and not after.failed


def test_a_plugin_may_be_under_the_home_folder(home):
    write_plugin(home / "mine.py")
    load_plugin("~/mine.py")
    assert "first" in heads()


def test_a_model_says_when_its_plugin_has_changed(small_recipe, capsys):
    load_plugin(write_plugin())
    run = fit(small_recipe, ["head.name=first"])
    fitted = bioacoustic.load_model(run).fingerprint
    assert "plugin" not in capsys.readouterr().err
    load_plugin(write_plugin(then="EDITED = True"))
    assert bioacoustic.load_model(run).fingerprint != fitted  # So that detect searches again.
    assert "code of the head 'first' has changed" in capsys.readouterr().err


def test_fit_checks_a_plugin_without_changing_its_results(small_recipe, capsys, monkeypatch):
    load_plugin(write_plugin(then="First.forward = lambda self, sequence, lengths: sequence.mean(1)"))
    settings = ["head.name=first", "classifier.name=dense", "train.epochs=1", "split.test=[1]"]
    run = fit(small_recipe, settings)
    (fault,) = run.metrics["plugin_faults"]
    assert "time_mask" in fault and fault in capsys.readouterr().err
    assert any(fault in sentence for sentence in bioacoustic.compare(run).warnings)
    monkeypatch.setattr("bioacoustic.training.inspection.broken_rule", lambda *use: None)
    unchecked = fit(small_recipe, settings, "unchecked")
    np.testing.assert_array_equal(run.predictions.scores, unchecked.predictions.scores)


def test_the_example_keeps_the_contracts():
    load_plugin(EXAMPLE)
    own = [entry for entry in registry.entries() if entry.origin.startswith("bioacoustic_example")]
    assert [entry.slot for entry in own] == [s for s in registry.SLOTS if s not in ("frontend", "encoder")]
    for entry in own:
        bioacoustic.check_component(entry.cls)


def test_the_example_does_not_make_predict_import_lightning(small_recipe):
    load_plugin(EXAMPLE)
    run = fit(small_recipe, ["head.name=soft_max", "classifier.name=centroid", "split.test=[1]"])
    soundfile.write("clip.wav", np.random.default_rng(0).normal(0, 0.1, 8000), 16_000)
    script = (
        "import sys, bioacoustic; bioacoustic.load_plugin(sys.argv[1]); "
        "bioacoustic.predict(sys.argv[2], 'clip.wav'); assert 'lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, EXAMPLE, run.folder], check=True)


def test_a_plugins_augmentation_and_loss_are_trained_with(small_recipe):
    load_plugin(EXAMPLE)

    def losses(*settings):
        run = fit(small_recipe, ["classifier.name=dense", "train.epochs=2", "split.test=[1]", *settings])
        assert not run.metrics["plugin_faults"]
        return run.metrics["curves"]["1"]["train_loss"]

    plain = losses("train.loss.name=brier")
    assert plain[1] < plain[0] and plain != losses()
    assert losses("train.loss.name=brier", "augment=[{name: hiss, level: 50}]")[1] > plain[1]


def test_a_script_that_is_piped_to_python_can_register_a_component():
    script = HEAD.format(name="first", kind="float", bands=":")
    done = subprocess.run([sys.executable, "-"], input=script, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_plugins_digest_ignores_comments_and_docstrings_and_knows_its_older_form():
    def entry(**options):
        load_plugin(write_plugin(**options))
        return registry.lookup("head", "first")

    plain = entry()
    older = digest([file_digest(Path("mine.py"))])
    assert plain.has_code(older) and plain.has_code(plain.code)
    assert entry(then='# A comment.\n\n"""A docstring."""').code == plain.code
    edited = [entry(bands=bands) for bands in (":0", ":1", ":True", ":None", ":'1'")]
    assert len({one.code for one in [plain, *edited]}) == 6
    assert not edited[0].has_code(older) and not edited[0].has_code(plain.code)


def test_training_code_is_part_of_a_runs_code_but_not_of_the_features(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_PACKAGE", tmp_path)
    monkeypatch.setattr(registry, "_own_sources", lambda: Sources(tmp_path))
    seen = []
    for folder in ("pipeline", "training", "data"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "code.py").write_bytes(b"x = 1")
        seen.append((registry.built_in_code.__wrapped__(), registry.package_code.__wrapped__()))
    assert [len(set(digests)) for digests in zip(*seen, strict=True)] == [1, 3]


PARTLY_FROZEN = """\
import torch
from bioacoustic import Encoder, register

@register("partly")
class Partly(Encoder):
    def __init__(self, context, power: int = 1):
        super().__init__(context)
        self.power, self.gain = power, torch.nn.Parameter(torch.ones(1))
        self.register_buffer("mix", torch.randn(context.width, context.width))

    def frozen_part(self, batch):
        return [batch._replace(values=self.mix @ batch.values**self.power)]

    def learning_part(self, streams):
        return streams[0]._replace(values=streams[0].values * self.gain)

    def forward(self, features, lengths):
        return (self.gain * (self.mix @ features**self.power)).transpose(1, 2), lengths
"""


@pytest.mark.parametrize("base", ["", "class Encoder(Encoder):\n    def frozen_state(self): return 1\n"])
def test_a_partly_frozen_plugin_never_gets_another_settings_features(small_recipe, base):
    Path("partly.py").write_text(PARTLY_FROZEN.replace("@register", f"{base}@register"), encoding="utf-8")
    load_plugin("partly.py")
    for setting in ("seed=0", "encoder.power=2", "seed=1"):
        recipe = bioacoustic.load_recipe(small_recipe, ["encoder.name=partly", setting])
        features, first = bioacoustic.KFoldDataModule(recipe).fold.features, np.arange(1)
        (cached,), (computed,) = (
            features.streams(first, "cpu"),
            features.embedder.forward_frozen(features.waves(first)),
        )
        np.testing.assert_allclose(cached.values, computed.values, rtol=0.01, atol=0.5)


def test_a_model_with_the_older_digest_of_its_plugin_gets_no_note(small_recipe, capsys):
    load_plugin(write_plugin())
    run = fit(small_recipe, ["head.name=first"])
    older = digest([file_digest(Path("mine.py"))])
    (run.folder / "model" / "plugins.json").write_text(f"""{{"head 'first'": "{older}"}}""", encoding="utf-8")
    bioacoustic.load_model(run)
    assert "has changed" not in capsys.readouterr().err

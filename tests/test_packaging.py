import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check", "--quiet"]
IN_TARGET = (
    "import os, bioacoustic.cli as cli; assert cli.__file__.startswith(os.environ['PYTHONPATH']); cli.main()"
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(source, target):
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", target, source)
    return target


def python(target, *arguments):
    return run(sys.executable, *arguments, cwd=target.parent, env=os.environ | {"PYTHONPATH": str(target)})


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix() for path in found}


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("bioacoustic", "recipes"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def assert_whole(target, source):
    expected = files(source / "bioacoustic") | {
        f"shipped_recipes/{name}" for name in files(source / "recipes")
    }
    assert files(target / "bioacoustic") == expected
    assert {"py.typed", "reporting/templates/report.html", "shipped_recipes/crnn.yaml"} <= expected


def test_a_wheel_fits_a_shipped_recipe_outside_the_checkout(source, tmp_path, tones):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    target = install(next(tmp_path.glob("*.whl")), tmp_path / "site")
    assert_whole(target, source)
    quick = ["encoder.pretrained=false", "frontend.bands=32", "train.epochs=1", "split.test=[1]"]
    python(target, "-c", IN_TARGET, "fit", "crnn", f"data.path={tones}", *quick)
    assert {"report.html", "model/model.json"} <= files(tmp_path / "runs" / "crnn")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_and_copies_out_a_recipe(source, tmp_path):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    target = install(f"git+{source.as_uri()}", tmp_path / "site")
    assert_whole(target, source)
    python(target, "-c", IN_TARGET, "recipes", "crnn")
    assert (tmp_path / "crnn.yaml").read_bytes() == (source / "recipes" / "crnn.yaml").read_bytes()


def test_the_installed_example_plugin_is_found_and_fitted(tmp_path, small_recipe):
    source = shutil.copytree(ROOT / "docs" / "example_plugin", tmp_path / "plugin")
    script = (
        "import sys, bioacoustic as b\n"
        "run = b.fit(sys.argv[1], ['head.name=soft_max', 'classifier.name=centroid'])\n"
        "print(b.components('centroid').listings[0].origin, run.metrics['accuracy'])"
    )
    origin, accuracy = python(install(source, tmp_path / "site"), "-c", script, small_recipe).split()
    assert origin == "bioacoustic_example" and float(accuracy) > 0.9

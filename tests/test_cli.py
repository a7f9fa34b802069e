import inspect
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from unittest.mock import Mock

import pytest
import typer

import bioacoustic
from bioacoustic import cli


def run(*arguments, **environment):
    command = [sys.executable, "-m", "bioacoustic", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, check=False)


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_every_command_is_a_public_function(name):
    assert getattr(bioacoustic, name).__name__ == name


def test_every_public_name_exists():
    renamed = {name for name in bioacoustic.__all__ if getattr(bioacoustic, name).__name__ != name}
    assert renamed == {"Batches", "Signal", "Streams"}  # Type aliases.


def test_help_imports_nothing_heavy():
    imported = run("--help", PYTHONPROFILEIMPORTTIME="1").stderr.decode().split()
    assert "typer" in imported
    assert not {"torch", "numpy", "pandas", "pydantic"} & set(imported)


def test_importing_the_package_turns_off_its_libraries_telemetry():
    clean = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    script = (
        "import bioacoustic, os; print(*(os.environ[f'{n}_DISABLE_TELEMETRY'] for n in ['ORT', 'HF_HUB']))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=clean).split() == [b"1", b"1"]


def test_refused_input_is_one_message_and_status_2():
    result = run("audit", "no-such-table.csv")
    assert result.returncode == 2
    assert result.stderr.decode().count("\n") == 1
    assert b"no-such-table.csv" in result.stderr


def test_a_fit_prints_only_its_own_words_and_predict_lists_bad_files_in_any_locale(
    small_recipe, tones, tmp_path
):
    audio = shutil.copytree(tones, tmp_path / "audio")
    (audio / "low").rename(audio / "grave é")
    legacy = {"PYTHONIOENCODING": "ascii"}
    fitted = run(
        "fit",
        small_recipe,
        f"data.path={audio}",
        "classifier.name=dense",
        "--out",
        tmp_path / "run",
        **legacy,
    )
    assert fitted.returncode == 0
    assert [line.split()[0] for line in fitted.stderr.decode().splitlines()] == ["30", "8,000", "Writing"]
    assert all(
        name in fitted.stdout for name in (b"balanced accuracy", b"precision", b"recall", b"F1", b"3 folds")
    )

    (audio / "broken.wav").write_bytes(b"RIFF")
    predicted = run("predict", tmp_path / "run", audio, "--out", tmp_path / "scores.csv", **legacy)
    assert predicted.returncode == 1
    assert b"broken.wav" in predicted.stderr
    assert (tmp_path / "scores.csv").read_text("utf-8").count(",grave é,") >= 9


def test_version(capsys):
    typer.main.get_command(cli.app).main(["--version"], standalone_mode=False)
    assert capsys.readouterr().out == f"bioacoustic {version('bioacoustic')}\n"


def test_a_format_may_be_in_any_case():
    detect = typer.main.get_command(cli.app).commands["detect"]
    given = detect.make_context("detect", ["run", "audio", "--out", "found", "--format", "Raven"]).params
    assert given["format"] == "raven"


def given(mock, real):
    """The mock's last arguments, by the names of the function that it stands for."""
    return inspect.signature(real).bind(*mock.call_args.args, **mock.call_args.kwargs).arguments


@pytest.mark.parametrize("command", ["predict", "embed", "detect"])
def test_a_channel_is_a_number_from_1_or_mean(command, monkeypatch):
    real = getattr(bioacoustic, command)
    monkeypatch.setattr(bioacoustic, command, function := Mock(return_value=Mock(failed={})))

    def passed(text):
        cli.app([command, "run", "audio", "--out", "out", "--channel", text], standalone_mode=False)
        return given(function, real)["channel"]

    assert [passed("2"), passed("mean")] == [2, "mean"]
    for text in ("0", "-1", "1.5", "left"):
        with pytest.raises(bioacoustic.InputError, match=f"channel is '{text}'"):
            passed(text)


def test_a_place_may_be_south_and_west(monkeypatch):
    real = bioacoustic.detect
    monkeypatch.setattr(bioacoustic, "detect", function := Mock(return_value=Mock(failed={})))
    cli.app(
        ["detect", "birdnet", "audio", "--out", "out", "--lat", "-3", "--lon", "-60"], standalone_mode=False
    )
    assert given(function, real).items() >= {"species": None, "lat": -3, "lon": -60, "week": None}.items()


def test_download_takes_a_local_copy(monkeypatch):
    monkeypatch.setattr(bioacoustic, "download", function := Mock())
    cli.app(["download", "birdnet", "--from", "copy.zip"], standalone_mode=False)
    assert list(map(str, function.call_args.args)) == ["birdnet", "None", "copy.zip"]

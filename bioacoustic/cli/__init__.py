"""The command line: arguments only. Each command calls the public function of the same name."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import (
    Audio,
    Channel,
    Cluster,
    Data,
    Model,
    Models,
    Plugins,
    Settings,
    Workers,
    channel_of,
    finish,
    split_models,
)
from bioacoustic.cli.detect import detect
from bioacoustic.cli.review import review
from bioacoustic.cli.search import search
from bioacoustic.cli.summarize import summarize
from bioacoustic.errors import InputError
from bioacoustic.interrupts import interruptible
from bioacoustic.memory import tune_own_process

app = typer.Typer(
    help="Classify and detect animal sounds, with a score you can believe. Start with: bioacoustic fit crnn",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"bioacoustic {version('bioacoustic')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


@app.command()
def fit(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A YAML file, or the name of a shipped recipe.")],
    settings: Settings = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run folder. Default: runs/RECIPE.")] = None,
    workers: Workers = 1,
    cluster: Cluster = None,
    plugin: Plugins = None,
) -> None:
    """Cross-validate a recipe, then fit the model to keep."""
    run = bioacoustic.fit(recipe, settings or (), out, workers, cluster)
    finish(run)
    typer.echo(f"\nReport: {run.report_path}")


@app.command()
def predict(
    model: Models,
    audio: Audio,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Default: print the table.")] = None,
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Classify clips: one row for each file."""
    models, audio = split_models(model, audio)
    finish(bioacoustic.predict(models, audio, out, channel_of(channel)))


@app.command()
def evaluate(
    model: Models,
    data: Data,
    settings: Settings = None,
    threshold: Annotated[
        float | None, Option(help="The lowest score that counts. Default: the model's.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Score a saved model on other labelled data."""
    models, (labelled, *overrides) = split_models(model, [str(data), *(settings or ())])
    finish(bioacoustic.evaluate(models, labelled, overrides, threshold))


for _command in (detect, search, review, summarize):
    app.command()(_command)


@app.command()
def embed(
    model: Model,
    audio: Audio,
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .npz file.")],
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Write each clip's embedding, for your own analysis."""
    finish(bioacoustic.embed(model, audio, out, channel_of(channel)))


@app.command()
def audit(
    data: Data,
    settings: Settings = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Check labelled data for faults, before any training."""
    found = bioacoustic.audit(data, settings or ())
    if json:
        typer.echo(found.to_json())
    else:
        found.show()


@app.command()
def sweep(
    arguments: Annotated[
        list[str],
        Argument(metavar="RECIPE... [KEY=A,B,C]...", help="Recipes, then settings with their values."),
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the runs. Default: runs/sweep.")
    ] = None,
    trials: Annotated[
        int | None, Option(help="Search with Optuna, this many trials. KEY=LOW..HIGH then gives a range.")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(metavar="SHARE", help="Set this share of the data aside, to check the winner on."),
    ] = None,
    workers: Workers = 1,
    cluster: Cluster = None,
    plugin: Plugins = None,
) -> None:
    """Run several recipes, or a grid of settings, on the same folds."""
    settings = [argument for argument in arguments if "=" in argument]
    recipes = [argument for argument in arguments if "=" not in argument]
    finish(bioacoustic.sweep(recipes, settings, out, trials, holdout, workers, cluster))


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or a sweep's folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write a .csv, .md or .html file.")] = None,
) -> None:
    """Rank runs that were made on the same data and folds."""
    finish(bioacoustic.compare(runs, out))


@app.command()
def log(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="RUN... [KEY=VALUE]...",
            help="Run folders or a sweep's folder, then settings such as wandb.project=NAME.",
        ),
    ],
) -> None:
    """Send finished runs to Weights & Biases."""
    settings = [argument for argument in arguments if "=" in argument and not Path(argument).is_dir()]
    finish(bioacoustic.log([argument for argument in arguments if argument not in settings], settings))


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    plugin: Plugins = None,
) -> None:
    """Write a model as one ONNX file: waveform in, scores and embedding out."""
    typer.echo(f"Wrote {bioacoustic.export(model, out)}")


@app.command()
def components(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A component or a slot.")] = None,
    plugin: Plugins = None,
) -> None:
    """List components with their arguments, defaults and origin."""
    finish(bioacoustic.components(name))


@app.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The recipe to copy.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to copy it. Default: NAME.yaml.")] = None,
) -> None:
    """List the shipped recipes, or copy one out to edit."""
    finish(bioacoustic.recipes(name, out))


@app.command()
def download(
    name: Annotated[
        str, Argument(metavar="NAME", help="The data set watkins, or the pretrained model birdnet or perch.")
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to put a data set.")] = None,
    source: Annotated[
        Path | None,
        Option(
            "--from", metavar="PATH", help="Install a model from a local copy, such as a zip or a folder."
        ),
    ] = None,
) -> None:
    """Fetch a public data set and write its table, or install a pretrained model."""
    typer.echo(f"Wrote {bioacoustic.download(name, out, source)}")


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show or clear the feature cache. BIOACOUSTIC_CACHE moves it, and BIOACOUSTIC_CACHE_GB caps it."""
    finish(bioacoustic.cache(clear))


def main() -> None:
    tune_own_process()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A legacy code page must not lose a result.
    try:
        with interruptible():
            app(prog_name="bioacoustic")
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, PermissionError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback for a Ctrl-C while Python shuts down.

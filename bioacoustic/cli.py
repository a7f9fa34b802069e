"""The command line: arguments only. Each command calls the public function of the same name."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer
from typer import Argument, Option

import bioacoustic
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


def _load_plugins(files: list[Path] | None) -> list[Path] | None:
    for file in files or ():
        bioacoustic.load_plugin(file)
    return files


Word = TypeVar("Word", str, Path)
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="A local file of components to load.", callback=_load_plugins),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder, or its model folder.")]
Models = Annotated[
    Path, Argument(metavar="MODEL...", help="A run folder, or its model folder. Several are an ensemble.")
]
Audio = Annotated[list[Path], Argument(metavar="AUDIO...", help="Files or folders.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A folder per class, a table, or annotated recordings.")]
Settings = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as data.label=species.")
]
Channel = Annotated[str | None, Option(help="A channel's number from 1, or mean. Default: as in training.")]
Workers = Annotated[int, Option(help="Local processes to spread the work over.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to spread the work over.")]


def _channel(text: str | None) -> Any:
    from bioacoustic.data.defaults import checked_channel  # Here, so that --help stays quick.

    return checked_channel(text)


def _is_run_or_model(word: str | Path) -> bool:
    """A run that has no model counts too, so that it is refused and not searched for audio."""
    folder = Path(word).expanduser()
    marks = [
        ["model.json", "weights.safetensors"],
        ["model/model.json"],
        ["metrics.json", "recipe.yaml"],
        [".unfinished"],
    ]
    return any(all(os.path.lexists(folder / name) for name in names) for names in marks)


def _split_models(first: Path, rest: Sequence[Word]) -> tuple[Path | list[Path], list[Word]]:
    """The leading run or model folders, and the arguments after them. The last argument is never a model."""
    more: list[Word] = list(takewhile(_is_run_or_model, rest[:-1]))
    if not more:
        return first, list(rest)
    typer.echo(f"Using {1 + len(more)} models as an ensemble.", err=True)
    return [first, *map(Path, more)], list(rest[len(more) :])


def _finish(result: Any) -> None:
    from bioacoustic import console

    result.show()
    if failed := getattr(result, "failed", None):
        console.note(f"\n{len(failed):,} failed:")
        for name, cause in failed.items():
            console.note(f"  {cause}" if Path(name).name in cause else f"  {name}: {cause}")
        raise typer.Exit(1)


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
    _finish(run)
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
    models, audio = _split_models(model, audio)
    _finish(bioacoustic.predict(models, audio, out, _channel(channel)))


@app.command()
def evaluate(model: Models, data: Data, settings: Settings = None, plugin: Plugins = None) -> None:
    """Score a saved model on other labelled data."""
    models, (labelled, *overrides) = _split_models(model, [str(data), *(settings or ())])
    _finish(bioacoustic.evaluate(models, labelled, overrides))


@app.command()
def detect(
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL...", help="birdnet, or a run or model folder. Several folders are an ensemble."
        ),
    ],
    audio: Audio,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    format: Annotated[
        Literal["csv", "raven", "audacity"], Option(help="Besides detections.csv.", case_sensitive=False)
    ] = "csv",
    threshold: Annotated[
        float | None, Option(help="The lowest score to report. Default: the model's.")
    ] = None,
    hop: Annotated[float | None, Option(help="Seconds between windows. Default: the model's.")] = None,
    save_clips: Annotated[int, Option(metavar="N", help="Save each class's N best detections as audio.")] = 0,
    species: Annotated[
        Path | None, Option(metavar="FILE", help="For birdnet: the species to report, a name on each line.")
    ] = None,
    lat: Annotated[
        float | None, Option(help="For birdnet: report the species expected at this latitude.")
    ] = None,
    lon: Annotated[float | None, Option(help="The longitude that goes with --lat. West is negative.")] = None,
    week: Annotated[
        int | None, Option(help="The week for --lat, 1 to 48. Default: from the date in each file's name.")
    ] = None,
    channel: Channel = None,
    workers: Workers = 1,
    cluster: Cluster = None,
    plugin: Plugins = None,
) -> None:
    """Find calls in long recordings."""
    models, audio = _split_models(model, audio)
    options = format, threshold, hop, save_clips, workers, cluster, _channel(channel)
    _finish(bioacoustic.detect(models, audio, out, *options, species=species, lat=lat, lon=lon, week=week))


@app.command()
def embed(
    model: Model,
    audio: Audio,
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .npz file.")],
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Write each clip's embedding, for your own analysis."""
    _finish(bioacoustic.embed(model, audio, out, _channel(channel)))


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
    _finish(bioacoustic.sweep(recipes, settings, out, trials, holdout, workers, cluster))


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or a sweep's folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write a .csv, .md or .html file.")] = None,
) -> None:
    """Rank runs that were made on the same data and folds."""
    _finish(bioacoustic.compare(runs, out))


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
    _finish(bioacoustic.log([argument for argument in arguments if argument not in settings], settings))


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
    _finish(bioacoustic.components(name))


@app.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The recipe to copy.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to copy it. Default: NAME.yaml.")] = None,
) -> None:
    """List the shipped recipes, or copy one out to edit."""
    _finish(bioacoustic.recipes(name, out))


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
    _finish(bioacoustic.cache(clear))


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

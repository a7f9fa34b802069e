"""The arguments that several commands share, and how a command ends."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, Option

import bioacoustic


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


def channel_of(text: str | None) -> Any:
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


def split_models(first: Path, rest: Sequence[Word]) -> tuple[Path | list[Path], list[Word]]:
    """The leading run or model folders, and the arguments after them. The last argument is never a model."""
    more: list[Word] = list(takewhile(_is_run_or_model, rest[:-1]))
    if not more:
        return first, list(rest)
    typer.echo(f"Using {1 + len(more)} models as an ensemble.", err=True)
    return [first, *map(Path, more)], list(rest[len(more) :])


def finish(result: Any) -> None:
    from bioacoustic import console

    result.show()
    if failed := getattr(result, "failed", None):
        console.note(f"\n{len(failed):,} failed:")
        for name, cause in failed.items():
            console.note(f"  {cause}" if Path(name).name in cause else f"  {name}: {cause}")
        raise typer.Exit(1)

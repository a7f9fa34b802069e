"""The arguments of `summarize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import bioacoustic
from bioacoustic.cli.arguments import finish


def summarize(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write effort, activity and detection histories."""
    finish(bioacoustic.summarize(folder))

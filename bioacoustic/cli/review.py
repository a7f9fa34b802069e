"""The arguments of `review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import bioacoustic
from bioacoustic.cli.arguments import finish


def review(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Check detections by ear and eye, in a local page."""
    finish(bioacoustic.review(folder))

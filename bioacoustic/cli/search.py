"""The arguments of `search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import Audio, finish


def search(
    examples: Annotated[Path, Argument(metavar="EXAMPLES")],
    audio: Audio,
    out: Annotated[Path, Option(metavar="DIR")],
) -> None:
    """Find sounds like a few examples, with no training."""
    finish(bioacoustic.search(examples, audio, out))

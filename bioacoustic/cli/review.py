"""The arguments of `review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import finish


def review(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The --out of detect or search, or one of its detections-N.csv.")
    ],
    port: Annotated[int | None, Option(metavar="N", min=0, max=65535, help="Default: a free one.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    sites: Annotated[Path | None, Option(metavar="TABLE", help="For histories: as for summarize.")] = None,
    occasion: Annotated[str, Option(help="For histories: the length of an occasion.")] = "7d",
    day_start: Annotated[str, Option(help="For histories: the hour at which a day begins.")] = "00:00",
    threshold: Annotated[
        list[str] | None,
        Option(metavar="[CLASS=]SCORE", help="For histories: the lowest score that counts. Repeatable."),
    ] = None,
) -> None:
    """Check detections by ear and eye, in a local page."""
    finish(bioacoustic.review(folder, port, not no_browser, sites, occasion, day_start, threshold=threshold))

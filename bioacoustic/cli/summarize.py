"""The arguments of `summarize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import finish


def summarize(
    folder: Annotated[Path, Argument(metavar="DIR", help="The results of `detect` or `search`.")],
    sites: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Sites, with any coordinates, time zones and deployment dates."),
    ] = None,
    occasion: Annotated[str, Option(metavar="DAYS", help="The length of a history's occasions.")] = "7d",
    day_start: Annotated[
        str, Option(metavar="HOUR", help="When days and occasions begin. For night animals: noon.")
    ] = "00:00",
    threshold: Annotated[
        list[str] | None,
        Option(
            metavar="[CLASS=]SCORE", help="The lowest score that counts. Repeatable. Default: the model's."
        ),
    ] = None,
    precision: Annotated[
        float | None,
        Option(help="Take the thresholds at which `review` measured this precision, such as 0.9."),
    ] = None,
    confirmed: Annotated[bool, Option("--confirmed", help="A history's 1 needs a confirmed call.")] = False,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="CLASS", help="Summarize only this class. Repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Default: DIR/summary.")] = None,
) -> None:
    """Write effort, activity and detection histories."""
    options = threshold, precision, confirmed, classes or None, out
    finish(bioacoustic.summarize(folder, sites, occasion, day_start, *options))

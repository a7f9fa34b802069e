"""The arguments of `search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import Cluster, Workers, channel_of, finish
from bioacoustic.cli.detect import Site, SiteLevel, SitePattern, Sites, TimePattern, Timezone


def search(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the results. Alone, it is ranked again.")
    ],
    examples: Annotated[
        Path | None, Argument(metavar="EXAMPLES", help="A clip, a folder of clips, or annotations.")
    ] = None,
    audio: Annotated[list[Path] | None, Argument(metavar="AUDIO...", help="Files or folders.")] = None,
    band: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="The call's frequencies in Hz. Default: the box's, or the clip's loudest.",
        ),
    ] = None,
    birdnet: Annotated[
        bool | None, Option(help="Use BirdNET too. Default: if it is installed and hears the call's band.")
    ] = None,
    store: Annotated[
        Path | None, Option(metavar="DIR", help="Where to keep what is computed. Default: with the results.")
    ] = None,
    time_pattern: TimePattern = None,
    timezone: Timezone = None,
    site: Site = None,
    site_level: SiteLevel = None,
    site_pattern: SitePattern = None,
    sites: Sites = None,
    channel: Annotated[
        str | None, Option(help="A channel's number from 1, or mean. Default: the first with sound.")
    ] = None,
    workers: Workers = 1,
    cluster: Cluster = None,
) -> None:
    """Find sounds like a few examples, with no training. It learns from the folder's verdicts."""
    survey = time_pattern, timezone, site_level, site_pattern, sites
    chosen = None if channel is None else channel_of(channel)  # Ranking again skips its slow import.
    finish(
        bioacoustic.search(
            examples, audio or (), out, birdnet, store, workers, cluster, chosen, *survey, band, site
        )
    )

"""The arguments of `detect`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import bioacoustic
from bioacoustic.cli.arguments import (
    Audio,
    Channel,
    Cluster,
    Plugins,
    Workers,
    channel_of,
    finish,
    split_models,
)

TimePattern = Annotated[
    str | None, Option(metavar="PATTERN", help="How the names spell the start time, as in %d-%m-%Y_%H%M%S.")
]
Timezone = Annotated[
    str | None,
    Option(metavar="ZONE", help="The recorders' clock, where a file does not say: UTC-5, Europe/London."),
]
Site = Annotated[
    str | None, Option(metavar="NAME", help="The site of all these recordings, as for a card in its reader.")
]
SiteLevel = Annotated[
    int | None, Option(metavar="N", help="The site is the Nth folder below the audio. Default: the first.")
]
SitePattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="The site is this pattern's group in each name, as in '^([^_]+)_'."),
]
Sites = Annotated[
    Path | None,
    Option(metavar="TABLE", help="Sites with their coordinates, time zones and deployment dates."),
]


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
        int | None, Option(help="The week for --lat, 1 to 48. Default: from each recording's date.")
    ] = None,
    time_pattern: TimePattern = None,
    timezone: Timezone = None,
    site: Site = None,
    site_level: SiteLevel = None,
    site_pattern: SitePattern = None,
    sites: Sites = None,
    channel: Channel = None,
    workers: Workers = 1,
    cluster: Cluster = None,
    plugin: Plugins = None,
) -> None:
    """Find calls in long recordings."""
    models, audio = split_models(model, audio)
    options = format, threshold, hop, save_clips, workers, cluster, channel_of(channel)
    survey = time_pattern, timezone, site_level, site_pattern, sites, site
    finish(bioacoustic.detect(models, audio, out, *options, species, lat, lon, week, *survey))

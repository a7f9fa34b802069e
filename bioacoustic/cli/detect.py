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
    models, audio = split_models(model, audio)
    options = format, threshold, hop, save_clips, workers, cluster, channel_of(channel)
    finish(bioacoustic.detect(models, audio, out, *options, species=species, lat=lat, lon=lon, week=week))

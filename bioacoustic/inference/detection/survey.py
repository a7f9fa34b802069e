"""The recordings that a command was given, and where and when each was made."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from bioacoustic.audio.clock import start_time
from bioacoustic.audio.clock import time_pattern as checked_pattern
from bioacoustic.audio.files import find_audio
from bioacoustic.audio.metadata import Metadata, read_metadata, trigger_gaps
from bioacoustic.data.readers.names import by_level, by_pattern, clean
from bioacoustic.data.results.sites import read_sites
from bioacoustic.data.results.zones import time_zone
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.detection.best_clips import clip_folders
from bioacoustic.inference.detection.tables import shared_folder
from bioacoustic.storage import full_path, real_path

LOST_GAPS = "none: triggered"


@dataclass(frozen=True)
class Origin:
    """Where and when a recording was made."""

    site: str
    time: str = ""
    """The start in ISO 8601, with its UTC offset if the recorder gave one."""
    time_source: str = ""
    clock: str = ""
    """The time zone that the user gave for the recorder's clock."""
    gaps: list[tuple[float, float, float]] = field(default_factory=list)
    """As `trigger_gaps` gives them."""

    @property
    def start(self) -> datetime | None:
        return datetime.fromisoformat(self.time) if self.time else None


@dataclass(frozen=True, eq=False)
class Survey:
    recordings: list[Path]
    root: Path
    """The folder that holds all the audio."""
    time_pattern: str | None = None
    timezone: str = ""
    named_sites: dict[Path, str] = field(default_factory=dict)
    """From a name, a level or a pattern."""
    sites: pd.DataFrame | None = None

    @classmethod
    def plan(
        cls,
        inputs: list[Path],
        out: Path,
        time_pattern: str | None = None,
        timezone: str | None = None,
        site_level: int | None = None,
        site_pattern: str | None = None,
        sites: str | Path | None = None,
        site: str | None = None,
    ) -> "Survey":
        """List the recordings, and refuse options that do not fit them."""
        if sum(option is not None for option in (site, site_level, site_pattern)) > 1:
            raise InputError("Give only one of --site, --site-level and --site-pattern.")
        if site is not None and not clean(site):
            raise InputError("--site needs a name.")
        if site_level is not None and site_level < 0:
            raise InputError(f"--site-level must be 0 or more, not {site_level}.")
        zone = "" if timezone is None else str(time_zone(timezone))
        table = None if sites is None else read_sites(sites)
        recordings, root = find_recordings(inputs, out), shared_folder(inputs)
        if time_pattern is not None:
            expression = checked_pattern(time_pattern)
            if not any(expression.search(full_path(path).as_posix()) for path in recordings):
                raise InputError(
                    f"--time-pattern '{time_pattern}' fits no recording, such as {recordings[0]}."
                )
        named: list[str] = []
        if site is not None:
            named = [clean(site)] * len(recordings)
        elif site_pattern is not None:
            named = by_pattern([path.name for path in recordings], site_pattern, "--site-pattern")
        elif site_level == 0:
            named = [clean(root.name) or "site"] * len(recordings)
        elif site_level:
            below = ["/".join(full_path(path).parts[len(root.parts) :]) for path in recordings]
            named = by_level(below, site_level, "--site-level")
        return cls(recordings, root, time_pattern, zone, dict(zip(recordings, named, strict=False)), table)

    def under(self, earlier_roots: Iterable[str]) -> "Survey":
        """A card that is added inside the audio of an earlier run has the site that it would have had then."""
        above = [Path(root) for root in earlier_roots if self.root.is_relative_to(root)]
        return replace(self, root=min([self.root, *above], key=lambda root: len(root.parts)))

    def origin(self, path: Path, read: bool = True) -> Origin:
        """Without `read`, only the path is used."""
        site = self.named_sites.get(path) or self._site(path)
        metadata = read_metadata(path) if read else Metadata()
        origin = Origin(site, clock=self.timezone)
        if (gaps := trigger_gaps(path, metadata, read)) is None:
            return replace(origin, time_source=LOST_GAPS)
        time, source = start_time(full_path(path), metadata, self.time_pattern) or (None, "")
        return replace(origin, time=time.isoformat() if time else "", time_source=source, gaps=gaps)

    def _site(self, path: Path) -> str:
        below = full_path(path).parts[len(self.root.parts) : -1]
        # A Song Meter makes a folder named Data, and an AudioMoth can make one for each day.
        if len(below) == 1 and (
            below[0] == "Data" or re.search(r"^(\d{8})/(.*_)?\1_", f"{below[0]}/{path.name}")
        ):
            below = ()
        return clean(below[0] if below else self.root.name) or "site"


def find_recordings(inputs: list[Path], out: Path) -> list[Path]:
    """Each recording once, without the clips that an earlier run saved under the folders searched."""
    found = find_audio(inputs)
    for folder in map(real_path, clip_folders(out)):
        if not any(real_path(path).is_relative_to(folder) for path in inputs):
            found = [path for path in found if not real_path(path).is_relative_to(folder)]
    if not any(map(os.path.lexists, found)):
        raise InputError(f"There are no recordings at {listing(inputs) or 'the paths given'}.")
    return found

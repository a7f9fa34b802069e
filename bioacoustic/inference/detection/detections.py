"""What `detect` gives back."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bioacoustic import console
from bioacoustic.errors import counted, duration, listing

MOST_SPECIES_SHOWN = 20


@dataclass(frozen=True)
class Detections:
    events: pd.DataFrame
    """`file`, `start`, `end`, `label`, `score`, and `time` if any recording's start is known.

    BirdNET's also have `common_name`, and a fitted model's `unfamiliar`.
    These are of the recordings that were given. `detections.csv` also holds
    those of earlier runs.
    """
    thresholds: dict[str, float]
    """The classes that were looked for."""
    searched: int
    """How many recordings were searched, now or by an earlier run."""
    seconds: float
    """How much sound was searched. Digital silence is left out."""
    written: list[Path]
    failed: dict[str, str]
    notes: list[str]
    silent_seconds: float = 0.0
    common_names: dict[str, str] = field(default_factory=dict, repr=False)
    """By label, if the model is BirdNET."""

    def show(self) -> None:
        length = duration(self.seconds)
        console.say(
            f"{counted(len(self.events), 'detection')} in {counted(self.searched, 'recording')}, {length} of audio."
        )
        counts = self.events["label"].value_counts()
        if self.common_names:
            self._show_species(counts)
        else:
            console.show_table(
                ["class", "threshold", "detections"],
                [(name, f"{value:g}", counts.get(name, 0)) for name, value in self.thresholds.items()],
            )
        for note in self.notes:
            console.say(note)
        console.say(f"Wrote {listing(self.written, 5)}.")

    def _show_species(self, counts: pd.Series) -> None:
        shown = [
            (name, self.common_names[name], count) for name, count in counts[:MOST_SPECIES_SHOWN].items()
        ]
        if shown:
            console.show_table(["species", "common name", "detections"], shown)
        rest = f" The table has the {len(shown)} commonest." if len(counts) > len(shown) else ""
        console.say(f"Found {len(counts):,} of the {len(self.thresholds):,} species looked for.{rest}")

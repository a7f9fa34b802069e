"""What `search` gives back."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bioacoustic import console
from bioacoustic.errors import counted, duration, listing


@dataclass(frozen=True)
class Candidates:
    events: pd.DataFrame
    """The rows of `detections.csv`: each class's candidates, the best first."""
    classes: pd.DataFrame
    """By class: `examples`; their `seconds`, `freq_min` and `freq_max`; the `confirmed` and `rejected` that were
    learned from; `birdnet_weight`, from 0 to 1; and `without_birdnet`, the reason if it was not used."""
    searched: int
    """How many recordings were searched, now or by an earlier run."""
    seconds: float
    """How much sound that is. Digital silence is left out."""
    written: list[Path]
    notes: list[str]
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def review_command(self) -> str:
        table = self.written[0]
        return shlex.join(
            ["bioacoustic", "review", str(table.parent if table.stem == "detections" else table)]
        )

    def show(self) -> None:
        console.say(
            f"{counted(len(self.events), 'candidate')} in {counted(self.searched, 'recording')}, "
            f"{duration(self.seconds)} of audio."
        )
        counts = self.events["label"].value_counts()
        console.show_table(
            ["class", "examples", "call", "yes", "no", "candidates", "BirdNET"],
            [
                (
                    label,
                    row.examples,
                    f"{row.seconds:.2g} s, {row.freq_min:,.0f}–{row.freq_max:,.0f} Hz",
                    row.confirmed,
                    row.rejected,
                    f"{counts.get(label, 0):,}",
                    "not used" if row.without_birdnet else f"weight {row.birdnet_weight:.1f}",
                )
                for label, row in self.classes.iterrows()
            ],
        )
        for reason, own in self.classes.groupby("without_birdnet"):
            if reason:
                console.say(f"BirdNET was not used for {listing(own.index)}: {reason}.")
        for note in self.notes:
            console.say(note)
        console.say(f"Wrote {listing(self.written, 5)}.")
        if len(self.events):
            console.say(f"Most candidates are not calls. Listen to the best: {self.review_command}")

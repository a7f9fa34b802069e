"""What is wrong with a data set, found before any training."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bioacoustic import console
from bioacoustic.config.overrides import Overrides, data_settings
from bioacoustic.config.settings import SplitSettings
from bioacoustic.data.baselines import baselines
from bioacoustic.data.defaults import choose_audio_settings
from bioacoustic.data.findings import Finding, findings
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.readers.load import load_clips
from bioacoustic.data.silent_clips import without_silent_clips
from bioacoustic.data.splits import make_folds
from bioacoustic.data.survey import survey
from bioacoustic.errors import InputError

_SHOWN = 10


@dataclass(frozen=True)
class Audit:
    clips: int
    classes: dict[str, int]
    """The number of clips in each class."""
    findings: list[Finding]
    notes: list[str]
    audio: dict[str, Any] | None = None
    """The sample rate, band and window that `fit` would use."""
    folds: dict[str, Any] | None = None
    """`count`, `measures`, `meaning`, `leaks` and `untestable`, for the folds that `fit` would use."""
    headline: str | None = None
    baselines: dict[str, float] | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def show(self) -> None:
        console.say(f"Clips: {self.clips:,}. Classes: {len(self.classes):,}.")
        if self.audio:
            text = "A fit would use {sample_rate:,} Hz, {low_hz:,g}–{high_hz:,g} Hz and {window:g} s windows."
            console.say(text.format(**self.audio))
        for finding in self.findings:
            console.say(f"\n{finding.message}")
            lines = [" = ".join(names) for names in finding.sets] or finding.causes or finding.files
            for line in lines[:_SHOWN]:
                console.say(f"  {line}")
            if len(lines) > _SHOWN:
                console.say(f"  and {len(lines) - _SHOWN:,} more, which --json lists")
        console.say("" if self.findings else "\nNo problems found.\n")
        for note in self.notes:
            console.say(note)
        if self.folds and self.baselines and self.headline:
            console.say(
                f"{self.headline.replace('_', ' ').capitalize()} to beat: "
                f"{self.baselines['majority']:.1%} without the audio, "
                + (
                    f"{self.baselines['length']:.1%} from length alone, "
                    if "length" in self.baselines
                    else ""
                )
                + f"{self.baselines['background']:.1%} from the background noise alone."
            )
            console.say(self.folds["meaning"])


def audit(data: str | Path, overrides: Overrides = ()) -> Audit:
    """Check labelled data. `overrides` are a recipe's `data` keys, such as `data.group=site`."""
    clips, settings = load_clips(data_settings(data, overrides, skip_bad_files=True))
    surveyed = survey(clips, ClipReader(clips, settings.channel))
    found, notes = findings(clips, surveyed), clips.notes + clips.window_notes()
    total, sizes = len(clips), dict(zip(clips.classes, clips.targets.sum(axis=0).tolist(), strict=True))
    if surveyed.table["silent"].iloc[surveyed.readable].all():
        return Audit(total, sizes, found, notes)

    clips, surveyed = clips.select(surveyed.readable), surveyed.select(surveyed.readable)
    clips, sounding = without_silent_clips(clips, surveyed)
    surveyed = surveyed.select(sounding)
    chosen, reasons = choose_audio_settings(settings, clips, surveyed)
    notes += reasons
    audio = chosen.model_dump(include={"sample_rate", "low_hz", "high_hz", "window"})
    try:
        folds = make_folds(clips, surveyed.copies, SplitSettings())
    except InputError as error:
        return Audit(total, sizes, [*found, Finding("no_folds", str(error))], notes, audio)
    described = {name: getattr(folds, name) for name in ("measures", "meaning", "leaks", "untestable")}
    return Audit(
        total,
        sizes,
        found,
        notes + folds.notes,
        audio,
        folds={"count": len(folds.names), **described},
        headline="average_precision" if clips.multilabel else "accuracy",
        baselines=baselines(clips, surveyed, folds),
    )

"""Events as the text that spreadsheets, Raven and Audacity open."""

from collections import Counter
from pathlib import Path

import pandas as pd

from bioacoustic.outputs import shortened
from bioacoustic.storage import csv_text, full_path, is_folder


def raven_text(events: pd.DataFrame, recording: Path, channel: int, band: tuple[float, float]) -> str:
    table = pd.DataFrame(
        {
            "Selection": range(1, len(events) + 1),
            "View": "Spectrogram 1",
            "Channel": channel,
            "Begin Time (s)": events["start"].map("{:.4f}".format),
            "End Time (s)": events["end"].map("{:.4f}".format),
            "Low Freq (Hz)": float(band[0]),
            "High Freq (Hz)": float(band[1]),
            "Label": events["label"].map(_one_line),
            "Confidence": events["score"].map("{:.4f}".format),
            "Begin Path": str(recording.absolute()),
            "File Offset (s)": events["start"].map("{:.4f}".format),
        }
    )
    if "common_name" in events:
        table["Common Name"] = events["common_name"]
    return csv_text(table, "\t")


def audacity_text(events: pd.DataFrame) -> str:
    return "".join(f"{e.start:.6f}\t{e.end:.6f}\t{_one_line(e.label)}\n" for e in events.itertuples())


def _one_line(label: str) -> str:
    return " ".join(label.split())


def output_names(recordings: list[Path], inputs: list[Path]) -> dict[Path, Path]:
    """A distinct relative name for each recording, which mirrors the folders under the inputs."""
    folders = [full_path(path if is_folder(path) else path.parent).parts for path in inputs]
    shared = [*(len(set(level)) == 1 for level in zip(*folders, strict=False)), False].index(False)
    names = {}
    for recording in recordings:
        # With inputs on two Windows drives nothing is shared, and `C:\` becomes the folder `C`.
        parts = full_path(recording).parts[shared:]
        names[recording] = (
            Path(*parts) if shared else Path(parts[0].strip(":\\").replace("\\", "_"), *parts[1:])
        )
    stems = Counter(str(name.with_suffix("")).casefold() for name in names.values())
    for recording, name in names.items():
        alone = stems[str(name.with_suffix("")).casefold()] == 1
        names[recording] = name.with_name(shortened(name.stem if alone else name.name))
    return names

"""Events as the text that spreadsheets, Raven and Audacity open."""

from collections import Counter
from pathlib import Path

import pandas as pd

from bioacoustic.data.results.large_csv import path_text
from bioacoustic.outputs import shortened
from bioacoustic.storage import csv_text, full_path, is_folder


def raven_text(events: pd.DataFrame, recording: Path, channel: int, band: tuple[float, float]) -> str:
    table = pd.DataFrame(
        {
            "Selection": range(1, len(events) + 1),
            "View": "Spectrogram 1",
            "Channel": channel,
            "Begin Time (s)": events["start"].map(_seconds),
            "End Time (s)": events["end"].map(_seconds),
            "Low Freq (Hz)": _edge(events, "freq_min", band[0]),
            "High Freq (Hz)": _edge(events, "freq_max", band[1]),
            "Label": events["label"].map(_one_line),
            "Confidence": events["score"].map("{:.4f}".format),
            "Begin Path": path_text(recording.absolute()),
            "File Offset (s)": events["start"].map(_seconds),
        }
    )
    if "common_name" in events:
        table["Common Name"] = events["common_name"]
    return csv_text(table, "\t")


def audacity_text(events: pd.DataFrame) -> str:
    lines = []
    for event in events.reindex(columns=["start", "end", "label", "freq_min", "freq_max"]).itertuples():
        lines.append(f"{event.start:.6f}\t{event.end:.6f}\t{_one_line(event.label)}\n")
        if event.freq_min <= event.freq_max:  # Audacity's line for a spectral selection.
            lines.append(f"\\\t{event.freq_min:.6f}\t{event.freq_max:.6f}\n")
    return "".join(lines)


def _seconds(value: float) -> str:
    return f"{value:.6f}".removesuffix("00")


def _edge(events: pd.DataFrame, column: str, default: float) -> "pd.Series | float":
    return events[column].astype(float).fillna(default) if column in events else float(default)


def _one_line(label: str) -> str:
    return " ".join(label.split())


def shared_folder(inputs: list[Path]) -> Path:
    """The deepest folder that holds all the inputs. It has no parts if they are on two Windows drives."""
    folders = [full_path(path if is_folder(path) else path.parent).parts for path in inputs]
    shared = [*(len(set(level)) == 1 for level in zip(*folders, strict=False)), False].index(False)
    return Path(*folders[0][:shared])


def output_names(recordings: list[Path], inputs: list[Path]) -> list[str]:
    """A distinct relative name for each recording, which mirrors the folders under the inputs."""
    shared = len(shared_folder(inputs).parts)
    names = []
    for recording in recordings:
        # With inputs on two Windows drives nothing is shared, and `C:\` becomes the folder `C`.
        parts = full_path(recording).parts[shared:]
        names.append(
            str(Path(*parts) if shared else Path(parts[0].strip(":\\").replace("\\", "_"), *parts[1:]))
        )
    stems = Counter(str(Path(name).with_suffix("")).casefold() for name in names)

    def distinct(name: Path) -> str:
        alone = stems[str(name.with_suffix("")).casefold()] == 1
        return str(name.with_name(shortened(name.stem if alone else name.name)))

    return [distinct(Path(name)) for name in names]

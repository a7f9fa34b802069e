"""`predict` and `embed`: one row for each audio file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic import console
from bioacoustic.audio import decode
from bioacoustic.audio.faults import fault_notes
from bioacoustic.audio.files import find_audio
from bioacoustic.audio.windows import Windows
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.inference.clips import run_clips
from bioacoustic.inference.ensemble import ModelSources, Scorer, load_scorer, marks_unfamiliar
from bioacoustic.inference.file_tables import write_table
from bioacoustic.metrics.predictions import score_table
from bioacoustic.models.model import ModelSource, load_model
from bioacoustic.storage import allow_in_tables, check_writable, csv_text, digest
from bioacoustic.tasks.choose import task_for

Audio = str | Path | Iterable[str | Path]

# A file of more windows than this is a recording rather than a clip.
_CLIP_WINDOWS = 10


@dataclass(frozen=True)
class FileTable:
    table: pd.DataFrame
    """A row for each file that could be read. A silent file's row is empty."""
    failed: dict[str, str]
    """Each other file, with the cause."""
    notes: list[str]
    out: Path | None
    """Where the table went. That is a numbered name if the one asked for had to be kept."""

    def show(self) -> None:
        if self.out:
            console.say(f"Wrote {counted(len(self.table), 'row')} to {self.out}")
        else:
            console.say(csv_text(self.table).rstrip("\n"))
        for note in self.notes:
            console.note(f"Note: {note}")


def predict(
    model: ModelSources, audio: Audio, out: str | Path | None = None, channel: decode.Channel | None = None
) -> FileTable:
    """Classify files and folders of clips: `file`, `predicted`, a score per class and `unfamiliar`.

    The table is also written to `out`. A list of models is an ensemble.
    """
    target = _target(out, (".csv",))
    scorer = load_scorer(model)
    channel = checked_channel(channel) or scorer.channel
    lengths: list[int] = []

    def score(clips: Sequence[Windows]) -> np.ndarray:
        lengths.extend(map(len, clips))
        return np.column_stack(scorer.assess_clips(clips))

    files, values, failed, notes = _run(scorer, audio, channel, score, len(scorer.classes) + 1)
    scores, unfamiliar = values[:, :-1], values[:, -1] > 0
    if scorer.data.detects and max(lengths, default=0) > _CLIP_WINDOWS:
        notes.append(
            "This model is a detector, and predict gives one answer for a whole file. "
            "To find each call in long recordings, use `bioacoustic detect`."
        )
    if unfamiliar.any():
        notes.append(
            f"{unfamiliar.sum():,} of {counted(len(files), 'file')} marked unfamiliar: far from all that the "
            "model trained on. Listen before you trust those answers."
        )
    decided = task_for(scorer.data).decide(scores, scorer.thresholds) & ~np.isnan(scores)
    table = score_table(scorer.classes, scores, decided, unfamiliar if marks_unfamiliar(scorer) else None)
    table.insert(0, "file", files)
    return _finish(FileTable(table, failed, notes, target), "predict", scorer, channel)


def embed(
    model: ModelSource, audio: Audio, out: str | Path | None = None, channel: decode.Channel | None = None
) -> FileTable:
    """Each clip's embedding. `out` is a .csv, or a .npz with the arrays `files` and `embeddings`."""
    target = _target(out, (".csv", ".npz"))
    model = load_model(model)
    channel = checked_channel(channel) or model.channel
    width = model.network.embedding_width
    files, embeddings, failed, notes = _run(model, audio, channel, model.embed_clips, width)
    table = pd.DataFrame(embeddings).add_prefix("e")
    table.insert(0, "file", files)
    return _finish(FileTable(table, failed, notes, target), "embed", model, channel)


def _finish(result: FileTable, command: str, model: Scorer, channel: decode.Channel) -> FileTable:
    if not result.out:
        return result
    out, notes = write_table(result.out, result.table, digest(command, model.fingerprint, channel))
    return replace(result, out=out, notes=result.notes + notes)


def _target(out: str | Path | None, suffixes: tuple[str, ...]) -> Path | None:
    """Refuse a bad `out` before the work, not after it."""
    if out is None:
        return None
    if Path(out).suffix.lower() not in suffixes:
        raise InputError(f"--out should end in {' or '.join(suffixes)}, but is {out}.")
    check_writable(target := Path(out).expanduser())
    return target


def _run(
    model: Scorer,
    audio: Audio,
    channel: decode.Channel,
    compute: Callable[[Sequence[Windows]], np.ndarray],
    width: int,
) -> tuple[list[str], np.ndarray, dict[str, str], list[str]]:
    paths = find_audio([audio] if isinstance(audio, str | Path) else audio)
    allow_in_tables(paths)
    if not paths:
        raise InputError(
            f"There are no audio files in {audio if isinstance(audio, str | Path) else listing(audio)}."
        )
    described: dict[Path, decode.AudioInfo] = {}

    def read(row: int) -> tuple[np.ndarray, int]:
        clip = decode.read(paths[row], channel=channel)
        described[paths[row]] = decode.probe(paths[row], channel)
        return clip

    outputs = run_clips(model, len(paths), read, compute)
    failed = {str(paths[row]): cause for row, cause in outputs.failed.items()}
    values = np.array(outputs.values, np.float32).reshape(-1, width)
    values[np.isin(outputs.rows, outputs.silent)] = np.nan
    notes = outputs.notes + fault_notes(described)
    if outputs.silent:
        notes.append(f"{counted(len(outputs.silent), 'silent file has', 'silent files have')} an empty row.")
    return [str(paths[row]) for row in outputs.rows], values, failed, notes

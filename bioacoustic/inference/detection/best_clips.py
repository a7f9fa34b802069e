"""The best detections as audio files, in a folder per class."""

import io
import re
from itertools import count
from pathlib import Path

import pandas as pd

from bioacoustic.audio.decode import Channel, read
from bioacoustic.data.results.large_csv import text_path
from bioacoustic.errors import InputError
from bioacoustic.storage import digest, write_bytes

# Names the detections that a folder of clips was made from. Beside it, `_FINISHED` says that all are there.
_MARK, _FINISHED = ".detections-", ".finished"
_MOST_WINDOWS = 10


def save_best_clips(
    events: pd.DataFrame, names: dict[str, Path], out: Path, per_class: int, window: float, channel: Channel
) -> tuple[Path, dict[str, str]]:
    """Write to `clips`, or `clips-2` and so on if that holds others, which the user may have checked.

    Also gives the recordings that could no longer be read, with the cause.
    """
    from scipy.io import wavfile  # libsndfile would stamp each file with the time of writing.

    best = events.sort_values("score", ascending=False, kind="stable").groupby("label").head(per_class)
    mark = _MARK + digest(
        best[["file", "start", "end", "label", "score"]].to_csv(index=False), window, channel
    )
    folders = (out / ("clips" if number == 1 else f"clips-{number}") for number in count(1))
    folder = next(folder for folder in folders if not folder.exists() or (folder / mark).exists())
    if (folder / _FINISHED).exists():
        return folder, {}
    write_bytes(folder / mark, b"")
    failed = {}
    for rank, event in enumerate(best.itertuples(), start=1):
        middle = (event.start + event.end) / 2
        length = min(max(event.end - event.start, window), _MOST_WINDOWS * window)
        start = max(middle - length / 2, 0)
        try:
            samples, rate = read(text_path(event.file), start, start + length, channel)
        except InputError as error:
            failed[event.file] = f"{error} It was searched, but its clips were not saved."
            continue
        wav = io.BytesIO()
        wavfile.write(wav, rate, samples)
        name = f"{rank:04}_{_safe('_'.join(names[event.file].parts))}_{event.start:.2f}s.wav"
        write_bytes(folder / _safe(event.label) / name, wav.getvalue())
    if not failed:
        write_bytes(folder / _FINISHED, b"")
    return folder, failed


def clip_folders(out: Path) -> list[Path]:
    return [mark.parent for mark in out.glob(f"clips*/{_MARK}*")]


def _safe(text: str) -> str:
    """The text as one file name that every system allows. Text that had to change stays distinct."""
    encoded = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", text).encode(errors="ignore")
    safe = encoded[-150:].decode(errors="ignore").strip(". ")
    reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", safe, re.IGNORECASE)
    return safe if safe == text and not reserved else f"{digest(text)[:4]}_{safe}"

"""Saving what `predict` and `embed` give, so that no earlier row is lost."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.errors import counted
from bioacoustic.outputs import write_result
from bioacoustic.storage import csv_text, from_text_cell, real_path


def write_table(path: Path, table: pd.DataFrame, owner: str) -> tuple[Path, list[str]]:
    """Write a .csv or .npz, adding to the one that `owner` wrote there. Gives where it went, and notes."""
    arrays = path.suffix.lower() == ".npz"
    encode = _npz if arrays else _csv
    notes = []

    def merge(content: bytes) -> bytes | None:
        earlier = _from_npz(content) if arrays else _from_csv(content, table)
        # As the names were written, which for bytes that are not UTF-8 is with escapes.
        names = table["file"] if arrays else map(_escaped, table["file"])
        places = {real_path(name): row for row, name in enumerate(names)}
        rows = np.array([places.get(real_path(name), -1) for name in earlier["file"]], int)
        old, new = (part.select_dtypes("number").to_numpy() for part in (earlier, table))
        if not np.allclose(old[rows >= 0], new[rows[rows >= 0]], rtol=1e-3, atol=1e-3, equal_nan=True):
            return None  # A path now holds other audio.
        if not len(kept := earlier[rows < 0]):
            return encode(table)
        notes.append(f"The table also keeps {counted(len(kept), 'row')} from earlier runs of this model.")
        return encode(pd.concat([kept.set_axis(table.columns, axis=1), table]))

    written, numbered = write_result(path, encode(table), owner, merge)
    return written, notes + numbered


def _escaped(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def _csv(table: pd.DataFrame) -> bytes:
    return csv_text(table).encode("utf-8", "backslashreplace")


def _from_csv(content: bytes, like: pd.DataFrame) -> pd.DataFrame:
    cells = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False).set_axis(like.columns, axis=1)
    numbers = cells[like.select_dtypes("number").columns].replace("", "nan").astype(np.float32)
    marks = cells[like.select_dtypes("bool").columns] == "True"
    texts = cells.drop(columns=[*numbers, *marks]).map(from_text_cell)
    return pd.concat([texts, numbers, marks], axis=1)[like.columns]


def _npz(table: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    embeddings = np.ascontiguousarray(table.drop(columns="file").to_numpy(np.float32))
    np.savez(content, files=np.array(table["file"].tolist(), str), embeddings=embeddings)
    return content.getvalue()


def _from_npz(content: bytes) -> pd.DataFrame:
    with np.load(io.BytesIO(content)) as arrays:
        table = pd.DataFrame(arrays["embeddings"])
        table.insert(0, "file", arrays["files"].tolist())
    return table

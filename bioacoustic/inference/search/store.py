"""What was computed from the recordings. It only grows, and nothing is evicted.

`store.json` has the format's version. Each table is a folder of Arrow IPC files that are written once. A file holds
the rows of several recordings in turn, and its metadata has each one's checksum and number of rows.
"""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from bioacoustic.errors import InputError, first_line
from bioacoustic.storage import read_json, write_bytes, write_json

FORMAT = 1

Columns = dict[str, np.ndarray]
"""Arrays of equal length. `vector` has two dimensions."""

_THREADS = 4


class Store:
    def __init__(self, root: Path) -> None:
        self.root, self._tables = root, dict[str, Table]()
        # Listed first, since another search may be making this store now.
        used = any(not path.name.startswith(".") for path in root.glob("*"))
        if not (about := root / "store.json").exists():
            if used:
                raise InputError(f"{root} holds other files. Give --store a new folder, or a search's store.")
            write_json(about, {"format": FORMAT})
        if (saved := read_json(about)) != {"format": FORMAT}:
            raise InputError(
                f"{about} says {saved}, and this version reads format {FORMAT}. Upgrade bioacoustic."
            )

    def table(self, name: str) -> "Table":
        if name not in self._tables:
            self._tables[name] = Table(self.root / name)
        return self._tables[name]


class Table:
    """Rows are numbered through all the files. A file is open only while it is read, so memory stays flat."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files, self._firsts = folder, list[Path](), [0]
        self._spans: dict[str, tuple[int, int]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what other searches have added."""
        for path in sorted(set(self.folder.glob("*.arrow")) - set(self._files)):
            with _opened(path) as reader:
                self._index(path, json.loads(reader.schema.metadata[b"recordings"]))

    def __contains__(self, checksum: str) -> bool:
        return checksum in self._spans

    def spans(self, checksums: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each recording's first row and number of rows, which is 0 if it is not stored."""
        found = np.array([self._spans.get(checksum, (0, 0)) for checksum in checksums], int).reshape(-1, 2)
        return found[:, 0], found[:, 1]

    def add(self, recordings: Mapping[str, Columns]) -> None:
        if not (new := {key: columns for key, columns in recordings.items() if key not in self}):
            return
        counts = {key: len(next(iter(columns.values()))) for key, columns in new.items()}
        arrays = {name: _array(values) for name, values in joined(new.values()).items()}
        batch = pa.record_batch(arrays, metadata={"recordings": json.dumps(counts)})
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        path = self.folder / f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.arrow"
        write_bytes(path, sink.getvalue())
        self._index(path, counts)

    def columns(self, *names: str) -> Columns:
        parts = []
        for path in self._files:
            with _opened(path) as reader:
                parts.append({name: _values(reader.get_batch(0)[name]).copy() for name in names})
        return joined(parts or [dict.fromkeys(names, np.zeros(0))])

    def take(self, rows: np.ndarray) -> Columns:
        """These rows. There must be at least one."""
        files, taken = np.searchsorted(self._firsts, rows, "right") - 1, Columns()
        for file in np.unique(files):
            places = np.flatnonzero(files == file)
            with _opened(self._files[file]) as reader:
                for name, column in zip(reader.schema.names, reader.get_batch(0).columns, strict=True):
                    values = _values(column)[rows[places] - self._firsts[file]]
                    if name not in taken:
                        taken[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
                    taken[name][places] = values
        return taken

    def dot(self, query: np.ndarray) -> np.ndarray:
        """Every row's vector times `query`: an exact search."""
        products, query = np.empty(self._firsts[-1], np.float32), query.astype(np.float32)

        def fill(path: Path, first: int) -> None:
            with _opened(path, whole=True) as reader:
                vectors = _values(reader.get_batch(0)["vector"])
                np.einsum("ij,j", vectors, query, out=products[first : first + len(vectors)])

        with ThreadPoolExecutor(_THREADS) as threads:
            list(threads.map(fill, self._files, self._firsts))
        return products

    def _index(self, path: Path, counts: Mapping[str, int]) -> None:
        first = self._firsts[-1]
        for checksum, count in counts.items():
            self._spans.setdefault(checksum, (first, count))  # Two runs at once may both have stored it.
            first += count
        self._files.append(path)
        self._firsts.append(first)


def joined(parts: Iterable[Columns]) -> Columns:
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@contextmanager
def _opened(path: Path, whole: bool = False) -> Iterator[pa.ipc.RecordBatchFileReader]:
    """A file is mapped to read a part of it. To read the whole, copying is quicker."""
    try:
        with pa.OSFile(str(path)) if whole else pa.memory_map(str(path)) as source:
            yield pa.ipc.open_file(source)
    except (OSError, KeyError, pa.ArrowInvalid) as error:
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Delete it, and what it held is computed again."
        ) from error


def _array(values: np.ndarray) -> pa.Array:
    return (
        pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if values.ndim > 1
        else pa.array(values)
    )


def _values(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.values.to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy(zero_copy_only=False)

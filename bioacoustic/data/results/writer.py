"""Writing a results folder. `folder.py` describes and reads it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from bioacoustic.data.results.folder import EVENT_COLUMNS, FORMAT, RECORDING_COLUMNS, recording_keys
from bioacoustic.data.results.large_csv import csv_parts
from bioacoustic.data.results.timeline import clock_times, gap_table
from bioacoustic.outputs import OutputFolder
from bioacoustic.storage import digest, full_path, write_bytes

_ROWS_AT_ONCE = 100_000


def write_results(
    folder: OutputFolder,
    owner: str,
    about: Mapping[str, Any],
    recordings: pd.DataFrame,
    detections: pd.DataFrame,
    gaps: pd.DataFrame | None = None,
    candidates: pd.DataFrame | None = None,
    sites: pd.DataFrame | None = None,
    root: Path | None = None,
) -> list[Path]:
    """Write or replace `owner`'s results, and give the paths of `detections.csv` and `recordings.csv`.

    `recordings` has `file` and any other `RECORDING_COLUMNS`. `detections` and `candidates` (those below the
    threshold) have `recording`, a row number in it, `EVENT_COLUMNS` and any others. `timeline.py` describes
    `gaps`, and `read_sites` gives `sites`. `about` must have `kind` and `thresholds`.
    `root` is where the folder was when the recordings were listed, if that is not where it is now.
    """
    recordings, gaps = _completed(recordings), gap_table([]) if gaps is None else gaps
    tables, prefix = folder.state / "tables", digest(owner)[:12]
    stored = {} if sites is None else {"sites": _store(sites.to_parquet(index=False), tables, prefix)}
    for name, table in (("gaps", gaps), ("candidates", candidates)):
        if table is not None and len(table):
            stored[name] = _store(_keyed_parquet(table, recording_keys(recordings)), tables, prefix)
    # Recordings first, so that a reader finds the recording of every detection.
    listed = folder.write_parts(Path("recordings"), ".csv", csv_parts(_in_parts(recordings)), owner)
    shared = bool(recordings["file"].duplicated().any())
    rows = (detection_table(part, recordings, gaps, shared) for part in _in_parts(detections))
    found = folder.write_parts(Path("detections"), ".csv", csv_parts(map(_with_time_text, rows)), owner)
    types = {name: "float64" for name in detections.select_dtypes("number") if name != "recording"}
    types |= dict.fromkeys(["start", "end", "score"], "float64") | dict.fromkeys(
        detections.select_dtypes(bool), "bool"
    )
    manifest = {
        "format": FORMAT,
        "detections": found.name,
        "recordings": listed.name,
        **stored,
        "root": str(full_path(root or folder.root)),
        "types": types,
        "about": {"model": "", "floors": about["thresholds"], "band": None, "common_names": {}, **about},
    }
    folder.write(Path("results"), ".json", json.dumps(manifest, indent=1).encode() + b"\n", owner)
    for path in tables.glob(f"{prefix}-*"):
        if path.name not in stored.values():
            with suppress(OSError):
                path.unlink()
    return [found, listed]


def detection_table(
    detections: pd.DataFrame, recordings: pd.DataFrame, gaps: pd.DataFrame, checksums: bool = False
) -> pd.DataFrame:
    """The columns of `detections.csv`. `checksums` tell apart two recordings that had the same path."""
    rows = detections["recording"].to_numpy(int)
    first = [*EVENT_COLUMNS, *(["common_name"] if "common_name" in detections else [])]
    table = detections[first].reset_index(drop=True)
    table.insert(0, "file", recordings["file"].array[rows])
    if recordings["time"].notna().any():
        table["time"] = clock_times(recordings, gaps, rows, table["start"].to_numpy(float))
    for name in detections.columns.drop(["recording", "file", "time", *first], errors="ignore"):
        table[name] = detections[name].array
    if checksums:
        table["checksum"] = recordings["checksum"].array[rows]
    return table


def _completed(recordings: pd.DataFrame) -> pd.DataFrame:
    table = recordings.reset_index(drop=True)
    table = table.assign(**{name: value for name, value in RECORDING_COLUMNS.items() if name not in table})
    table = table.astype({"time": "datetime64[us]"})
    return table[list(dict.fromkeys([*RECORDING_COLUMNS, *table]))]


def _in_parts(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for first in range(0, max(len(table), 1), _ROWS_AT_ONCE):
        yield table.iloc[first : first + _ROWS_AT_ONCE]


def _with_time_text(table: pd.DataFrame) -> pd.DataFrame:
    """Every time in one spelling, to the millisecond. pandas would choose one for each part."""
    if "time" not in table or table.empty:
        return table
    texts = np.datetime_as_string(table["time"].dt.round("ms").to_numpy(), "ms")
    return table.assign(time=np.where(table["time"].isna(), "", np.char.replace(texts, "T", " ")))


def _keyed_parquet(table: pd.DataFrame, keys: pd.Series) -> bytes:
    """The table with each recording's key in place of its row, in parts that each hold only their own keys."""
    rows = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    sink, schema = pa.BufferOutputStream(), rows.drop_columns("recording").schema
    with parquet.ParquetWriter(sink, schema.append(pa.field("key", pa.large_string()))) as file:
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows.slice(first, _ROWS_AT_ONCE)
            own = pa.array(keys.iloc[part["recording"].to_numpy()], pa.large_string())
            file.write_table(part.drop_columns("recording").append_column("key", own))
    return sink.getvalue().to_pybytes()


def _store(content: bytes, tables: Path, prefix: str) -> str:
    """The name depends on the content, so the last `results.json` stays right until it is replaced."""
    name = f"{prefix}-{sha256(content).hexdigest()[:20]}.parquet"
    write_bytes(tables / name, content)
    return name

"""Reading a results folder.

`results.json` has the format's version and what was searched for, and names the tables. The two CSV files are
read as they stand, so a row that the user deleted or a site that they corrected counts. `writer.py` writes it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from bioacoustic.data.results.large_csv import (
    DISTINCT_TEXT,
    WAY_OUT,
    categorical,
    read_columns,
    return_memory,
)
from bioacoustic.data.results.moved import find_recording
from bioacoustic.data.results.timeline import clock_times, gap_table, sound_stretches
from bioacoustic.errors import InputError, first_line, listing
from bioacoustic.outputs import STATE_FOLDER
from bioacoustic.storage import is_folder, read_json

FORMAT = 1
EVENT_COLUMNS = ["start", "end", "label", "score"]
RECORDING_COLUMNS: dict[str, Any] = {
    "file": "",
    "site": "",
    "time": pd.NaT,
    "utc_offset": np.nan,
    "seconds": 0.0,
    "seconds_searched": 0.0,
    "seconds_silent": 0.0,
    "seconds_skipped": 0.0,
    "channel": "",
    "fault": "",
    "time_source": "",
    "path": "",
    "checksum": "",
    "stamp": "",
}
"""The columns of `recordings.csv`, each with its value where nothing is known."""
EXCERPTS = "checksum_all_channels"
"""A further column where files have several channels. `checksum` is only of the one that was searched."""
WEEK = "birdnet_week"
"""A further column where BirdNET's species changed with the week, and 0 for a recording with no date.

`about["ruled_out"]` then has the weeks in which each class was not looked for.
"""

Chooser = Callable[[pd.DataFrame], Any]
"""Given some candidates, marks those to keep. The others never fill memory together."""

_MANIFEST = re.compile(r"results(?:-(\d+))?\.json")
_RECORDING_TYPES = {
    **{name: pa.float64() for name, value in RECORDING_COLUMNS.items() if isinstance(value, float)},
    **dict.fromkeys(["file", "path", "checksum", "stamp", EXCERPTS], DISTINCT_TEXT),
    "time": pa.timestamp("us"),
    WEEK: pa.int8(),
}


@dataclass(frozen=True)
class Results:
    root: Path
    manifest: dict[str, Any]
    others: tuple[Path, ...] = ()
    """The `detections-N.csv` of other models or settings in the same folder."""

    @property
    def about(self) -> dict[str, Any]:
        """`kind`, `model`, `thresholds` and `floors` by class, `band`, `common_names`, and what else was given."""
        return self.manifest["about"]

    @property
    def detections_path(self) -> Path:
        return self.root / self.manifest["detections"]

    @property
    def recordings_path(self) -> Path:
        return self.root / self.manifest["recordings"]

    def recordings(self) -> pd.DataFrame:
        """Every file that was given, with `RECORDING_COLUMNS`. Text is "" where there is none."""
        return self._recordings.copy(deep=False)

    def stretches(self) -> pd.DataFrame:
        """The sound that was searched: `recording`, `start` and `end` in the file, and `time`."""
        return sound_stretches(self._recordings, self._gaps)

    def gaps(self) -> pd.DataFrame:
        """The silences and skipped stretches, as `timeline.py` describes them."""
        return self._gaps

    def sites(self) -> pd.DataFrame | None:
        """The table of sites that the search was given, as `read_sites` gives it."""
        if "sites" not in self.manifest:
            return None
        with self._stored("sites") as path:
            return pd.read_parquet(path)

    def detections(self, below_threshold: bool | Chooser = False, brief: bool = False) -> pd.DataFrame:
        """The rows of `detections.csv`, and `recording`: their row in `recordings()`. Text is categorical.

        `time` is there if any recording has one. `below_threshold` appends the candidates down to `floors`, or
        only those that it chooses. It also adds `reported`, which is false for them.
        `brief` leaves out `file`, `time` and what was measured, for half the memory.
        """
        types = {name: pa.type_for_alias(kind) for name, kind in self.manifest["types"].items()}
        skipped = {"time", "common_name", *types} - set(EVENT_COLUMNS) if brief else ["time"]
        table = read_columns(self.detections_path, types, ["file", *EVENT_COLUMNS], skipped)
        if table[["start", "end", "score"]].isna().any(axis=None):
            raise InputError(f"{self.detections_path} has a row with no start, end or score. {WAY_OUT}")
        table["recording"] = self._rows_of(table)
        if (lost := table["recording"] < 0).any():
            raise InputError(
                f"{self.detections_path} has detections in {listing(table['file'][lost].unique(), 3)}, which "
                f"{self.recordings_path.name} does not list. Delete those rows too, or restore the recording's row."
            )
        table = table.drop(columns="checksum", errors="ignore")
        table = table[["recording", *EVENT_COLUMNS]] if brief else table.drop(columns="file")
        if below_threshold:
            reported = len(table)
            return_memory()
            if "candidates" in self.manifest:
                chooser = below_threshold if callable(below_threshold) else None
                table = _joined(
                    [table, *self._by_recording("candidates", EVENT_COLUMNS if brief else None, chooser)]
                )
            table["reported"] = np.repeat([True, False], [reported, len(table) - reported])
            return_memory()
        if brief:
            return table
        recordings, rows = self._recordings, table["recording"].to_numpy()
        table.insert(0, "file", categorical(rows, recordings["file"].tolist()))
        if recordings["time"].notna().any():
            table["time"] = clock_times(recordings, self._gaps, rows, table["start"].to_numpy())
        return table

    def audio_path(self, recording: str | Path | int) -> Path:
        """Where a recording is now, given its row or its `file`. Raises `InputError` if it cannot be found."""
        table = self._recordings
        rows = [int(recording)] if isinstance(recording, Integral) else self._rows_by_file.get(str(recording))
        if rows is None:
            raise InputError(f"{self.recordings_path} does not list {recording}.")
        if len(rows) > 1:
            raise InputError(
                f"{recording} has held {len(rows)} different recordings, so its name is not enough."
            )
        return find_recording(table.iloc[rows[0]], Path(self.manifest["root"]), self.root)

    @cached_property
    def _rows_by_file(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, file in enumerate(self._recordings["file"].tolist()):
            rows.setdefault(file, []).append(row)
        return rows

    @cached_property
    def _recordings(self) -> pd.DataFrame:
        table = read_columns(self.recordings_path, _RECORDING_TYPES, RECORDING_COLUMNS)
        return table.astype(dict.fromkeys(table.select_dtypes("category"), str))

    @cached_property
    def _gaps(self) -> pd.DataFrame:
        if "gaps" not in self.manifest:
            return gap_table([])
        return pd.concat(self._by_recording("gaps"), ignore_index=True)

    def _by_recording(
        self, name: str, columns: list[str] | None = None, chooser: Chooser | None = None
    ) -> list[pd.DataFrame]:
        """A stored table in parts, with the rows that its recordings have now: they may have been sorted."""
        parts = []
        with self._stored(name) as path, path.open("rb") as file:
            stored = parquet.ParquetFile(file, read_dictionary=["key"])
            for group, rows in enumerate(_recording_rows(stored, recording_keys(self._recordings))):
                names = columns or [name for name in stored.schema_arrow.names if name != "key"]
                part = (
                    stored.read_row_group(group, names, use_threads=False).to_pandas().assign(recording=rows)
                )
                parts.append(part[(rows >= 0) & (chooser(part) if chooser else True)])
        return parts

    @contextmanager
    def _stored(self, name: str) -> Iterator[Path]:
        try:
            yield self.root / STATE_FOLDER / "tables" / self.manifest[name]
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(
                f"Cannot read the {name} of {self.root} ({first_line(error)}). Copy the whole folder, with "
                f"its hidden {STATE_FOLDER}, or run the same `detect` or `search` command again."
            ) from error

    def _rows_of(self, detections: pd.DataFrame) -> np.ndarray:
        """Each detection's row among the recordings, or -1."""
        files = detections["file"].cat
        if "checksum" not in detections:
            return _positions(self._recordings["file"], files.categories)[files.codes]
        sums = detections["checksum"].cat
        codes, pairs = pd.factorize(files.codes.to_numpy(np.int64) * len(sums.categories) + sums.codes)
        file, checksum = np.divmod(pairs, max(len(sums.categories), 1))
        named = pd.DataFrame({"file": files.categories[file], "checksum": sums.categories[checksum]})
        return _positions(recording_keys(self._recordings), recording_keys(named))[codes]


def open_results(path: str | Path) -> Results:
    """The results in a folder: its first, or those of the `detections-N.csv` that is given."""
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the --out folder of `detect` or `search`.")
    root = path if is_folder(path) else path.parent
    manifests = _manifests(root)
    chosen = next((each for each in manifests if path in (root, root / str(each.get("detections")))), None)
    if chosen is None:
        if is_folder(root / STATE_FOLDER / "searched") and any(root.glob("detections*.csv")):
            raise InputError(
                f"{path} has no list of its recordings: an earlier version wrote it, or it was edited and "
                "replaced. Run the same `detect` command again. It searches no recording twice."
            )
        raise InputError(f"{path} holds no results. Give the --out folder of `detect` or `search`.")
    if chosen["format"] != FORMAT:
        raise InputError(
            f"{path} has results of format {chosen['format']}, and this version reads format {FORMAT}. "
            "Upgrade bioacoustic."
        )
    names = [chosen.get(name, "") for name in ("detections", "recordings", "gaps", "candidates", "sites")]
    if (
        {"about", "types", "root"} - set(chosen)
        or not all(names[:2])
        or any(Path(str(n)).name != n for n in names)
    ):
        raise InputError(f"The results.json in {root} is damaged. {WAY_OUT}")
    others = (root / str(each.get("detections")) for each in manifests if each is not chosen)
    return Results(root, chosen, tuple(filter(Path.exists, others)))


def is_results(path: str | Path) -> bool:
    """Whether this is a folder that `detect` or `search` wrote."""
    return bool(_manifests(Path(path).expanduser()))


def recording_keys(recordings: pd.DataFrame) -> pd.Series:
    """What tells the recordings apart. Two cards can have the same `file`."""
    return recordings["checksum"].astype("str") + " " + recordings["file"].astype("str")


def _manifests(root: Path) -> list[dict[str, Any]]:
    numbered = [
        (int(match[1] or 1), path)
        for path in root.glob("results*.json")
        if (match := _MANIFEST.fullmatch(path.name))
    ]
    found = [read_json(path) for _, path in sorted(numbered)]
    return [each for each in found if isinstance(each, dict) and "format" in each]


def _positions(known: Any, wanted: Any) -> np.ndarray:
    """The place of each wanted value among the known ones, or -1."""
    known, wanted = (pa.array(texts).cast(pa.large_string()) for texts in (known, wanted))
    return compute.index_in(wanted, known).fill_null(-1).to_numpy()


def _recording_rows(stored: parquet.ParquetFile, known: pd.Series) -> list[np.ndarray]:
    """For each row group, the place of each of its keys among the known ones, or -1."""
    keys = stored.read(["key"], use_threads=False)["key"].combine_chunks()
    rows = _positions(known, keys.dictionary)[keys.indices.to_numpy()]
    sizes = [stored.metadata.row_group(group).num_rows for group in range(stored.num_row_groups)]
    return np.split(rows, np.cumsum(sizes)[:-1])


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table with the columns of the first, and with text still categorical."""
    columns = {}
    for name, kind in tables[0].dtypes.items():
        if isinstance(kind, pd.CategoricalDtype):
            parts = [table.pop(name) if name in table else pd.Series("", table.index) for table in tables]
            parts = [part.astype("category") for part in parts]
            every = pd.Index(list(dict.fromkeys(text for part in parts for text in part.cat.categories)))
            parts = [part.cat.set_categories(every) for part in parts]
        else:
            parts = [table.pop(name) if name in table else pd.Series(np.nan, table.index) for table in tables]
        columns[name] = pd.concat(parts, ignore_index=True)  # Each column is freed as it is joined.
    return pd.DataFrame(columns, copy=False)

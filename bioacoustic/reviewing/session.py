"""A results folder while it is being reviewed: what the page asks of it. One thread may use it at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import Channel
from bioacoustic.data.results.folder import Results, open_results
from bioacoustic.data.results.verdicts import CHOSEN, LOG, TABLE, add_verdicts, read_verdicts, unused_notes
from bioacoustic.errors import InputError
from bioacoustic.reviewing.history import History, Occasions
from bioacoustic.reviewing.queues import Queues
from bioacoustic.storage import digest

Mode = Literal["best", "uncertain", "random", "history", "checked"]
Json = dict[str, Any]

_MOST_NEARBY = 500
_FEW_CLASSES = 50
_UNDONE = ("verdict", "chosen", "score", "call_start", "call_end", "freq_min", "freq_max")


@dataclass(frozen=True)
class Source:
    """A recording that the page has been shown. It stays valid when the results are replaced."""

    results: Results
    row: int
    file: str
    checksum: str
    site: str
    channel: Channel

    @property
    def key(self) -> str:
        return digest(self.checksum, self.file)[:16]


class Session:
    def __init__(self, path: Path, occasions: Occasions) -> None:
        self.path, self.occasions = path, occasions
        self.sources: dict[str, Source] = {}
        self._problems: dict[str, str] = {}
        self._load_results()
        self._load_verdicts()

    def refresh(self) -> None:
        """Take in what other programs have written. While a file cannot be read, its last content stands."""
        if _stamp(self._results_files) != self._results_stamp:
            with self._noting("results"):
                self._load_results()
        if _stamp(self._verdict_files) != self._verdicts_stamp:
            self._load_verdicts()

    def catch_up(self) -> None:
        """Write `verdicts.csv` if it is behind, as after a kill or while a spreadsheet held it."""
        if (self.results.root / LOG).exists():
            with suppress(InputError):  # A folder that cannot be written can still be looked at.
                self._note_table(add_verdicts(self.results.root, []))

    def state(self) -> Json:
        if "table" in self._problems:
            self.catch_up()
        self.refresh()
        about, last = self.results.about, self.verdicts[self.verdicts["chosen"] != "drawn"].tail(1)
        mode = next((chosen for chosen in last["chosen"] if chosen in get_args(Mode)), "best")
        names = about.get("common_names") or {}
        classes = [
            {"label": label, "name": names.get(label, label), "detections": self._counts.get(label, 0)}
            for label in self._labels()
        ]
        problems = [
            text
            for name, text in self._problems.items()
            if name != "table" or "verdicts" not in self._problems
        ]
        problems += unused_notes(self.verdicts)
        return {
            "folder": self.path.name,
            "kind": about.get("kind"),
            "classes": classes,
            "last": {"label": last["label"].iloc[0], "mode": mode} if len(last) else None,
            "ranking": digest(self._results_stamp),
            "verdicts": digest(self._verdicts_stamp),
            "problems": problems,
        }

    def class_names(self) -> list[tuple[str, str]]:
        """Every class that a sound may be given, with its common name."""
        about = self.results.about
        labels = dict.fromkeys([*self._labels(), *about["thresholds"]])
        return [(label, (about.get("common_names") or {}).get(label, label)) for label in labels]

    def queue(self, label: str, mode: Mode, count: int) -> Json:
        """The next sounds to hear, and how far the work has come."""
        self.refresh()
        queues = self.queues(label)
        said = queues.verdicts["verdict"].value_counts()
        progress: Json = {name: int(said.get(name, 0)) for name in ("yes", "no", "unsure")}
        progress |= {
            "done": int((queues.reported & (queues.matched >= 0)).sum()),
            "of": int(queues.reported.sum()),
        }
        if mode == "checked":
            heard = queues.verdicts[queues.verdicts["recording"] >= 0][::-1][:count]
            return {
                "items": [self._checked_item(row) for row in heard.to_dict("records")],
                "progress": progress,
            }
        if mode == "history":
            if label not in self._histories:
                self._histories[label] = History(self.results, self.occasions, queues)
            rows, done, cells = self._histories[label].next(count)
            progress |= {"done": done, "of": cells}
        else:
            rows = getattr(queues, mode)(count)
        if mode == "random":
            progress |= {"done": len(queues.sample()), "of": len(queues.scores)}
        items = [self._item(row) for row in queues.detections.iloc[rows].to_dict("records")]
        for item, row in zip(items, rows, strict=True):
            if mode == "random":
                item["score"] = None
            if mode == "history":
                item["cell"] = self._histories[label].name(row)
        return {"items": items, "progress": progress}

    def nearby(self, key: str, label: str, start: float, end: float) -> list[Json]:
        """The boxes of a class's detections and verdicts that reach into this span."""
        self.refresh()
        queues, row = self.queues(label), self._row(self.source(key))
        unheard = queues.reported & (queues.matched < 0) & (queues.detections["recording"].to_numpy() == row)
        heard = queues.verdicts.assign(start=queues.verdicts["call_start"], end=queues.verdicts["call_end"])
        boxes = pd.concat([heard[heard["recording"] == row], queues.detections[unheard].assign(verdict="")])
        boxes = boxes[(boxes["end"] > start) & (boxes["start"] < end)][:_MOST_NEARBY]
        boxes = boxes.rename(columns={"freq_min": "low", "freq_max": "high"})
        return [_known(box) for box in boxes[["start", "end", "low", "high", "verdict"]].to_dict("records")]

    def give(self, verdicts: list[Json]) -> list[Json]:
        """Store verdicts, each with the key of its `recording`. Gives the verdicts that would undo them."""
        self.refresh()
        rows, undo = [], []
        for verdict in verdicts:
            source, queues = self.source(verdict["recording"]), self.queues(verdict["label"])
            span = self._row(source), verdict["start"], verdict["end"]
            # The page is not told the scores of a random sample.
            score = _with_span(queues.detections, *span).get("score", verdict["score"])
            rows.append(verdict | {"file": source.file, "checksum": source.checksum, "score": score})
            earlier = {"verdict": "", "chosen": ""} | _with_span(queues.verdicts, *span)
            undo.append(verdict | {name: earlier.get(name) for name in _UNDONE})
        self._note_table(add_verdicts(self.results.root, rows))
        return undo

    def source(self, key: str) -> Source:
        if key not in self.sources:
            raise InputError("That is not a recording of these results. Load the page again.")
        return self.sources[key]

    def queues(self, label: str) -> Queues:
        if label not in self._queues:
            own = self._detections[(self._detections["label"] == label).to_numpy()].reset_index(drop=True)
            threshold = self.results.about.get("thresholds", {}).get(label)
            even_odds = self.results.about.get("even_odds", {}).get(label)
            self._queues[label] = Queues(label, own, self._recordings, threshold, even_odds)
        if label not in self._up_to_date:
            self._queues[label].update(self.verdicts)
            self._up_to_date.add(label)
        return self._queues[label]

    def _load_results(self) -> None:
        results = open_results(self.path)
        files = [results.detections_path, results.recordings_path, *results.root.glob("results*.json")]
        stamp = _stamp(files)
        self._detections = detections = results.detections(below_threshold=True)
        self._counts = detections["label"][detections["reported"]].value_counts().to_dict()
        self.results, self._recordings = results, results.recordings()
        self._results_files, self._results_stamp = files, stamp
        self._verdict_files = [results.root / TABLE, results.root / LOG]
        self._queues: dict[str, Queues] = {}
        self._histories: dict[str, History] = {}
        self._up_to_date: set[str] = set()
        self._verdicts_stamp: object = None  # The recordings may have other rows now.

    def _load_verdicts(self) -> None:
        self._verdicts_stamp, self._up_to_date = _stamp(self._verdict_files), set()
        notes: list[str] = []
        with self._noting("verdicts"):
            self.verdicts = read_verdicts(self.results, notes=notes)
        if notes:  # It stays in view, because the next verdict writes the table again.
            self._problems["rows"] = " ".join(notes)
        if "verdicts" in self._problems:
            self.verdicts = read_verdicts(self.results, edits=False)

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        self._problems.pop(name, None)
        try:
            yield
        except InputError as error:
            self._problems[name] = str(error)

    def _note_table(self, problem: str) -> None:
        self._problems.pop("table", None)
        if problem:
            self._problems["table"] = (
                f"Your verdicts are saved, but {TABLE} does not show the latest yet. {problem}"
            )

    def _labels(self) -> list[str]:
        """The classes with most detections first. Those with none are listed only for a model with few."""
        model = self.results.about["thresholds"]
        known = [
            *self._counts,
            *self.verdicts["label"].unique(),
            *(model if len(model) <= _FEW_CLASSES else ()),
        ]
        return list(dict.fromkeys(known))

    def _item(self, row: Json) -> Json:
        number = int(row["recording"])
        file, checksum, site, channel = (
            self._recordings[name].iat[number] for name in ("file", "checksum", "site", "channel")
        )
        used: Channel = int(channel) if channel.isdigit() else "mean" if channel == "mean" else "first"
        source = Source(self.results, number, file, checksum, site, used)
        self.sources[source.key] = source
        known = _known({name: row.get(name) for name in ("freq_min", "freq_max", "score")})
        time = None if pd.isna(row.get("time")) else f"{row['time']:%Y-%m-%d %H:%M:%S}"
        times = {name: round(row[name], 6) for name in ("start", "end")}
        return (
            {"recording": source.key, "file": file, "site": site, "time": time, "label": row["label"]}
            | times
            | known
        )

    def _checked_item(self, verdict: Json) -> Json:
        chosen = verdict["chosen"] if verdict["chosen"] in CHOSEN else ""
        said = {name: verdict[name] for name in ("verdict", "call_start", "call_end")}
        return self._item(verdict) | said | {"chosen": chosen}

    def _row(self, source: Source) -> int:
        """The recording's row in the present results, or one that nothing has."""
        if source.results is self.results:
            return source.row
        same = (self._recordings["checksum"] == source.checksum) & (self._recordings["file"] == source.file)
        return int(same.argmax()) if same.any() else len(same)


def _known(row: Json) -> Json:
    return {name: value for name, value in row.items() if not pd.isna(value)}


def _with_span(table: pd.DataFrame, recording: int, start: float, end: float) -> Json:
    """The known cells of the row for this span, if there is one."""
    rows = np.flatnonzero(table["recording"].to_numpy() == recording)
    apart = abs(table["start"].to_numpy()[rows] - start) + abs(table["end"].to_numpy()[rows] - end)
    return _known(table.iloc[rows[apart < 2e-6][-1]].to_dict()) if (apart < 2e-6).any() else {}


def _stamp(paths: list[Path]) -> list[tuple[int, int, int]]:
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return stamps

"""Every recording that one model and search has been run on, so that a second card adds to the first."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from bioacoustic.errors import InputError
from bioacoustic.inference.detection.jobs import Searched
from bioacoustic.storage import digest, file_stamp, read_json, write_json


@dataclass(frozen=True)
class Entry:
    given: str
    """The recording's path as the user wrote it."""
    absolute: str
    real: str
    """With links followed."""
    name: str
    """What its tables and clips are named after."""
    result: Searched
    owner: str = ""
    """Marks its own tables, so that another recording of the same name does not replace them."""

    @property
    def file(self) -> str:
        """A path that is right from the present folder."""
        return self.given if str(Path(self.given).absolute()) == self.absolute else self.absolute

    @property
    def is_present(self) -> bool:
        """Whether the path still holds this recording. Another card may have taken its place."""
        with suppress(OSError):
            return file_stamp(Path(self.absolute)) == self.result.stamp
        return False


@dataclass(frozen=True)
class Ledger:
    owner: str
    """Marks the summaries. It is new if the ledger was lost, so that they are not replaced by shorter ones."""
    earlier: list[Entry]
    """The recordings that only earlier runs were given."""
    current: list[Entry]


@contextmanager
def updated_ledger(path: Path, entries: list[Entry]) -> Iterator[Ledger]:
    """Add these recordings. Other runs on the same ledger wait until the block ends."""
    with FileLock(path.with_suffix(".lock")):
        owner, stored = _read(path)
        ledger = Ledger(owner, *_merged(stored, entries))
        rows = [asdict(entry) for entry in ledger.earlier + ledger.current]
        write_json(path, {"owner": owner, "recordings": rows})
        yield ledger


def _read(path: Path) -> tuple[str, list[Entry]]:
    with suppress(InputError, KeyError, TypeError):
        saved = read_json(path)
        rows = saved["recordings"]
        return saved["owner"], [Entry(**row | {"result": Searched.from_json(row["result"])}) for row in rows]
    return uuid.uuid4().hex, []


def _merged(stored: list[Entry], entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The stored entries that are other recordings, and the new ones under the names that they had."""
    earlier = dict(enumerate(stored))
    matched: dict[int, Entry] = {}
    for stored_key, new_key in ((_place, _place), (_copy, _copy), (_unfinished, _finished)):
        known = {stored_key(entry): index for index, entry in earlier.items()}
        for place, entry in enumerate(entries):
            if place not in matched and (index := known.pop(new_key(entry), None)) is not None:
                matched[place] = earlier.pop(index)
    current = [
        replace(entry, name=old.name, owner=old.owner)
        if (old := matched.get(place))
        else replace(entry, owner=uuid.uuid4().hex)
        for place, entry in enumerate(entries)
    ]
    return list(earlier.values()), current


def _place(entry: Entry) -> str:
    return digest(entry.real, entry.result.audio)


def _copy(entry: Entry) -> str:
    """The same for a recording that was moved, copied or mounted elsewhere."""
    return digest(Path(entry.real).name, entry.result.audio)


def _finished(entry: Entry) -> str:
    return digest(entry.real, entry.result.opening)


def _unfinished(entry: Entry) -> str:
    """A file that was cut short gives way to the whole of it."""
    return _finished(entry) if entry.result.info.truncated else ""

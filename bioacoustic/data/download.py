"""Fetching a public data set from a pinned commit of its repository."""

import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pandas as pd

from bioacoustic import console
from bioacoustic.data.fetch import fetched
from bioacoustic.data.readers.names import without_number
from bioacoustic.data.readers.sheets import read_sheet
from bioacoustic.errors import InputError, listing
from bioacoustic.storage import replacing, write_csv

MAX_BYTES = 10_000_000_000
"""For the archive, and again for what it unpacks to."""
MAX_FILE_BYTES = 200_000_000
MAX_FILES = 20_000

_COLUMNS = ["file", "label", "paper_split"]


@dataclass(frozen=True)
class RemoteDataset:
    repository: str
    commit: str
    recordings: str
    """A regular expression for the recordings' paths, with the groups `split` and `name`."""
    credit: str


DATASETS = {
    "watkins": RemoteDataset(
        repository="https://github.com/gitdevqiang/AnimalSound",
        commit="13ef64a46026af414ddbc1a7f41ae0a5dc1d05af",
        # A name is one plain file name on every system, so nothing can land outside the folder.
        recordings=r'[^/]+/Marine/(?P<split>[a-z]+)data/(?P<name>\w[^/\\<>:"|?*\x00-\x1f]*\.wav)',
        credit=(
            "From the Watkins Marine Mammal Sound Database, recorded and labelled by the Woods Hole "
            "Oceanographic Institution and the New Bedford Whaling Museum, as published by Yang et al. "
            "Credit them, and see their terms before you share the recordings."
        ),
    )
}


def download_dataset(name: str, out: str | Path | None = None) -> Path:
    """Fetch a data set into `out` (default: a folder with its name here), and return its table of clips."""
    dataset = DATASETS[name]
    folder = Path(name if out is None else out).expanduser()
    table = folder / f"{name}.csv"
    if not _is_complete(table):
        clips = _fetch_and_unpack(dataset, folder)
        if not table.exists():
            write_csv(table, clips)
    console.note(f"{dataset.credit} Source: {dataset.repository}")
    return table


def _is_complete(table: Path) -> bool:
    if not table.exists():
        return False
    sheet = read_sheet(table, _COLUMNS)
    if sheet.empty or not set(_COLUMNS) <= set(sheet):
        raise InputError(f"{table} exists, and is not from this download. Choose another --out.")
    return all((table.parent / file).exists() for file in sheet["file"])


def _fetch_and_unpack(dataset: RemoteDataset, folder: Path) -> pd.DataFrame:
    url = f"{dataset.repository}/archive/{dataset.commit}.zip"
    try:
        with fetched(url, folder, MAX_BYTES) as file:
            return _unpack(file, dataset, folder)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"What came from {url} is damaged ({error}). Try again.") from error


def _unpack(file: IO[bytes], dataset: RemoteDataset, folder: Path) -> pd.DataFrame:
    with zipfile.ZipFile(file) as archive:
        members = _recordings(archive, dataset)
        if taken := [name for name, member in members.items() if _differs(folder / name, member)]:
            raise InputError(f"{folder} has other files named {listing(taken)}. Move them, or change --out.")
        for name, member in console.track(members.items(), "Unpacking", len(members)):
            if not (folder / name).exists():
                # Reading a member checks its CRC, and never gives more than its stated size.
                with (
                    replacing(folder / name) as draft,
                    archive.open(member) as source,
                    draft.open("wb") as copy,
                ):
                    shutil.copyfileobj(source, copy)
    rows = [(name, without_number(Path(name).stem), name.split("/")[0]) for name in sorted(members)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _recordings(archive: zipfile.ZipFile, dataset: RemoteDataset) -> dict[str, zipfile.ZipInfo]:
    """The members to unpack, by their path within the folder."""
    source = f"The archive from {dataset.repository}"
    # `git archive` writes the commit into the zip's comment.
    if archive.comment.strip() != dataset.commit.encode():
        raise InputError(f"{source} is not of commit {dataset.commit}, so nothing was unpacked.")
    members = {
        f"{match['split']}/{match['name']}": member
        for member in archive.infolist()
        if (match := re.fullmatch(dataset.recordings, member.filename))
    }
    sizes = [member.file_size for member in members.values()]
    if not sizes:
        raise InputError(f"{source} holds none of the expected recordings.")
    if len(sizes) > MAX_FILES or max(sizes) > MAX_FILE_BYTES or sum(sizes) > MAX_BYTES:
        raise InputError(
            f"{source} is over the limit of {MAX_FILES:,} files, {MAX_FILE_BYTES / 1e6:g} MB each and "
            f"{MAX_BYTES / 1e9:g} GB in all, so nothing was unpacked."
        )
    return members


def _differs(path: Path, member: zipfile.ZipInfo) -> bool:
    return path.exists() and (
        path.stat().st_size != member.file_size or zlib.crc32(path.read_bytes()) != member.CRC
    )

import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bioacoustic import download
from bioacoustic.config.settings import DataSettings
from bioacoustic.data import download as downloading
from bioacoustic.data.download import DATASETS
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.errors import InputError

COMMIT = DATASETS["watkins"].commit
MEMBERS = {
    "Marine/traindata/Killer Whale27.wav": b"first recording",
    "Marine/evaluationdata/Grampus, Risso's Dolphin1.wav": b"second recording",
    "Marine/validationdata/Killer Whale3.wav": b"third recording",
    "Marine/traindata/placeholder": b"\n",
    "Birds/traindata/Crow 2.wav": b"a bird",
}
UNPACKED = [
    "evaluation/Grampus, Risso's Dolphin1.wav",
    "train/Killer Whale27.wav",
    "validation/Killer Whale3.wav",
]


def archive(members=MEMBERS, commit=COMMIT):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.comment = commit.encode()
        for name, data in members.items():
            file.writestr(f"AnimalSound-{commit}/{name}", data)
    return content.getvalue()


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test here talks only to this."""
    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.body, local.status, local.requests = archive(), 200, []
        threading.Thread(target=local.serve_forever, args=[0.01], daemon=True).start()
        here = replace(DATASETS["watkins"], repository=f"http://127.0.0.1:{local.server_port}")
        monkeypatch.setitem(DATASETS, "watkins", here)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield local
        local.shutdown()


def test_the_table_lists_what_was_fetched(server, tmp_path, capsys):
    table = download("watkins")
    assert server.requests == [f"/archive/{COMMIT}.zip"]
    assert files_in(tmp_path / "watkins") == [*UNPACKED, "watkins.csv"]
    assert (table.parent / UNPACKED[1]).read_bytes() == b"first recording"
    clips = read_clips(DataSettings(path=str(table), fold="paper_split")).table
    assert clips["label"].tolist() == ["Grampus, Risso's Dolphin", "Killer Whale", "Killer Whale"]
    assert clips["fold"].tolist() == ["evaluation", "train", "validation"]
    assert "Woods Hole" in capsys.readouterr().err


def test_only_an_incomplete_download_is_fetched_again(server):
    table = download("watkins", "out")
    edited = table.read_bytes().replace(b",Killer Whale,", b",Orca,")
    table.write_bytes(edited)
    download("watkins", "out")
    assert len(server.requests) == 1
    (table.parent / UNPACKED[1]).unlink()
    download("watkins", "out")
    assert files_in(table.parent) == [*UNPACKED, "watkins.csv"]
    assert table.read_bytes() == edited


@pytest.mark.parametrize("name", ["watkins.csv", UNPACKED[1]])
def test_the_users_files_are_never_replaced(tmp_path, name):
    mine = tmp_path / "watkins" / name
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"file,label\na,b\n")
    with pytest.raises(InputError, match="--out"):
        download("watkins")
    assert mine.read_bytes() == b"file,label\na,b\n"
    assert files_in(tmp_path / "watkins") == [name]


def test_nothing_lands_outside_the_folder(server, tmp_path):
    names = ["../../x.wav", "a/../../../x.wav", "a\\..\\..\\..\\x.wav", "C:x.wav"]
    server.body = archive(MEMBERS | {f"Marine/traindata/{name}": b"stray" for name in names})
    download("watkins", "a/b")
    assert files_in(tmp_path) == [f"a/b/{name}" for name in [*UNPACKED, "watkins.csv"]]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (archive(commit="0" * 40), 200, "not of commit"),
        (archive().replace(b"first recording", b"first rec0rding"), 200, "damaged .*CRC"),
        (archive()[:300], 200, "damaged"),
        (b"<html>Sign in</html>", 200, "damaged"),
        (archive({"README.md": b""}), 200, "none of the expected"),
        (b"", 404, "Cannot fetch .*404"),
    ],
    ids=["commit", "flipped", "cut", "page", "other", "absent"],
)
def test_a_bad_download_leaves_nothing(server, tmp_path, body, status, cause):
    server.body, server.status = body, status
    with pytest.raises(InputError, match=cause):
        download("watkins")
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_FILE_BYTES", "MAX_FILES"])
def test_limits(monkeypatch, tmp_path, limit):
    monkeypatch.setattr(downloading, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        download("watkins")
    assert files_in(tmp_path) == []


def test_an_unknown_name():
    with pytest.raises(InputError, match="Did you mean 'watkins'"):
        download("watkin")

import hashlib
import io
import os
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from bioacoustic import InputError, download
from bioacoustic.models import install
from bioacoustic.pipeline.presets import BIRDNET, PERCH, PRESETS

LABELS = "\n".join(f"Genus species{number}_Rüppell's Bird {number}" for number in range(9)).encode()
FILES = {"model": b"the weights", "places": b"where birds live", "labels": LABELS}
INSTALLED = {BIRDNET.files[key]: content for key, content in FILES.items()}


def zipped(files=FILES):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("audio-model.tflite", b"not weights")
        for number, data in enumerate(files.values()):
            archive.writestr(f"../any/name{number}", data)
    return content.getvalue()


def installed():
    return {path.name: path.read_bytes() for path in Path("models").rglob("*") if path.is_file()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        if self.server.length:
            self.send_header("Content-Length", self.server.length)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test here talks only to this. The presets are made of `FILES`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.body, local.status, local.length, local.requests = zipped(), 200, None, 0
        local.url = f"http://127.0.0.1:{local.server_port}/model"
        threading.Thread(target=local.serve_forever, args=[0.01], daemon=True).start()
        for preset in (BIRDNET, PERCH):
            parts = {
                key: replace(part, sizes={hashlib.sha256(FILES[key]).hexdigest(): len(FILES[key])})
                for key, part in preset.parts.items()
            }
            monkeypatch.setitem(PRESETS, preset.name, replace(preset, url=local.url, parts=parts))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BIOACOUSTIC_MODELS", str(tmp_path / "models"))
        monkeypatch.chdir(tmp_path)
        yield local
        local.shutdown()


def test_a_download_states_the_licence_and_is_repeated_only_to_repair(server, capsys):
    assert download("birdnet") == BIRDNET.folder
    assert installed() == INSTALLED and BIRDNET.installed
    assert "CC BY-NC-SA 4.0" in capsys.readouterr().err
    stamp = BIRDNET.file().stat().st_mtime_ns
    download("birdnet")
    assert server.requests == 1 and BIRDNET.file().stat().st_mtime_ns == stamp
    BIRDNET.file().write_bytes(b"the we1ghts")
    download("birdnet")
    assert installed() == INSTALLED


@pytest.mark.parametrize("source", [None, "perch.bin"])
def test_a_model_of_one_file(server, source):
    server.body = FILES["model"]
    Path("perch.bin").write_bytes(FILES["model"])
    download("perch", source=source)
    assert installed() == {"model.onnx": FILES["model"]}


@pytest.mark.parametrize("source", ["card/deep/copy.zip", "card"])
def test_a_local_zip_with_other_line_ends(server, source):
    Path("card/deep").mkdir(parents=True)
    Path("card/broken.zip").write_bytes(zipped()[:99])
    labels = b"\xef\xbb\xbf" + LABELS.replace(b"\n", b"\r\n") + b"\r\n"
    Path("card/deep/copy.zip").write_bytes(zipped(FILES | {"labels": labels}))
    download("birdnet", source=source)
    assert installed() == INSTALLED and not server.requests


def test_birdnets_real_files_are_found_in_a_folder(server, birdnet_files, birdnet_folder, monkeypatch):
    monkeypatch.setitem(PRESETS, "birdnet", replace(BIRDNET, url=server.url))
    download("birdnet", source=birdnet_files.parent)
    assert installed() == {path.name: path.read_bytes() for path in (birdnet_folder / "birdnet").iterdir()}


@pytest.mark.parametrize("source", [None, "copy.zip"])
@pytest.mark.parametrize(
    ("body", "missing"),
    [
        (zipped(FILES | {"places": b""}), "meta-model.tflite"),
        (zipped(FILES | {"labels": LABELS.replace(b"1", b"2")}), "labels/en_us.txt"),
        (zipped().replace(b"the weights", b"the we1ghts"), "audio-model.tflite"),
        (zipped()[:200], "audio-model.tflite, meta-model.tflite, labels/en_us.txt"),
        (b"", "audio-model.tflite, meta-model.tflite, labels/en_us.txt"),
    ],
    ids=["partial", "other", "flipped", "cut", "empty"],
)
def test_a_bad_source_installs_nothing(server, source, body, missing):
    server.body = body
    Path("copy.zip").write_bytes(body)
    with pytest.raises(InputError, match=f"no intact copy of BirdNET 2.4's {missing}, under any name"):
        download("birdnet", source=source)
    assert not installed()


@pytest.mark.parametrize(
    ("status", "length", "cause"),
    [(403, None, "Cannot fetch .*403"), (200, 9999, "Cannot fetch")],
)
def test_a_failed_download_points_to_from(server, status, length, cause):
    server.status, server.length = status, length
    with pytest.raises(InputError, match=f"{cause}.* download birdnet --from PATH"):
        download("birdnet")
    assert not installed()


@pytest.mark.parametrize("limit", ["MAX_DOWNLOAD_BYTES", "MAX_HASHED_BYTES"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(install, limit, 20)
    with pytest.raises(InputError, match="over the limit"):
        download("birdnet")
    assert not installed()


def test_a_full_disk_leaves_nothing(monkeypatch):
    room = [None, None]

    def fsync(_):
        if not room:
            raise OSError("No space left")
        room.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match=r"Cannot write .*No space left"):
        download("birdnet")
    assert not installed()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("birdnet", {"source": "absent"}, "no file or folder absent"),
        ("birdnet", {"out": "here"}, "BIOACOUSTIC_MODELS"),
        ("watkins", {"source": "."}, "--from is for models"),
        ("BirdNet", {}, "Did you mean 'birdnet'"),
    ],
)
def test_wrong_arguments(server, name, arguments, message):
    with pytest.raises(InputError, match=message):
        download(name, **arguments)
    assert not server.requests

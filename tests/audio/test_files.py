import os

import pytest

from bioacoustic.audio.decode import probe
from bioacoustic.audio.files import find_audio
from bioacoustic.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


def test_recordings_are_found_among_junk(tmp_path):
    wanted = touch(tmp_path, "a/deep/B.WAV", "a/x.Flac", "b.wav/Risso's, é.mp3", "c.wac")
    touch(tmp_path, "a/._x.wav", ".DS_Store", "CONFIG.TXT", ".Trashes/x.wav", "__MACOSX/x.wav", "wav")
    assert find_audio([tmp_path]) == wanted


def test_named_files_are_kept_once_even_if_missing(tmp_path):
    (found,) = touch(tmp_path, "a.wav")
    missing = tmp_path / "gone.wav"
    assert find_audio([missing, str(found), tmp_path]) == [found, missing]


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "disk/a.wav", "data/notes.txt")
    try:
        (tmp_path / "data/whale").symlink_to(tmp_path / "disk", target_is_directory=True)
        (tmp_path / "disk/back").symlink_to(tmp_path / "data", target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot make links")
    assert find_audio([tmp_path / "data"]) == [tmp_path / "data/whale/a.wav"]


def test_what_is_linked_is_found_once_under_its_own_name(tmp_path):
    wanted = touch(tmp_path, "z/2024/a.wav")
    try:
        (tmp_path / "latest").symlink_to(tmp_path / "z/2024", target_is_directory=True)
        (tmp_path / "best.wav").symlink_to(wanted[0])
        (tmp_path / "self").symlink_to(tmp_path / "self")
    except OSError:
        pytest.skip("this account cannot make links")
    assert find_audio([tmp_path]) == find_audio([tmp_path / "latest", tmp_path / "z"]) == wanted


def test_a_folder_that_cannot_be_listed_fails_alone(tmp_path, monkeypatch):
    good, hidden = touch(tmp_path, "a.wav", "locked/b.wav")
    scandir = os.scandir

    def refusing(path):
        if path == hidden.parent:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert find_audio([tmp_path]) == [good, hidden.parent]
    with pytest.raises(InputError, match="locked: Permission denied"):
        probe(hidden.parent)

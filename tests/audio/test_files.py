import pytest

from bioacoustic.audio.files import find_audio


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

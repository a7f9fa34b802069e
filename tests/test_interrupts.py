import gc
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from bioacoustic.interrupts import children_ignore_interrupts, interruptible

COMMAND = """
import signal, time, bioacoustic, bioacoustic.cli

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def cache(clear):
    Garbage()
    time.sleep(30)
    print("went on")

bioacoustic.cache = cache
bioacoustic.cli.main()
"""


class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def usual_handler():
    """A background job starts with Ctrl-C ignored."""
    before, hook = signal.signal(signal.SIGINT, signal.default_int_handler), sys.unraisablehook
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler and sys.unraisablehook is hook


@pytest.mark.parametrize("seconds", [0, 30])
def test_ctrl_c_in_a_finalizer_stops_the_work(seconds, capfd):
    waited = []
    with pytest.raises(KeyboardInterrupt), interruptible(), interruptible():
        Garbage()
        gc.collect(0)
        if seconds:
            waited.append(threading.Event().wait(seconds))
    assert not waited and not capfd.readouterr().err


def test_ctrl_c_that_a_library_turns_into_another_error_is_still_ctrl_c():
    with pytest.raises(KeyboardInterrupt), interruptible():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        raise ImportError
    with pytest.raises(ImportError), interruptible():
        raise ImportError


def test_a_command_stops_without_a_word():
    done = subprocess.run([sys.executable, "-c", COMMAND, "cache"], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, b"", b"")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal masks")
def test_a_worker_that_is_still_starting_gets_no_ctrl_c():
    with children_ignore_interrupts():
        subprocess.run(
            [sys.executable, "-c", "import signal; signal.raise_signal(signal.SIGINT)"], check=True
        )

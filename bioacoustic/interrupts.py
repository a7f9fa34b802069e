"""Making sure that Ctrl-C stops the work, wherever it lands."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

REPEAT_SECONDS = 0.05


@contextmanager
def interruptible() -> Iterator[None]:
    """After a Ctrl-C, this block or decorated function ends with KeyboardInterrupt.

    Python prints and discards an interrupt that lands in a `__del__`, and some libraries turn one into
    another error. A program that has its own handler for Ctrl-C keeps it.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed, ended, usual_hook = False, threading.Event(), sys.unraisablehook

    def on_signal(*_: Any) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def on_discarded(discarded: Any) -> None:
        nonlocal pressed
        if issubclass(discarded.exc_type, KeyboardInterrupt):
            pressed = True
            # Raised here, it would be discarded again. A `threading.Thread` would make this hook wait.
            _thread.start_new_thread(_interrupt_again, (ended,))
        else:
            usual_hook(discarded)

    try:
        sys.unraisablehook = on_discarded
        signal.signal(signal.SIGINT, on_signal)
        yield
    except Exception as error:
        if pressed:
            raise KeyboardInterrupt from error
        raise
    finally:
        ended.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual_hook
    if pressed:
        raise KeyboardInterrupt


def _interrupt_again(ended: threading.Event) -> None:
    if ended.wait(REPEAT_SECONDS):
        return
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:  # A real signal also wakes a thread that is waiting.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def children_ignore_interrupts() -> Iterator[None]:
    """A process started within this does not get Ctrl-C, not even while it imports its modules."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

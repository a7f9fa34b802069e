"""Everything that reaches the terminal. Text is never read as markup, because it may be the user's."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

T = TypeVar("T")

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=stderr,
    transient=True,
    redirect_stdout=False,
)


def say(text: str = "") -> None:
    """Print part of a result."""
    stdout.print(text, soft_wrap=True)


def warn(text: str) -> None:
    """Print the part of a result that must not be missed."""
    stdout.print(f"\nWARNING: {text}", style="bold red", soft_wrap=True)


def note(text: str) -> None:
    """Print something about the work that is not its result."""
    stderr.print(text, soft_wrap=True)


@functools.cache
def note_once(text: str) -> None:
    note(text)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    # A pipe or a log has no width to fit.
    console = stdout if stdout.is_terminal else Console(markup=False, highlight=False, emoji=False, width=240)
    console.print(table)


def hide_progress() -> None:
    """Draw no progress bars. Those of several workers would overwrite each other."""
    _bars.disable = True


@contextmanager
def progress(description: str, total: float | None) -> Iterator["Bar"]:
    """A bar with the time left. Bars nest, and are drawn only on a terminal."""
    bar = Bar(description, total)
    try:
        yield bar
    finally:
        bar.close()


def track(items: Iterable[T], description: str, total: float | None) -> Iterator[T]:
    with progress(description, total) as bar:
        for item in items:
            yield item
            bar.advance()


class Bar:
    def __init__(self, description: str, total: float | None) -> None:
        self._task = _bars.add_task(description, total=total)
        if stderr.is_terminal:
            _bars.start()

    def advance(self, amount: float = 1) -> None:
        _bars.advance(self._task, amount)

    def close(self) -> None:
        _bars.remove_task(self._task)
        if stderr.is_terminal and not _bars.tasks:
            _bars.stop()

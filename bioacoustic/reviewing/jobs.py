"""The commands that the page's buttons run, each in a process of its own."""

import codecs
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from bioacoustic.data.results.folder import Results
from bioacoustic.errors import InputError

_KEPT_LINES = 200
_TERMINAL = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z]|\r?\n|\r)")


class Job:
    """A `bioacoustic` command, with its output as a terminal would show it."""

    def __init__(self, name: str, words: list[str], folder: Path) -> None:
        self.name, self.words, self.folder = name, words, folder
        self._lines, self._started, self._seconds, self._stopped = [""], time.monotonic(), 0.0, False
        # Progress bars are drawn only for a terminal. -P keeps the folder's own files from being imported.
        terminal = {
            "FORCE_COLOR": "1",
            "NO_COLOR": "1",
            "TERM": "xterm",
            "COLUMNS": "110",
            "PYTHONIOENCODING": "utf-8",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "bioacoustic", *words],
            cwd=folder,
            env=os.environ | terminal,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self._reader.is_alive()

    def state(self) -> dict[str, Any]:
        ended = "stopped" if self._stopped else "failed" if self._process.returncode else "done"
        return {
            "name": self.name,
            "status": "running" if self.running else ended,
            "command": shlex.join(["bioacoustic", *self.words]),
            "folder": str(self.folder),
            "seconds": round(self._seconds or time.monotonic() - self._started),
            "output": "\n".join(self._lines).strip("\n"),
        }

    def stop(self) -> None:
        """Both commands resume from where they were stopped."""
        if self.running:
            self._stopped = True
            self._process.terminate()
            self._reader.join(10)

    def _read(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        assert self._process.stdout
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), 2**16):
                self._lines = shown_lines(self._lines, decoder.decode(chunk))[-_KEPT_LINES:]
        self._process.wait()
        self._seconds = time.monotonic() - self._started


def shown_lines(lines: list[str], output: str) -> list[str]:
    """The lines after this output. A progress bar redraws itself by erasing lines and moving up."""
    lines = list(lines)
    for part in _TERMINAL.split(output):
        if part.endswith("\n"):
            lines.append("")
        elif part == "\x1b[2K":
            lines[-1] = ""
        elif part == "\x1b[1A" and len(lines) > 1:
            lines.pop()
        elif not _TERMINAL.fullmatch(part):
            lines[-1] += part
    return lines


def fit_job(results: Results) -> Job:
    """The run goes to `runs/` in the results folder. It learns from the channel that was searched."""
    channels = set(results.recordings()["channel"]) - {""}
    channel = [f"data.channel={channels.pop()}"] if len(channels) == 1 and channels != {"1"} else []
    return Job("fit", ["fit", "detector", "data.path=.", *channel], results.root)


def search_job(results: Results) -> Job:
    """The search that wrote these results, into the folder where they are now."""
    words = [str(word) for word in results.about.get("again") or ()]
    if words[:1] != ["search"]:
        raise InputError("Only the results of `search` can be ranked again. Fit a detector instead.")
    # The folder may be someone else's, and these run their code or send them audio.
    if any(word.startswith(("--plugin", "--cluster")) for word in words):
        raise InputError(
            f"This search uses a plugin or a cluster, so run it yourself: bioacoustic {shlex.join(words)}"
        )
    out = results.detections_path if results.others else results.root
    return Job("search", [*words, "--out", str(out)], results.root)

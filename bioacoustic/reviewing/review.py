"""`review`: check detections by ear and eye, in a page that only this computer can open."""

import socket
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

import pandas as pd
import uvicorn

from bioacoustic import console
from bioacoustic.data.results.occasions import DAY_START, OCCASION
from bioacoustic.data.results.thresholds import Thresholds
from bioacoustic.data.results.verdicts import TABLE, VERDICTS, read_verdicts
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.reviewing.estimates import PrecisionEstimate, precision_estimates
from bioacoustic.reviewing.history import Occasions
from bioacoustic.reviewing.server import Server
from bioacoustic.reviewing.session import Session


class Review:
    """The page of a results folder, and what has been found there."""

    def __init__(self, session: Session, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"Cannot use port {port}: {cause}. Leave out --port to take a free one."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each answer waits 40 ms.
        self._session, self._server = session, Server(session, listener.getsockname()[1])
        self.url = self._server.url
        """The page's address, with its token."""
        settings = uvicorn.Config(
            self._server.app, log_config=None, access_log=False, ws="none", lifespan="off"
        )
        self._uvicorn = uvicorn.Server(settings)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()

    @property
    def verdicts(self) -> pd.DataFrame:
        return read_verdicts(self._session.results)

    @property
    def estimates(self) -> dict[str, PrecisionEstimate]:
        return precision_estimates(self._session.results)

    def wait(self) -> None:
        """Serve the page until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                time.sleep(0.2)
        self.stop()

    def stop(self) -> None:
        """Close the page's server, and stop a command that it started."""
        self._server.stop()
        self._uvicorn.should_exit = True
        self._thread.join(10)
        with self._server.lock:
            self._session.catch_up()
            self._session.refresh()

    def show(self) -> None:
        verdicts = self.verdicts
        console.say(f"\n{counted(len(verdicts), 'verdict')} in {self._session.results.root / TABLE}")
        if len(verdicts):
            counts = pd.crosstab(verdicts["label"], verdicts["verdict"]).reindex(
                columns=VERDICTS, fill_value=0
            )
            console.show_table(["class", *VERDICTS], counts.itertuples())
        for estimate in self.estimates.values():
            console.say(f"\n{estimate.methods()}")


def review(
    folder: str | Path,
    port: int | None = None,
    browser: bool = True,
    sites: str | Path | None = None,
    occasion: str | int = OCCASION,
    day_start: str | int = DAY_START,
    wait: bool = True,
    threshold: Thresholds | None = None,
) -> Review:
    """Serve the page for the results of `detect` or `search` until Ctrl-C, or without `wait` until `.stop()`.

    `folder` may also be one of its `detections-N.csv`. For histories, `sites`, `occasion`, `day_start` and
    `threshold` are as for `summarize`.
    """
    session = Session(Path(folder).expanduser().absolute(), Occasions(sites, occasion, day_start, threshold))
    session.occasions.check(session.results)
    session.catch_up()
    page = Review(session, port or 0)
    console.say(f"Review at {page.url}")
    if others := [path.name for path in session.results.others]:
        console.note(
            f"This shows {session.results.detections_path.name}. For other results, give {listing(others)}."
        )
    if wait:
        console.note("Each verdict is saved as you give it. Press Ctrl-C here when you have finished.")
    if browser:  # In a thread, because opening some browsers returns only when they are closed.
        threading.Thread(target=webbrowser.open, args=(page.url,), daemon=True).start()
    if wait:
        page.wait()
    return page

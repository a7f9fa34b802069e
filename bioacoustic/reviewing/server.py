"""The page's web application. Everything is under `/TOKEN/`, and answers only the page itself."""

import json
import secrets
import threading
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field

from bioacoustic.data.clips import BACKGROUND, IGNORE
from bioacoustic.data.readers.names import clean
from bioacoustic.errors import InputError
from bioacoustic.reviewing.jobs import Job, fit_job, search_job
from bioacoustic.reviewing.precision import precision_report
from bioacoustic.reviewing.session import Mode, Session
from bioacoustic.reviewing.sounds import Box, Excerpt, excerpt, picture, playback

MAX_QUEUE = 5000
MAX_BODY_BYTES = 1_000_000

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}

Amount = Annotated[float, Field(ge=0, le=1e9)]


class Span(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    recording: str
    start: Amount
    end: Amount
    freq_min: Amount | None = None
    freq_max: Amount | None = None


class View(Span):
    zoom: Annotated[float, Field(ge=0.25, le=1024)] = 1
    whole_band: bool = False
    faster: Annotated[float, Field(ge=1 / 16, le=16)] = 1
    """Times the speed that suits the call's band."""


class Verdict(Span):
    label: Annotated[str, Field(min_length=1, max_length=500)]
    verdict: Literal["yes", "no", "unsure", ""]
    chosen: Literal["best", "uncertain", "random", "history", "drawn", ""]
    call_start: Amount | None = None
    call_end: Amount | None = None
    score: float | None = None


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # As ASCII: a file's name need not be valid text.
        return json.dumps(content, allow_nan=False).encode()


class Server:
    def __init__(self, session: Session, port: int) -> None:
        self.session, self.token = session, secrets.token_urlsafe(24)
        self.hosts = [f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")]
        self.url = f"http://{self.hosts[0]}/{self.token}/"
        self.job: Job | None = None
        self.lock = threading.Lock()

        self.app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
        self.app.middleware("http")(self._guard)
        self.app.exception_handler(InputError)(lambda _, error: Json({"error": str(error)}, 400))
        api = APIRouter(prefix=f"/{self.token}/api")
        for route in (
            self.state,
            self.classes,
            self.queue,
            self.nearby,
            self.precision,
            self.picture,
            self.sound,
        ):
            api.get(f"/{route.__name__}")(route)
        for action in (self.verdicts, self.start, self.stop):
            api.post(f"/{action.__name__}")(action)
        self.app.include_router(api)
        self.app.mount(f"/{self.token}", StaticFiles(directory=Path(__file__).with_name("static"), html=True))

    async def _guard(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        path = request.scope["path"]
        token = path[1:].partition("/")[0].encode(errors="replace")
        own_page = origin == f"http://{host}" or (origin is None and request.method in ("GET", "HEAD"))
        if host not in self.hosts or not own_page or not secrets.compare_digest(token, self.token.encode()):
            return PlainTextResponse(
                "Open the whole address that `bioacoustic review` printed.", 403, _HEADERS
            )
        if (
            request.method == "POST"
            and int(request.headers.get("content-length", MAX_BODY_BYTES)) >= MAX_BODY_BYTES
        ):
            return Json(
                {"error": f"A request must state its length, and be under {MAX_BODY_BYTES:,} bytes."}, 413
            )
        response = await answer(request)
        response.headers.update(_HEADERS)
        if response.status_code == 200 and (kind := _TYPES.get(Path(path).suffix)):
            response.headers["Content-Type"] = (
                f"{kind}; charset=utf-8"  # Windows may call a script plain text.
            )
        return response

    def state(self) -> Response:
        with self.lock:
            return Json(self.session.state() | {"job": self.job and self.job.state()})

    def classes(self) -> Response:
        with self.lock:
            return Json(self.session.class_names())

    def queue(self, label: str, mode: Mode, count: Annotated[int, Query(ge=1, le=MAX_QUEUE)]) -> Response:
        with self.lock:
            return Json(self.session.queue(label, mode, count))

    def nearby(self, recording: str, label: str, start: float, end: float) -> Response:
        with self.lock:
            return Json(self.session.nearby(recording, label, start, end))

    def precision(
        self,
        label: str,
        threshold: Annotated[float | None, Query(ge=-1e9, le=1e9)] = None,
        wanted: Annotated[float, Query(gt=0, le=1)] = 0.9,
    ) -> Response:
        with self.lock:
            self.session.refresh()
            return Json(precision_report(self.session.queues(label), threshold, wanted))

    def picture(self, view: Annotated[View, Query()]) -> Response:
        sound = self._excerpt(view)
        return Response(picture(sound), 200, {"X-About": json.dumps(asdict(sound.view))}, "image/jpeg")

    def sound(self, view: Annotated[View, Query()]) -> Response:
        sound = self._excerpt(view)
        speed = sound.speed * view.faster
        content, (start, end) = playback(sound, speed)
        about = json.dumps({"start": start, "end": end, "speed": speed})
        return Response(content, 200, {"X-About": about}, "audio/wav")

    def verdicts(self, verdicts: list[Verdict]) -> Response:
        rows = [verdict.model_dump() | {"label": clean(verdict.label)} for verdict in verdicts]
        if any(row["chosen"] == "drawn" and row["label"].lower() in (BACKGROUND, IGNORE) for row in rows):
            raise InputError(f"`{BACKGROUND}` and `{IGNORE}` are not classes. Answer No or Unsure instead.")
        with self.lock:
            return Json({"undo": self.session.give(rows)})

    def start(self, name: Literal["fit", "search"]) -> Response:
        with self.lock:
            if self.job and self.job.running:
                raise InputError(f"`{self.job.name}` is still running. Wait for it, or stop it.")
            self.session.refresh()
            if name == "fit" and not {"yes", "no"} <= set(self.session.verdicts["verdict"]):
                raise InputError(
                    "A detector learns from calls and from false alarms. Give some yeses and noes first."
                )
            self.job = {"fit": fit_job, "search": search_job}[name](self.session.results)
            return Json(self.job.state())

    def stop(self) -> Response:
        if self.job:
            self.job.stop()
        return Json(self.job and self.job.state())

    def _excerpt(self, view: View) -> Excerpt:
        """Needs no lock, so that a picture never waits for a verdict to be written."""
        source = self.session.source(view.recording)
        band = source.results.about.get("band") or ()
        if view.freq_min is not None and view.freq_max is not None:
            band = (view.freq_min, view.freq_max)
        call = Box(view.start, max(view.end, view.start), *band)
        return excerpt(
            source.results.audio_path(source.row), source.channel, call, view.zoom, view.whole_band
        )

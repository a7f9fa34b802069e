"""One recording's share of a `detect` run, saved as soon as it is done so that a killed run resumes."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

from bioacoustic import console
from bioacoustic.audio.decode import probe
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.search import Search, search_recording
from bioacoustic.inference.model import Model, load_model
from bioacoustic.storage import digest, read_json, write_json

# Raise this when the same model and settings would give other events.
_VERSION = 1
EVENT_COLUMNS = ["start", "end", "label", "score"]


@dataclass(frozen=True)
class Searched:
    """What one recording gave."""

    events: list[tuple[float, float, str, float]] = field(default_factory=list)
    """Rows of `EVENT_COLUMNS`."""
    seconds: float = 0.0
    sample_rate: int = 0
    truncated: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Job:
    recording: Path
    model: Model | Path
    """Workers get a path: weights are too large to send with every recording, and may be on a GPU."""
    fingerprint: str
    search: Search
    state: Path

    @property
    def _saved(self) -> Path:
        return self.state / "searched" / f"{digest(self.recording)}.json"

    def _key(self) -> str:
        # Not the content: resuming must not read terabytes again.
        status = self.recording.stat()
        audio = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return digest(_VERSION, self.fingerprint, asdict(self.search), audio)

    def finished(self) -> Searched | None:
        """The saved result, if it is whole and is for this audio, model and search."""
        with suppress(InputError, OSError, KeyError, TypeError):
            saved = read_json(self._saved)
            if saved["key"] == digest(self._key(), saved["result"]):
                return Searched(**saved["result"])
        return None

    def run(self) -> Searched:
        model = _load(self.model, self.fingerprint) if isinstance(self.model, Path) else self.model
        try:
            info, key = probe(self.recording), self._key()
            with console.progress(f"Seconds of {self.recording.name}", round(info.seconds)) as bar:
                hits = search_recording(model, self.recording, self.search, bar.advance)
        except InputError as error:
            return Searched(failure=str(error))
        except OSError as error:
            return Searched(failure=f"Cannot read {self.recording}: {error.strerror}.")
        events = [
            (round(event.start, 4), round(event.end, 4), label, round(event.score, 4))
            for label in self.search.thresholds
            for event in hits.events(label)
        ]
        result = Searched(sorted(events), info.seconds, info.sample_rate, info.truncated)
        write_json(self._saved, {"key": digest(key, asdict(result)), "result": asdict(result)})
        return result


@lru_cache(maxsize=1)
def _load(path: Path, fingerprint: str) -> Model:
    model = load_model(path)
    if model.fingerprint != fingerprint:
        raise InputError(f"{path} changed while it was in use. Run the command again.")
    return model

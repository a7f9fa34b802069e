"""Names to components. Built-ins and plugins arrive through the same decorator."""

import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
import traceback
import typing
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, create_model

from bioacoustic import console
from bioacoustic.config.settings import Section
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.errors import InputError, cause_of, suggest
from bioacoustic.sources import Sources

SLOTS = (
    "frontend",
    "encoder",
    "head",
    "classifier",
    "augmentation",
    "loss",
    "optimizer",
    "scheduler",
    "callback",
)
ENTRY_POINT_GROUP = "bioacoustic.plugins"
BUILT_IN = "built in"
_BUILT_IN_MODULE = "bioacoustic.built_in"
_PACKAGE = Path(__file__).parent

Spec = dict[str, Any]
"""A component as a recipe gives it: `name` and its arguments."""
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Entry:
    slot: str
    name: str
    cls: Any
    origin: str
    sources: Sources | None
    """The files that the component came with, as they were when it was imported."""

    @functools.cached_property
    def code(self) -> str:
        """A digest of the component's code."""
        if self.origin == BUILT_IN:
            return built_in_code()
        # Code typed into a notebook or piped to Python has no file to watch, so its cache is not trusted later.
        return self.sources.code_digest() if self.sources else uuid.uuid4().hex

    def has_code(self, stored: object) -> bool:
        """Whether the digest in a saved model is of this code. Older models hold one of the files' bytes."""
        return bool(self.sources and stored == self.sources.bytes_digest()) or stored == self.code

    @property
    def takes_context(self) -> bool:
        """Only a Lightning callback may do without."""
        return not _is_lightning_callback(self.cls) or "context" in inspect.signature(self.cls).parameters

    @functools.cached_property
    def schema(self) -> type[BaseModel]:
        """The constructor's arguments, less the context that the framework passes."""
        hints = typing.get_type_hints(self.cls.__init__, include_extras=True)
        fields: dict[str, Any] = {
            name: (hints.get(name, Any), ... if argument.default is argument.empty else argument.default)
            for name, argument in list(inspect.signature(self.cls).parameters.items())[self.takes_context :]
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        }
        return create_model(self.cls.__name__, __base__=Section, **fields)


_entries: dict[tuple[str, str], Entry] = {}
plugin_files: dict[Path, bytes] = {}
"""The local plugins loaded so far, with the source that was run."""


def register(name: str) -> Callable[[Class], Class]:
    """Make a component available to recipes as `name`. Its base class gives the slot."""

    def add(cls: Class) -> Class:
        slot = "callback" if _is_lightning_callback(cls) else getattr(cls, "slot", None)
        if slot not in SLOTS:
            raise InputError(
                f"{cls.__name__} must subclass Frontend, Encoder, Head, Classifier, Estimator, "
                "Augmentation, Loss, Optimizer, Scheduler or Callback, from bioacoustic, or lightning.Callback."
            )
        origin = origin_of(cls)
        if origin != BUILT_IN:
            importlib.import_module(_BUILT_IN_MODULE)  # So that the plugin is the one blamed for a clash.
        if taken := _entries.get((slot, name)):
            raise InputError(
                f"The {slot} '{name}' from {origin} is already registered ({taken.origin}). "
                "Give it another name."
            )
        _entries[slot, name] = Entry(slot, name, cls, origin, _sources_of(origin))
        return cls

    return add


def _is_lightning_callback(cls: type) -> bool:
    return any(base.__module__ == "lightning.pytorch.callbacks.callback" for base in cls.__mro__)


def origin_of(cls: type) -> str:
    """`BUILT_IN`, or the package that defines the class."""
    package = cls.__module__.partition(".")[0]
    return BUILT_IN if package == "bioacoustic" else package


def _sources_of(origin: str) -> Sources | None:
    if origin == BUILT_IN:
        return _own_sources()
    module = sys.modules.get(origin)
    folders = [Path(folder) for folder in getattr(module, "__path__", []) if any(Path(folder).rglob("*.py"))]
    if folders:
        return Sources(*folders)
    file = Path(getattr(module, "__file__", None) or "")
    return Sources(file) if file.is_file() else None


@functools.cache
def _own_sources() -> Sources:
    return Sources(_PACKAGE)


@functools.cache
def built_in_code() -> str:
    """A digest of the package's own code between a file and a feature."""
    return _own_sources().code_digest(_PACKAGE / "audio", _PACKAGE / "pipeline")


@functools.cache
def package_code() -> str:
    """A digest of all the package's code. A run's results depend on reading, training and scoring too."""
    return _own_sources().code_digest()


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    """Keep what a plugin registers only if it loads to its end, with arguments that a recipe can give."""
    before = set(_entries)
    try:
        yield
        for key in set(_entries) - before:
            _entries[key].schema.model_json_schema()
    except BaseException:
        for key in set(_entries) - before:
            del _entries[key]
        raise


@functools.cache
def _load_installed() -> None:
    importlib.import_module(_BUILT_IN_MODULE)
    for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            with _all_or_nothing():
                point.load()
        except (Exception, SystemExit) as error:
            console.note(f"The plugin '{point.name}' failed to load, and is left out: {cause_of(error)}")


def load_plugin(file: str | Path) -> None:
    """Run a local Python file that registers components. After an edit, they replace the earlier ones."""
    _load_installed()
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(_local_module(path), path)
    if spec is None or not path.is_file():
        raise InputError(f"The plugin {file} is not a Python file.")
    try:
        source = path.read_bytes()
        if plugin_files.get(path) == source:
            return
        _unload(path)
        if spec.name in sys.modules:
            raise InputError(f"another plugin called {path.name} is loaded. Rename one.")
        with _all_or_nothing():
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            plugin_files[path] = source
            # Compiled afresh: a bytecode cache misses an edit made within the same second.
            exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        _unload(path)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f" at line {frames[-1].lineno}" if frames else ""
        raise InputError(f"The plugin {file} failed to load{line}: {cause_of(error)}") from error


def load_only(files: list[Path]) -> None:
    """Have these local plugins, as they are now, and no others. A cluster's worker outlives its commands."""
    for path in set(plugin_files) - set(files):
        _unload(path)
    for path in files:
        load_plugin(path)


def _local_module(path: Path) -> str:
    """No importable module's name, so that `json.py` shadows nothing."""
    return f"{path.stem} (local file)".replace(".", "_")


def _unload(path: Path) -> None:
    if plugin_files.pop(path, None) is not None:
        del sys.modules[_local_module(path)]
        for key in [key for key, entry in _entries.items() if entry.origin == _local_module(path)]:
            del _entries[key]


def code_by_origin() -> dict[str, str]:
    return {entry.origin: entry.code for entry in entries()}


def entries(slot: str | None = None) -> list[Entry]:
    _load_installed()
    chosen = [entry for entry in _entries.values() if slot in (None, entry.slot)]
    return sorted(chosen, key=lambda entry: (SLOTS.index(entry.slot), entry.name))


def lookup(slot: str, name: object) -> Entry:
    named = {entry.name: entry for entry in entries(slot)}
    if not isinstance(name, str) or name not in named:
        problem = "needs a value" if name is None else f"there is no {slot} '{name}'"
        raise SettingError(
            "name",
            f"{problem}. {suggest(str(name), named)} A plugin must be installed, or given with --plugin FILE.",
        )
    return named[name]


def resolve(slot: str, spec: Mapping[str, Any] | str) -> Spec:
    """The spec with its arguments checked and every default written out."""
    if isinstance(spec, str):
        spec = {"name": spec}
    if not isinstance(spec, Mapping):
        raise SettingError("", f"should be a component's name and arguments, but is {spec!r:.80}.")
    entry, arguments = _checked(slot, spec)
    return {"name": entry.name, **arguments.model_dump(mode="json")}


def create(slot: str, spec: Mapping[str, Any], context: object) -> Any:
    entry, arguments = _checked(slot, spec)
    return entry.cls(*[context] * entry.takes_context, **dict(arguments))


def _checked(slot: str, spec: Mapping[str, Any]) -> tuple[Entry, BaseModel]:
    entry = lookup(slot, spec.get("name"))
    return entry, validate(entry.schema, {key: value for key, value in spec.items() if key != "name"})

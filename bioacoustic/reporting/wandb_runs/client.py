"""Starting and finishing W&B runs, with time limits and with nothing about this machine."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bioacoustic.errors import InputError, first_line
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.storage import digest

START_SECONDS = 30.0
FINISH_SECONDS = 120.0
"""How long a run may take to upload, unless WANDB_FINISH_TIMEOUT says otherwise."""

# The client would otherwise also send the code, git state, packages, command line, host and terminal.
_PRIVATE = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
# Read before any run starts: crash reports, asking a Kubernetes cluster for its image's name, and chatter.
_ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "WANDB_DOCKER": "", "WANDB_SILENT": "true"}
_AGENT_SETTINGS = ("run_id", "sweep_id", "sweep_param_path")


class Unreachable(InputError):
    """There is no key, or the server refuses or does not answer. Logging offline still works."""


def private_environment() -> AbstractContextManager[None]:
    """Import and use `wandb` only within this."""
    return _environment(_ENVIRONMENT)


def users_mode() -> str:
    """`online`, `offline` or `disabled`, as the user has set up the client."""
    import wandb

    mode = wandb.setup().settings.mode
    return mode if mode in ("offline", "disabled") else "online"


@dataclass(frozen=True)
class Group:
    """The W&B runs of one fit: one for each fold, and a summary."""

    folder: Path
    run_name: str
    config: dict[str, Any]
    settings: dict[str, Any]
    """The recipe's `wandb` section, with the group's name filled in."""

    @classmethod
    def of(
        cls, folder: Path, run_name: str, recipe: dict[str, Any], fingerprint: dict[str, str], hide: PathHider
    ) -> "Group":
        folder = folder.resolve()
        name = recipe["wandb"]["group"] or f"{folder.name[:100]}-{digest(recipe, fingerprint)[:8]}"
        config = hide(recipe) | {"fingerprint": fingerprint}
        return cls(folder, run_name, config, recipe["wandb"] | {"group": name})

    @property
    def files(self) -> Path:
        """Where the client writes."""
        return self.folder / "wandb"

    def start(self, mode: str, fold: str | None = None) -> Any:
        """A fold's run, or else the summary run."""
        import wandb

        if mode == "offline":
            return self._init(mode, fold)
        try:
            if not (wandb.run or wandb.login(prompt=False, verify=False)):
                raise Unreachable("No W&B key was found; `wandb login` stores one")
            return self._init(mode, fold)
        except wandb.Error as error:
            raise Unreachable(f"W&B could not be reached ({first_line(error)})") from error

    def _init(self, mode: str, fold: str | None) -> Any:
        import wandb

        # An agent has already chosen the project and entity, and the client reads them itself.
        place = () if "WANDB_SWEEP_ID" in os.environ else ("project", "entity")
        with nullcontext() if fold is None else _apart_from_agent():
            return wandb.init(
                **{key: self.settings[key] for key in (*place, "group", "tags")},
                name=self.run_name if fold is None else f"{self.run_name} fold {fold}",
                job_type="summary" if fold is None else "fold",
                config=self.config if fold is None else self.config | {"fold": fold},
                dir=self.folder,
                mode=mode,
                reinit="create_new",
                settings=wandb.Settings(
                    init_timeout=START_SECONDS,
                    finish_timeout=_finish_seconds(),
                    finish_timeout_raises=True,
                    **_PRIVATE,
                ),
            )

    @contextmanager
    def finishing(self, run: Any) -> Iterator[Any]:
        """Finish the run after this block. The run's own `with` would print a traceback, also for Ctrl-C."""
        succeeded = False
        try:
            # Offline, tables and artifacts wait in the data folder until they are synced.
            with _environment({"WANDB_DATA_DIR": str(self.files)} if run.offline else {}):
                yield run
            succeeded = True
        finally:
            finish(run, succeeded)

    def place_of(self, run: Any) -> str:
        return (
            f"Logged to W&B offline. {self.how_to_upload()}" if run.offline else f"Logged to W&B: {run.url}"
        )

    def how_to_upload(self) -> str:
        return f'To upload: wandb sync "{self.files}"'


def finish(run: Any, succeeded: bool) -> None:
    try:
        run.finish(0 if succeeded else 1)
    except TimeoutError:
        if succeeded:
            raise Unreachable(
                f"The upload did not end within {_finish_seconds():g} s; WANDB_FINISH_TIMEOUT sets that limit"
            ) from None


def _finish_seconds() -> float:
    import wandb

    return wandb.setup().settings.finish_timeout or FINISH_SECONDS


@contextmanager
def _apart_from_agent() -> Iterator[None]:
    """A sweep agent names one run, and the client would give that name to every run that it starts."""
    import wandb

    settings = wandb.setup().settings
    given = {name: getattr(settings, name) for name in _AGENT_SETTINGS}
    try:
        for name in given:
            setattr(settings, name, None)
        yield
    finally:
        for name, value in given.items():
            setattr(settings, name, value)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Set the variables that the user has not, for a while."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)

"""Results for sharing: HTML pages, and values without the names of the user's folders."""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import jinja2
import pandas as pd

from bioacoustic.metrics import summary

if TYPE_CHECKING:  # It imports torch, which would add 400 MB to a summary.
    from bioacoustic.runs.run import RunResult

T = TypeVar("T")


def render(template: str, **values: Any) -> str:
    """A page from templates/. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bioacoustic.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": summary.percent,
        "span": summary.span,
        "clip_name": summary.clip_name,
        "dispute": summary.dispute,
    }
    return environment.get_template(template).render(values)


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


class PathHider:
    """Removes the names of folders from the text in JSON-like values.

    It hides the home folder, `places`, the folder that all of `audio_paths` lie in, and the folders above those.
    """

    def __init__(self, places: Iterable[Path], audio_paths: pd.Series | None = None) -> None:
        places = [Path.home(), *places, *_common_folders(audio_paths)]
        folders = {
            f"{folder}{os.sep}" for place in places for folder in (place, *place.parents) if folder.name
        }
        longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
        self._folders = re.compile(rf"(?<![\w/\\])(?:{longest_first})")

    @classmethod
    def of(cls, runs: Iterable["RunResult"]) -> Self:
        """Hides where these runs, their data and their first weights are."""
        places = []
        for run in runs:
            data = run.recipe["data"]
            named = [data["path"], data["audio"], run.recipe["train"]["init_from"]]
            places += [run.folder.resolve(), *map(Path, filter(None, named))]
            places += _common_folders(run.predictions.table.get("path"))
        return cls(places)

    def __call__(self, value: T) -> T:
        return self._hidden(value)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._hidden(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hidden(item) for item in value]
        if not isinstance(value, str):
            return value
        path = Path(text := self._folders.sub("", value))
        return path.name if path.is_absolute() and path.parent.name else text


def _common_folders(paths: pd.Series | None) -> set[Path]:
    """The folders that hold all of these paths. It is enough to compare the first and last in sorted order."""
    if paths is None or paths.empty:
        return set()
    return set(Path(paths.min()).parents) & set(Path(paths.max()).parents)

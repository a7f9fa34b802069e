"""Preparing results to leave this machine: as pages, and without the names of its folders."""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from bioacoustic.metrics import summary
from bioacoustic.runs.run import RunResult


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
    """Removes the folders above a run and its audio from JSON-like values."""

    def __init__(self, runs: Iterable[RunResult]) -> None:
        places = [Path.home()]
        for run in runs:
            places += [run.folder.resolve(), Path(run.recipe["data"]["path"] or "")]
            if "path" in run.predictions.table:
                paths = run.predictions.table["path"]
                # What the first and last in order share, all share.
                places += set(Path(paths.min()).parents) & set(Path(paths.max()).parents)
        folders = {
            f"{folder}{os.sep}" for place in places for folder in (place, *place.parents) if folder.name
        }
        longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
        self._folders = re.compile(rf"(?<![\w/\\])(?:{longest_first})")

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        path = Path(text := self._folders.sub("", value))
        return path.name if path.is_absolute() and path.parent.name else text

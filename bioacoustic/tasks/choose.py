"""The task that some data pose."""

from bioacoustic.config.settings import DataSettings
from bioacoustic.tasks.base import Task
from bioacoustic.tasks.calls import Calls
from bioacoustic.tasks.clips import MultiLabel, SingleLabel, TightClips
from bioacoustic.tasks.presence import Presence


def task_for(settings: DataSettings) -> Task:
    """`settings` are those of data that have been read, or of a saved model."""
    if settings.task == "calls":
        return Calls()
    if settings.task == "detect":
        return Presence()
    if settings.multilabel:
        return MultiLabel()
    return TightClips() if settings.tight_clips else SingleLabel()

"""From `data` settings to labelled clips, whatever form the user's data take."""

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.demo import demo_table
from bioacoustic.data.readers.call_windows import read_call_windows
from bioacoustic.data.readers.event_windows import read_event_windows
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.readers.recordings import is_annotated


def load_clips(settings: DataSettings) -> tuple[ClipSet, DataSettings]:
    """The clips, and the settings with whatever reading them has decided."""
    if settings.task == "calls":
        return read_call_windows(settings)
    if is_annotated(settings):
        return read_event_windows(settings)
    if settings.path is None:
        return read_clips(settings.model_copy(update={"path": str(demo_table())})), settings
    return read_clips(settings), settings

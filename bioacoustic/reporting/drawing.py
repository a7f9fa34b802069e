"""The look that every figure shares. It uses no pyplot, and changes no global matplotlib setting."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bioacoustic.storage import write_bytes

DPI = 150
BLUE, ORANGE, GREY = "#1f6f8b", "#d1701f", "#9aa5ab"
MAX_NAME_LENGTH = 36
MAX_CLASSES_DRAWN = 250

# matplotlib's own font has no Chinese, Japanese or Korean. Windows, macOS and Linux each bring some of these.
_WIDE_FONTS = ["Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Arial Unicode MS", "Noto Sans CJK JP"]


@contextmanager
def style() -> Iterator[None]:
    """Draw and save figures inside this. Text is never read as mathematics."""
    installed = set(font_manager.get_font_names())
    settings: dict[Any, Any] = {
        "font.family": ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)],
        "font.size": 9,
        "text.parse_math": False,
        "text.usetex": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", message="Glyph .* missing from|Matplotlib currently does not support"
        )
        yield


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """A plot area of this many inches. Saving adds room for what is written around it."""
    figure = Figure((width, height), dpi=DPI)
    return figure, figure.add_axes((0, 0, 1, 1))


def save(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    # Measured here, because bbox_inches="tight" would draw the figure twice.
    extent = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()).padded(0.1)
    figure.savefig(
        image,
        format="png",
        dpi=figure.dpi,
        bbox_inches=extent,
        facecolor="white",
        pil_kwargs={"compress_level": 3},
    )
    write_bytes(path, image.getvalue())


def shortened(name: str, length: int = MAX_NAME_LENGTH) -> str:
    name = " ".join(name.split())
    return name if len(name) <= length else name[: length - 1] + "…"

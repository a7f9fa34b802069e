"""Running a model over many clips, while the next ones are decoded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bioacoustic import console
from bioacoustic.audio.silence import is_silent
from bioacoustic.audio.windows import Windows
from bioacoustic.errors import InputError
from bioacoustic.inference.ensemble import Scorer
from bioacoustic.memory import keep_freed_memory
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.prefetch import prefetched


@dataclass
class Outputs:
    rows: list[int] = field(default_factory=list)
    """The clips that could be read, in order. `values` has a row for each."""
    values: list[np.ndarray] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    silent: list[int] = field(default_factory=list)
    """Those of `rows` that hold only digital silence. Their values mean nothing."""


def run_clips(
    model: Scorer,
    count: int,
    read: Callable[[int], tuple[np.ndarray, int]],
    compute: Callable[[Sequence[Windows]], np.ndarray],
) -> Outputs:
    """`compute` on clips 0 to `count`. One that cannot be read is recorded, and costs the others nothing."""
    keep_freed_memory()
    outputs = Outputs()
    rates: set[int] = set()

    def chunks() -> Iterator[dict[int, Windows]]:
        chunk: dict[int, Windows] = {}
        windows = 0
        for row in console.track(range(count), "Clips", count):
            try:
                samples, rate = read(row)
                chunk[row] = model.windows(samples, rate)
            except InputError as error:
                outputs.failed[row] = str(error)
                continue
            rates.add(rate)
            if is_silent([samples]):
                outputs.silent.append(row)
            windows += len(chunk[row])
            if windows >= chunk_windows(model.window):
                yield chunk
                chunk, windows = {}, 0
        if chunk:
            yield chunk

    for chunk in prefetched(chunks()):
        outputs.rows.extend(chunk)
        outputs.values.extend(compute(list(chunk.values())))
    outputs.notes = [warning for rate in sorted(rates) if (warning := model.band_warning(rate))]
    return outputs

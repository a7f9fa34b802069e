"""Whether a run that a recipe builds on was trained on the recipe's own audio."""

import filecmp
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bioacoustic.config.recipe import Recipe
from bioacoustic.data.clips import ClipSet
from bioacoustic.runs.run import RunResult, is_run, load_run

_SAMPLED_BYTES = 4096


def overlap_warnings(recipe: Recipe, clips: ClipSet, data_fingerprint: str) -> list[str]:
    """A sentence for each run, in `train.init_from` or a `run` encoder, that has heard some of these clips."""
    warnings = []
    for source in dict.fromkeys(filter(None, [recipe.train.init_from, *_encoder_runs(recipe.encoder)])):
        path = Path(source).expanduser()
        if not (folder := next(filter(is_run, (path, path.parent)), None)):  # The parent of `model`.
            continue
        run = load_run(folder)
        if run.metrics["fingerprint"]["data"] == data_fingerprint:
            count = len(clips)
        else:
            count = clips.table["path"].isin(_same_files(set(clips.table["path"]), _audio_of(run))).sum()
        if count:
            warnings.append(
                f"{source} was trained on the files of {count:,} of these {len(clips):,} clips, so the score "
                "is too high to believe. Test on recordings that neither run was trained on."
            )
    return warnings


def _encoder_runs(encoder: dict[str, Any]) -> Iterator[str]:
    if encoder["name"] == "run":
        yield encoder["path"]
    elif encoder["name"] == "parallel":
        for branch in filter(None, encoder["branches"].values()):
            yield from _encoder_runs(branch["encoder"])


def _audio_of(run: RunResult) -> Iterator[Path]:
    """The run's audio files that are still where it found them."""
    data = run.recipe["data"]
    given = [Path(data[key]) for key in ("audio", "path") if data.get(key)]
    roots = [path if path.is_dir() else path.parent for path in given]
    for file in run.predictions.table["file"].unique():
        if found := next((root / file for root in roots if (root / file).is_file()), None):
            yield found


def _same_files(ours: Iterable[str], theirs: Iterable[Path]) -> set[str]:
    """Those of our files that are among theirs, under any name."""
    alike = defaultdict(list)
    for path in theirs:
        with suppress(OSError):
            alike[_sample(path)].append(path)
    return {
        file
        for file in ours
        if any(
            path.samefile(file) or filecmp.cmp(path, file, shallow=False)
            for path in alike[_sample(Path(file))]
        )
    }


def _sample(path: Path) -> tuple[int, int]:
    """The file's size and a checksum of its middle, so that only likely copies are read whole."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        return size, zlib.crc32(file.read(_SAMPLED_BYTES))

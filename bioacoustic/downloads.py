"""`download`: a pretrained model or a public data set, by name."""

from pathlib import Path

from bioacoustic.data.download import DATASETS, download_dataset
from bioacoustic.errors import InputError, suggest
from bioacoustic.models.install import install
from bioacoustic.pipeline.presets import PRESETS, models_folder


def download(name: str, out: str | Path | None = None, source: str | Path | None = None) -> Path:
    """Install a pretrained model and return its folder, or fetch a data set and return its table of clips.

    A model comes from its publisher, or from `source`: a local file, zip or folder. A data set goes into `out`,
    by default a folder with its name here.
    """
    if name in PRESETS:
        if out is not None:
            raise InputError(
                f"--out is for data sets. Models are installed in {models_folder()}, where every command finds "
                "them. Set BIOACOUSTIC_MODELS to use another folder."
            )
        return install(PRESETS[name], source)
    if name not in DATASETS:
        raise InputError(
            f"There is no model or data set named '{name}'. {suggest(name, [*PRESETS, *DATASETS])}"
        )
    if source is not None:
        raise InputError(f"--from is for models. The data set '{name}' is fetched from its publisher.")
    return download_dataset(name, out)

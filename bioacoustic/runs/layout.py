"""The name of everything in a run folder."""

from pathlib import Path

RECIPE = "recipe.yaml"
PREDICTIONS = "predictions.csv"
HELD_OUT_CALLS = "held_out_calls.csv"
REPORT = "report.html"
FIGURES = "figures"
MODEL = "model"
METRICS = "metrics.json"
"""Written last: it marks the run as finished."""
OUTPUTS = (RECIPE, METRICS, PREDICTIONS, HELD_OUT_CALLS, REPORT, FIGURES, MODEL)
"""What a run would replace, so a folder that already has one of these is refused."""

LOGS = "logs"
"""Lightning's loggers add new numbered folders here. It may be the user's, so nothing in it is replaced."""

UNFINISHED = ".unfinished"
"""Work in progress. It is removed once the run is finished."""
FOLD_SUFFIX = ".fold"
CHECKPOINT_SUFFIX = ".ckpt"


def is_run(folder: Path) -> bool:
    """Whether the folder holds a finished run."""
    return (folder / METRICS).is_file()

"""The keys of every set of metrics. Values are plain JSON, and None means that the data cannot tell."""

from typing import Literal, NotRequired, TypedDict

ScoreName = Literal[
    "event_f1", "accuracy", "balanced_accuracy", "average_precision", "precision", "recall", "f1"
]
Interval = list[float] | None
"""The lower and upper end of a 95% interval."""


class Scores(TypedDict, total=False):
    """Which scores are present depends on the task."""

    event_f1: float | None
    accuracy: float | None
    balanced_accuracy: float | None
    average_precision: float | None
    precision: float | None
    recall: float | None
    f1: float | None


class FoldScores(Scores):
    clips: int


# `class` is a Python keyword, so this one cannot use the class syntax.
ClassScores = TypedDict(
    "ClassScores",
    {
        "class": str,
        "clips": int,
        "units": int,
        "average_precision": NotRequired[float | None],
        "precision": float | None,
        "recall": float | None,
        "f1": float | None,
        "recall_interval": Interval,
    },
)


class CalibrationBin(TypedDict):
    confidence: float
    """The mean of the scores in this bin."""
    correct: float
    """The share of them that were right."""
    share: float
    """The share of all scores that fall in this bin."""


class Rates(TypedDict):
    precision: float
    recall: float
    f1: float
    found: int
    false_alarms: int


class ClassEventMetrics(Rates):
    average_precision: float | None
    false_alarms_per_hour: float
    calls: int
    missed: int
    any_overlap: Rates
    time_flagged: float | None
    """The share of the audio that lies inside a detection. Runs of format 1 did not measure it."""


class BoxErrors(TypedDict):
    """Median absolute errors of the calls that were found, in seconds and hertz."""

    onset: float | None
    offset: float | None
    freq_min: float | None
    freq_max: float | None


class EventMetrics(ClassEventMetrics):
    min_iou: float
    """The overlap at which a detection finds a call: 0.5, or 0 in a run of format 1."""
    hours: float
    per_class: dict[str, ClassEventMetrics]
    errors: NotRequired[BoxErrors]
    """Only a call detector has these."""


class Mistake(TypedDict):
    file: str
    start: float | None
    end: float | None
    label: str
    predicted: str
    score: float
    """The wrong answer's score or, if there is no wrong answer, the missed label's."""


class Repeats(TypedDict):
    scores: list[float]
    """The headline of each whole cross-validation. All other metrics describe the first."""
    mean: float
    sd: float
    folds_vary: bool
    """False when the table gives the folds, so that only the seed varies."""


class Metrics(Scores):
    """Scores pooled over all tested clips, and their details. docs/evaluation.md explains each."""

    headline: ScoreName
    intervals: dict[ScoreName, Interval]
    mean: dict[ScoreName, float | None]
    sd: dict[ScoreName, float | None]
    folds: dict[str, FoldScores]
    multilabel: bool
    tested: int
    units: int
    calibration_error: float
    calibration: list[CalibrationBin]
    per_class: list[ClassScores]
    confusion: list[list[int]] | None

    # Added for a detector by `with_event_headline`.
    events: NotRequired[EventMetrics]
    events_by_unit: NotRequired[list[list[float]]]
    """Calls, calls found and false alarms in each unit."""

    # Added by `fit` or `evaluate`. The closing summary shows those that are present.
    meaning: NotRequired[str]
    notes: NotRequired[list[str]]
    warnings: NotRequired[list[str]]
    plugin_faults: NotRequired[list[str]]
    baselines: NotRequired[dict[str, float]]
    suspects: NotRequired[list[Mistake]]
    repeats: NotRequired[Repeats]
    synthetic: NotRequired[bool]
    tight_clips: NotRequired[bool | None]
    fast_dev_run: NotRequired[bool]

"""The recipe sections that are not components. Each field's description is its documentation."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

MAX_SAMPLE_RATE = 2_000_000
MAX_WINDOW_SAMPLES = 2**24

Fraction = Annotated[float, Field(gt=0, lt=1)]
Units = Annotated[int, Field(ge=1, le=16_384)]
Named = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]
"""A component's name and arguments, or its name alone."""
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class DataSettings(Section):
    path: str | None = None
    """A folder per class, a table, or annotations with their recordings. Empty: the synthetic demo."""
    task: Literal["auto", "classify", "detect", "calls"] = "auto"
    """`calls` finds each annotated call, and `detect` classifies windows, as `auto` does for Raven and Audacity."""
    audio: str | None = None
    """The folder that holds the recordings, when it is not the table's."""
    label: str | None = None
    """The column that holds labels."""
    group: str | None = None
    """The column that holds groups (site, session, individual). `none` ignores a `group` column."""
    fold: str | None = None
    """The column that holds folds. `none` ignores a `fold` column."""
    label_pattern: str | None = None
    """A regular expression whose first group reads the label from a file's name."""
    group_pattern: str | None = None
    """A regular expression whose first group reads the group from a file's name."""
    label_level: PositiveInt | None = None
    """The folder level that names the class, counted from `path`. Default: the first that is not the group."""
    group_level: PositiveInt | None = None
    """The folder level that names the group."""
    multilabel: bool = False
    """A clip may have several labels: list it once for each. Always so when detecting."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Renames labels, such as `{c: call}`. `ignore` leaves a label out; when detecting, `background` is no call."""
    other_labels: str | None = None
    """The new name of every label that `labels` does not list."""
    annotated: Literal["fully", "partly"] = "fully"
    """`partly`: unannotated stretches may hold calls, so only events labelled `background` are background."""
    max_background: PositiveInt = 6000
    """When detecting, at most this many background windows are drawn."""
    skip_bad_files: bool = False
    """Go on without missing and unreadable files."""
    channel: PositiveInt | Literal["first", "mean"] = "first"
    """The channel to use, counted from 1, or `mean` to average them."""
    sample_rate: Annotated[int, Field(ge=100, le=MAX_SAMPLE_RATE)] | None = None
    """The rate that the model works at, in Hz. Default: from the data."""
    low_hz: Annotated[float, Field(ge=0)] | None = None
    """The bottom of the band that the model uses. Default: from the data."""
    high_hz: PositiveFloat | None = None
    """The top of that band. Default: from the data."""
    window: Annotated[float, Field(gt=0, le=3600)] | None = None
    """Seconds of audio that the model takes at once. Default: from the data."""
    call_seconds: Annotated[float, Field(gt=0, le=100)] | None = None
    """For `calls`: a typical call's length, which sets the frames and the window. Default: from the data."""
    tight_clips: bool | None = None
    """Calls are cut tight and other clips are not: see docs/audit.md. Default: from the data, if `window` is."""
    hop: PositiveFloat | None = None
    """Seconds between windows when detecting. Default: 1 window, or 1/4 for `detect` and 3/4 for `calls`."""

    @property
    def detects(self) -> bool:
        """Whether the task is one of those that read annotated recordings."""
        return self.task in ("detect", "calls")


class SplitSettings(Section):
    folds: Annotated[int, Field(ge=2, le=1000)] = 5
    """How many folds to make, when the data give none."""
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Training, validation and test shares, such as `[7,2,1]`: one split instead of k-fold."""
    test: list[str] | None = None
    """Test only these folds. The others are always trained on."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.15
    """The share of the training folds set aside for early stopping and calibration. With 0 there is neither."""
    holdout: Fraction | None = None
    """A share of the data that the run never sees. `sweep --holdout` sets it, and scores the winner there."""
    inner_folds: Annotated[int, Field(ge=2, le=100)] = 3
    """When nothing is trained by gradient, the folds within the training folds that choose and calibrate."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """Cross-validate this many times, each with new folds and a new seed, to see how much the score varies."""
    seed: NonNegativeInt = 0
    """Seeds the folds alone, so that runs with different `seed`s can be compared."""


class TrainSettings(Section):
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 40
    """The most passes over the training data."""
    patience: PositiveInt | None = 8
    """Stop after this many epochs without a 1% better validation loss, and keep the best. Empty: never stop."""
    batch_size: PositiveInt = 32
    """Windows in a training step."""
    learning_rate: PositiveFloat = 1e-3
    """The optimizer's step size."""
    learning_rates: dict[Literal["frontend", "encoder", "head", "classifier"], PositiveFloat] = Field(
        default_factory=dict
    )
    """Other step sizes for some slots, such as `{encoder: 1e-5}`."""
    optimizer: Named = Field(default_factory=lambda: {"name": "adamw"})
    """A registered optimizer: `name` and its arguments."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """The optimizer's weight decay."""
    schedule: Named = Field(default_factory=lambda: {"name": "constant"})
    """A registered scheduler: how the learning rate changes from epoch to epoch."""
    warmup_epochs: Annotated[float, Field(ge=0)] = 0.0
    """The learning rate rises from near zero, step by step, over this many epochs."""
    gradient_clip_val: PositiveFloat | None = None
    """The largest norm of the gradient."""
    accumulate_grad_batches: PositiveInt = 1
    """Batches whose gradients are added up for one step."""
    precision: Literal["auto", 32, "32", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    """Of gradient descent. `auto` is `bf16-mixed` on an NVIDIA GPU that has it, and otherwise 32."""
    callbacks: list[Named] = Field(default_factory=list)
    """Registered callbacks, each a `name` and its arguments."""
    loggers: list[Literal["csv", "tensorboard"]] = Field(default_factory=list)
    """Write the curves to `logs/` in the run folder as they happen."""
    fast_dev_run: bool = False
    """Try the recipe on one batch of one fold, and keep no model."""
    init_from: str | None = None
    """An earlier run or model to take the first weights from. The classes may differ."""
    loss: Named = Field(default_factory=lambda: {"name": "cross_entropy"})
    """A registered loss: `name` and its arguments."""
    balance: Literal["classes", "groups", "none"] = "classes"
    """Give each class the same total weight; `groups` also evens out the groups within a class."""
    hard_negative_rounds: NonNegativeInt = 0
    """Start from a sample of the background, then this many times add what scores highest and refit."""
    augmented_copies: PositiveInt = 2
    """Augmented passes over the training data that an estimator gets, beside the plain one."""
    final_model: bool = True
    """After cross-validation, fit and save a model on all the data."""
    cache: bool = True
    """Compute the frozen prefix once. Off, it is computed at every use."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to compute. `auto` takes `BIOACOUSTIC_DEVICE`, which saved models obey too, or else the fastest."""
    devices: Annotated[int, Field(ge=1, le=64)] = 1
    """GPUs, or CPU processes, on each node that share the gradient descent. Each takes a whole batch."""
    nodes: Annotated[int, Field(ge=1, le=1024)] = 1
    """Machines that share it. More than one are started with `torchrun`."""

    @property
    def processes(self) -> int:
        return self.devices * self.nodes


class WandbSettings(Section):
    project: str | None = None
    """Log to this Weights & Biases project. Empty: nothing is logged or sent."""
    entity: str | None = None
    """The team or user that owns the project."""
    group: str | None = None
    """The group of this fit's runs. Default: the run folder's name and its fingerprint."""
    tags: list[str] = Field(default_factory=list)
    """Tags for every run."""
    upload_audio: bool = False
    """Upload the audio of the worst mistakes."""
    upload_model: bool = False
    """Upload the final model as an artifact."""

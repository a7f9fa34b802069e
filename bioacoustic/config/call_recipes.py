"""What a recipe for the task `calls` may hold, and what belongs to the window detector."""

from typing import TYPE_CHECKING

from bioacoustic import registry
from bioacoustic.config.settings import TrainSettings
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Augmentation
from bioacoustic.pipeline.estimator import Estimator

if TYPE_CHECKING:
    from bioacoustic.config.recipe import Recipe

USE_PRESENCE = (
    "For the detector that classifies windows, use or extend the recipe `presence` in place of `detector`."
)


def check_task_fits(recipe: "Recipe") -> None:
    """Refuse the settings and components that the recipe's task would ignore or cannot use."""
    data, train = recipe.data, recipe.train
    classes = {slot: registry.lookup(slot, spec["name"]).cls for slot, spec in recipe.pipeline.items()}
    if data.task != "calls":
        if classes["head"].keeps_time:
            cause = f"the head '{recipe.head['name']}' is for `calls`, but this is `{data.task}`."
            raise SettingError("data.task", f"{cause} {USE_PRESENCE}")
        if data.call_seconds:
            raise SettingError(
                "data.call_seconds", f"is only for the task `calls`, but this is `{data.task}`."
            )
        return

    # A finished run's recipe has the window and hop that came from its `call_seconds`.
    for key in () if data.call_seconds else ("window", "hop"):
        if getattr(data, key):
            cause = "a call detector takes its time scale from its calls, or from data.call_seconds."
            raise SettingError(f"data.{key}", f"{cause} {USE_PRESENCE}")
    defaults = TrainSettings()
    for key, is_set in {
        "data.tight_clips": data.tight_clips,
        "train.hard_negative_rounds": train.hard_negative_rounds,
        "train.balance": train.balance != defaults.balance,
        "train.loss": train.loss != registry.resolve("loss", defaults.loss),
    }.items():
        if is_set:
            raise SettingError(key, f"a call detector has no such choice. {USE_PRESENCE}")
    for slot, cls in classes.items():
        if issubclass(cls, Estimator) if slot == "classifier" else not cls.keeps_time:
            cause = (
                f"'{recipe.pipeline[slot]['name']}' cannot answer for each frame, as a call detector must."
            )
            raise SettingError(f"{slot}.name", f"{cause} {USE_PRESENCE}")
    for place, spec in enumerate(recipe.augment):
        if registry.lookup("augmentation", spec["name"]).cls.change_crops is Augmentation.change_crops:
            cause = f"'{spec['name']}' has no `change_crops`, so it cannot move calls with their sound."
            raise SettingError(f"augment.{place}", f"{cause} {USE_PRESENCE}")

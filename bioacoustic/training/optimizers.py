"""A recipe's optimizer, schedule and warm-up, as Lightning takes them."""

import math
from typing import Any

import lightning
from torch.optim.lr_scheduler import LinearLR

from bioacoustic import registry
from bioacoustic.config.recipe import PIPELINE, Recipe
from bioacoustic.pipeline.base import Context


def configure_optimizers(
    module: lightning.LightningModule, recipe: Recipe, context: Context, learning_rate: float, epochs: int
) -> tuple[list[Any], list[dict[str, Any]]]:
    """One parameter group for each slot that is trained. Weights outside the network go with the classifier."""
    train, by_slot = recipe.train, {slot: list[Any]() for slot in PIPELINE}
    for name, weight in module.named_parameters():
        if weight.requires_grad:
            by_slot[name.split(".")[1] if name.startswith("network.") else "classifier"].append(weight)
    rates = {str(slot): rate for slot, rate in train.learning_rates.items()}
    groups = [
        {
            "name": slot,
            "params": weights,
            "lr": rates.get(slot, learning_rate),
            "weight_decay": train.weight_decay,
        }
        for slot, weights in by_slot.items()
        if weights
    ]
    optimizer = registry.create("optimizer", train.optimizer, context).create(groups)
    schedulers = []
    if scheduler := registry.create("scheduler", train.schedule, context).create(optimizer, epochs):
        schedulers.append({"scheduler": scheduler, "monitor": "train_loss"})
    if train.warmup_epochs:
        count = math.ceil(train.warmup_epochs * _steps_in_epoch(module.trainer))
        schedulers.append(
            {"scheduler": LinearLR(optimizer, 1 / (count + 1), total_iters=count), "interval": "step"}
        )
    return [optimizer], schedulers


def trainer_epochs(trainer: lightning.Trainer) -> int | None:
    """The epochs that `max_epochs` and `max_steps` allow, or None if neither is set."""
    by_steps = math.ceil(trainer.max_steps / _steps_in_epoch(trainer)) if trainer.max_steps > 0 else 0
    return min((count for count in (trainer.max_epochs or 0, by_steps) if count > 0), default=None)


def _steps_in_epoch(trainer: lightning.Trainer) -> int:
    trainer.fit_loop.setup_data()
    return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)

"""The LightningModule: any recipe's network, with its loss and optimizer. It leaves the Trainer to its user."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, cast

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from bioacoustic import registry
from bioacoustic.config.recipe import Recipe
from bioacoustic.errors import InputError
from bioacoustic.metrics.clips import pooled_scores
from bioacoustic.models.call_network import CallNetwork
from bioacoustic.models.model import Model
from bioacoustic.pipeline.augmentations import Augmenter
from bioacoustic.pipeline.crops import Crops
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.pipeline.padding import Padded, Streams, full
from bioacoustic.storage import digest
from bioacoustic.training import steps
from bioacoustic.training.batches import Batch
from bioacoustic.training.datamodule import KFoldDataModule
from bioacoustic.training.estimators import EstimatorFitter
from bioacoustic.training.familiar import Sample, fit_familiar
from bioacoustic.training.fold import Choices, Fold
from bioacoustic.training.held_out_calls import searched_windows
from bioacoustic.training.networks import build_network, initial_network, seeded
from bioacoustic.training.optimizers import configure_optimizers, trainer_epochs
from bioacoustic.training.scoring import BATCH_WINDOWS, clip_scores

CURVES = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")


class RecipeModule(lightning.LightningModule):
    """Logs `train_loss`, `val_loss` and `test_loss`, the same three for `accuracy`, and the other test scores.

    Scalers are fitted as `fit` starts. An estimator, the calibration and the thresholds are fitted as it ends.
    `load_from_checkpoint` gives `classes` in place of `data`.
    """

    def __init__(
        self,
        recipe: Recipe | dict[str, Any],
        data: KFoldDataModule | None = None,
        classes: list[str] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(recipe, Recipe | dict):
            raise InputError(f"RecipeModule takes the result of load_recipe, not {recipe!r:.80}.")
        self.recipe, self._data = Recipe.model_validate(recipe), data
        if data:
            self.recipe, self.classes = (
                self.recipe.model_copy(update={"data": data.recipe.data}),
                data.classes,
            )
            same = self.recipe == data.recipe
            self.network = (
                copy.deepcopy(data.fold.features.embedder)
                if same
                else initial_network(self.recipe, self.classes)
            )
        elif classes:
            self.classes, self.network = classes, build_network(self.recipe, classes)
        else:
            raise InputError("RecipeModule needs its data: RecipeModule(recipe, KFoldDataModule(recipe)).")
        self.save_hyperparameters({"recipe": self.recipe.model_dump(mode="json"), "classes": self.classes})
        self.learning_rate = self.recipe.train.learning_rate
        self.schedule_epochs: int | None = None
        """The epochs that the schedule spans. Default: those of the Trainer's `max_epochs` or `max_steps`."""
        self.adapted: str | None = None
        """A name for the data and fold that the scalers were fitted on."""
        self.choices = None
        self.curves: dict[str, list[float]] = {}
        with seeded(self.recipe.seed):
            self.loss = registry.create("loss", self.recipe.train.loss, self.network.context)
            self.augment = Augmenter(self.recipe.augment, self.network.context)
            self.stand_in = self._stand_in()
        self._unlogged: list[tuple[Tensor, Tensor, int]] = []
        self._tested: list[tuple[Tensor, Tensor]] = []
        self._frozen_norms: list[tuple[nn.Module, dict[str, Tensor]]] = []
        self._plateaus: list[ReduceLROnPlateau] = []
        self.cpu().train()

    choices: Choices | None
    """The estimator's setting, the calibration and the thresholds. None while the weights are changing."""

    def _stand_in(self) -> nn.Module | None:
        """What answers for an estimator in training and validation, since it is fitted on both."""
        classifier, context = self.network.classifier, self.network.contexts["classifier"]
        if not isinstance(classifier, Estimator):
            return None
        if self.network.has_gradients:
            return nn.Linear(context.width, context.classes)
        # Strategies and checkpoints need a parameter and an optimizer step, even when nothing is trained.
        self.unused = nn.Parameter(torch.zeros(()))
        return copy.deepcopy(classifier)

    # Using the model

    def forward(self, waves: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Probabilities `[batch, classes]` for windows `[batch, samples]` at the recipe's sample rate."""
        if self.stand_in is not None or (self.adapted and not self.training and self._find_data()):
            self._finish()
        return self.network(full(waves) if lengths is None else Padded(waves, lengths))

    def to_model(self) -> Model:
        """A copy of the model, to save or to give to `predict`, `detect` and `export`.

        It marks unfamiliar sounds only if the module has its data.
        """
        thresholds = np.array(self._finish().thresholds)
        model = Model(copy.deepcopy(self.network).eval(), self.classes, self.recipe.data, thresholds)
        if data := self._find_data():
            fold = data.fold
            sample = Sample.of(fold.dataset, fold.train, self.network.context, fold.recipe.train.cache)
            model.familiar = fit_familiar(fold.dataset, fold.features, sample)
        return model

    # Steps

    def on_after_batch_transfer(self, batch: Batch | Crops, dataloader_idx: int) -> Batch | Crops:
        if isinstance(batch, Crops):
            return self.augment.change_crops(batch) if self.trainer.training else batch
        if batch.waves is None:
            return batch
        waves, targets = batch.waves, batch.targets
        if self.trainer.training:
            waves, targets = self.augment(waves, targets)
        return batch._replace(streams=self.network.forward_frozen(waves), waves=None, targets=targets)

    def _loss_and_accuracy(self, batch: Batch | Crops) -> tuple[Tensor, Tensor, int]:
        if isinstance(batch, Crops):
            return *cast(CallNetwork, self.network).loss(batch), len(batch.known)
        logits = (self.stand_in or self.network.classifier)(self.network.embed(batch.streams)).float()
        loss = (self.loss(logits, batch.targets) * batch.weights).mean()
        return loss, (self.network.task.is_right(logits, batch.targets) * batch.weights).mean(), len(logits)

    def _log_crops(self, stage: str, batch: Crops) -> None:
        loss, accuracy, count = self._loss_and_accuracy(batch)
        self._log(f"{stage}_loss", loss, count)
        self._log(f"{stage}_accuracy", accuracy, count)

    def training_step(self, batch: Batch | Crops, batch_idx: int = 0) -> Tensor:
        loss, accuracy, count = self._loss_and_accuracy(batch)
        self._unlogged.append((loss.detach(), accuracy, count))
        # Logging every step would take a tenth of the time of a small head.
        if not batch_idx or self.trainer.is_last_batch or self.global_step + 1 == self.trainer.max_steps:
            losses, accuracies, counts = zip(*self._unlogged, strict=True)
            shares, self._unlogged = loss.new_tensor(counts) / sum(counts), []
            self._log("train_loss", (torch.stack(losses) * shares).sum(), sum(counts))
            self._log("train_accuracy", (torch.stack(accuracies) * shares).sum(), sum(counts))
        return loss if self.network.has_gradients else loss + 0 * self.unused

    def validation_step(self, batch: Batch | Crops, batch_idx: int = 0) -> None:
        if isinstance(batch, Crops):
            return self._log_crops("val", batch)
        logits, pooled, _, targets = self._score(batch, self.stand_in or self.network.classifier)
        self._log("val_loss", (self.loss(logits, batch.targets) * batch.weights).mean(), len(logits))
        self._log("val_accuracy", self.network.task.is_right(pooled, targets).float().mean(), len(pooled))

    def test_step(self, batch: Batch | Crops, batch_idx: int = 0) -> None:
        if isinstance(batch, Crops):
            return self._log_crops("test", batch)
        logits, pooled, rows, _ = self._score(batch, self.network.classifier)
        self._log("test_loss", (self.loss(logits, batch.targets) * batch.weights).mean(), len(logits))
        self._tested.append((rows.cpu(), self.network.calibrated(pooled).cpu()))

    def predict_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Calibrated probabilities, a row for each clip."""
        return self.network.calibrated(self._score(batch, self.network.logits)[1])

    def _score(
        self, batch: Batch, classifier: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The windows' logits, then each clip's logits, row and targets."""
        logits = torch.cat(
            [classifier(self.network.embed(part)).float() for part in _in_parts(batch.streams)]
        )
        rows, counts = batch.clips.cpu().unique_consecutive(return_counts=True)
        return (
            logits,
            self.network.task.pool(logits, counts.tolist()),
            rows,
            batch.targets[counts.cumsum(0) - 1],
        )

    def _log(self, name: str, value: Tensor | float, count: int = 1) -> None:
        shown = name in ("train_loss", "val_loss", "val_accuracy")
        self.log(name, value, prog_bar=shown, on_step=False, on_epoch=True, batch_size=count, sync_dist=True)

    # Before and after gradient descent

    def setup(self, stage: str) -> None:
        if self.trainer.precision in ("64-true", "16-true", "bf16-true"):
            raise InputError(f"Precision {self.trainer.precision} is not supported. Use 32 or a mixed one.")
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if self.stand_in is not None and any(isinstance(each, WeightAveraging) for each in callbacks):
            raise InputError("WeightAveraging cannot average an estimator. Set classifier.name=dense.")
        data = self._find_data()
        if data and data.classes != self.classes:
            raise InputError("The module and the data have different classes. See train.init_from.")
        if data and data.fold.features.settings != self.network.frozen_settings:
            raise InputError(
                "The data's features are of another front end, encoder, rate, band or window than the module's. "
                "Make both from one recipe and fold."
            )

    def on_fit_start(self) -> None:
        fold = self._fold()
        name = digest(fold.dataset.identity(), fold.name)
        if self.adapted == name:
            return
        with self._evaluating():
            steps.adapt(self.network, fold)
            self.adapted, self.choices = name, None
            if isinstance(self.stand_in, Estimator):
                self.choices = steps.finish(self.network, fold)
                validated = copy.deepcopy(self.network)
                EstimatorFitter(validated, fold).fit(fold.validation_split[0], self.choices.setting)
                self.stand_in.load_state_dict(validated.classifier.state_dict())

    def on_train_start(self) -> None:
        if not self.current_epoch:
            self.curves = {}
        norms = (
            part for part in self.network.modules() if hasattr(part, "running_mean") and not part.training
        )
        self._frozen_norms = [(norm, copy.deepcopy(dict(norm.named_buffers()))) for norm in norms]

    def on_train_epoch_start(self) -> None:
        self._unlogged = []
        if self.network.has_gradients:
            self.choices = None
        # StochasticWeightAveraging resets every batch norm, but a frozen one would never be measured again.
        for norm, statistics in self._frozen_norms:
            norm.load_state_dict(statistics, strict=False)

    def on_train_epoch_end(self) -> None:
        logged = self.trainer.callback_metrics
        for name in filter(logged.__contains__, CURVES):
            self.curves.setdefault(name, []).append(float(logged[name]))
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(plateau := config.scheduler, ReduceLROnPlateau) and plateau in self._plateaus:
                plateau.step(float(logged.get("val_loss", logged["train_loss"])))
        if not self.network.has_gradients:  # A second epoch would change nothing.
            self.trainer.should_stop = True

    def on_fit_end(self) -> None:
        if not self.diverged:
            self.to(self.trainer.strategy.root_device)._finish()
            self.cpu()

    def on_validation_start(self) -> None:
        if not self.adapted:
            self.on_fit_start()

    def on_test_start(self) -> None:
        self._finish()
        self._tested = []

    def on_predict_start(self) -> None:
        self._finish()

    def on_test_epoch_end(self) -> None:
        fold, dataset = self._fold(), self._fold().dataset
        if dataset.task.keeps_time:
            clips, scores = (
                searched_windows(self.network, fold, fold.test),
                clip_scores(self.network, fold.features, fold.test),
            )
            metrics = dataset.task.measure(clips, scores, np.array(self._finish().thresholds))
            return self._log("test_event_f1", metrics["event_f1"] or 0.0)
        rows, scores = (torch.cat(parts).numpy() for parts in zip(*self._tested, strict=True))
        clips, thresholds = dataset.clips.take(rows), np.array(self._finish().thresholds)
        if clips.weights.any():
            right = (dataset.task.decide(scores, thresholds) == clips.targets).all(axis=1)
            measured = pooled_scores(dataset.task.measure(clips, scores, thresholds))
            for name, value in ({"accuracy": np.average(right, weights=clips.weights)} | measured).items():
                self._log(f"test_{name}", float(value))

    @property
    def diverged(self) -> bool:
        return not all(math.isfinite(value) for curve in self.curves.values() for value in curve)

    def _finish(self) -> Choices:
        """A checkpoint from the middle of training is finished when it is first used."""
        if self.choices is None:
            fold = self._fold()
            if not self.adapted:
                self.on_fit_start()
            with self._evaluating():
                self.choices = self.choices or steps.finish(self.network, fold)
        return self.choices

    def _find_data(self) -> KFoldDataModule | None:
        attached = getattr(self._trainer, "datamodule", None)
        return attached if isinstance(attached, KFoldDataModule) else self._data

    def _fold(self) -> Fold:
        if data := self._find_data():
            return data.fold
        raise InputError(
            "This needs the training data, to fit the estimator and the calibration. "
            "Give it as in RecipeModule.load_from_checkpoint(path, data=data)."
        )

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self.modules()}
        self.eval()
        with torch.inference_mode(False):
            yield
        for module, mode in modes.items():
            module.training = mode

    # Optimizers

    def configure_optimizers(self) -> Any:
        epochs = self.schedule_epochs or trainer_epochs(self.trainer) or self.recipe.train.epochs
        made = configure_optimizers(self, self.recipe, self.network.context, self.learning_rate, epochs)
        schedulers = [config["scheduler"] for config in made[1]]
        self._plateaus = [each for each in schedulers if isinstance(each, ReduceLROnPlateau)]
        return made

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning steps a plateau after its checkpoint, so a resumed fit would lose that step.
        if scheduler not in self._plateaus:
            super().lr_scheduler_step(scheduler, metric)

    # Checkpoints and copies

    def get_extra_state(self) -> dict[str, Any]:
        choices = self.choices and asdict(self.choices)
        return {"adapted": self.adapted, "choices": choices, "curves": copy.deepcopy(self.curves)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.adapted, self.curves = state["adapted"], copy.deepcopy(state["curves"])
        self.choices = state["choices"] and Choices(**state["choices"])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if isinstance(self.network.classifier, Estimator):  # The checkpoint may be from before it was fitted.
            self.network.classifier._buffers.clear()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_data": None, "_frozen_norms": [], "_plateaus": []}

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A spawned process must load the local plugins before it can unpickle their classes.
        return (_new_with_plugins, (type(self), list(registry.plugin_files)), self.__getstate__())


def _new_with_plugins(cls: type[RecipeModule], files: list[Any]) -> RecipeModule:
    for file in set(files) - set(registry.plugin_files):
        registry.load_plugin(file)
    return cls.__new__(cls)


def _in_parts(streams: Streams) -> Iterator[Streams]:
    """A long clip's windows, a batch at a time."""
    for first in range(0, len(streams[0].lengths), BATCH_WINDOWS):
        rows = slice(first, first + BATCH_WINDOWS)
        yield [Padded(stream.values[rows], stream.lengths[rows]) for stream in streams]

"""What the ways of training a classifier on features have in common."""

import contextlib
import logging
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras.distribution.strategies import plain_copy
from crn_keras.numerics.blocks import RowStore, blocks_of, subset
from crn_keras.numerics.calibration import fit_sharpness
from crn_keras.numerics.validation import held_out_masks
from crn_keras.workflow.backup import Backup
from crn_keras.workflow.progress import Progress
from crn_keras.workflow.settings import Settings

logger = logging.getLogger(__name__)

# The options of one way to train, as plain data.
Choice = dict[str, Any]


class Fitted(NamedTuple):
    """A trained classifier.

    Attributes:
        classifier: The Keras model.
        sharpness: The factor that calibrates a softmax of its scores.
        curves: Accuracy on training and validation rows after each round or layer.
        chosen: The settings in force.
        search: The trials that led to them, if there was a search.
    """

    classifier: keras.Model
    sharpness: float
    curves: dict[str, list[float]]
    chosen: Choice
    search: dict[str, Any] | None = None


class Validation(NamedTuple):
    """How a choice did on held-out rows. `model` is the one trained for the last fold."""

    model: keras.Model
    scores: np.ndarray
    labels: np.ndarray
    curves: dict[str, list[float]]
    radii: np.ndarray | None = None


class Fitter:
    """Chooses, validates and trains one kind of model on fixed rows and folds.

    Attributes:
        masks: The held-out rows of each fold. Tiny data have none.
        backup: Where each finished epoch or layer is kept, if anywhere.
        scope: Enters the scope of the `tf.distribute` strategy, if there is one.
    """

    def __init__(
        self,
        x: RowStore,
        labels: np.ndarray,
        num_classes: int,
        settings: Settings,
        *,
        folds: int | None = None,
        most_held_out: int = 2000,
        verbose: bool = False,
        backup: Backup | None = None,
        strategy: Any = None,
    ) -> None:
        self.x, self.labels, self.num_classes = x, labels, num_classes
        self.settings, self.verbose, self.backup = settings, verbose, backup
        self.scope = strategy.scope if strategy else contextlib.nullcontext
        self.masks = held_out_masks(labels, settings.seed, folds, most_held_out)

    def choose(self) -> tuple[Choice, Validation | None]:
        """Return the default choice for these data."""
        raise NotImplementedError

    def default_choice(self) -> Choice:
        """Like `choose`, where the validation is not wanted."""
        return self.choose()[0]

    def validate(self, choice: Choice) -> Validation:
        raise NotImplementedError

    def train(self, choice: Choice) -> keras.Model:
        """Return a model trained on all rows."""
        raise NotImplementedError

    def finish(self, choice: Choice, validation: Validation | None, model: Any = None) -> Fitted:
        """Calibrate `model`, or else one trained on all rows, by the scores of held-out rows."""
        model = plain_copy(model or self.train(choice))
        if validation is None:
            return Fitted(model, 1.0, {}, choice)
        return Fitted(
            model, fit_sharpness(validation.scores, validation.labels), validation.curves, choice
        )

    def _fit_crn(
        self,
        model: Any,
        choice: Choice,
        fold: int | None,
        *,
        title: str | None,
        with_curves: bool,
        **options: Any,
    ) -> dict[str, list[float]]:
        """Fit on the rows outside the fold, or on all, going on from the backup.

        Returns:
            Accuracy on those rows and on the fold after each epoch, if `with_curves`.
        """
        rows = slice(None) if fold is None else ~self.masks[fold]
        curves: dict[str, list[float]] = {"accuracy": [], "val_accuracy": []}

        def record(epoch: int, logs: dict[str, float]) -> None:
            held = self.masks[fold or 0]
            predicted = scores_of(model, self.x[held]).argmax(axis=1)
            curves["accuracy"].append(float(logs["accuracy"]))
            curves["val_accuracy"].append(float(np.mean(predicted == self.labels[held])))

        callbacks = [Progress(title, self.verbose)] if title else []
        if with_curves:
            callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=record))
        if self.backup:
            keeper = self.backup.keeper((choice, fold, options), curves)
            callbacks, options["initial_epoch"] = [*callbacks, keeper], keeper.epochs_done
        model.fit(
            subset(self.x, rows), self.labels[rows], callbacks=callbacks, verbose=0, **options
        )
        return curves

    def _held_out_labels(self, masks: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([self.labels[held] for held in masks])


def scores_of(model: keras.Model, x: RowStore, batch_size: int = 2048) -> np.ndarray:
    blocks = blocks_of(x, batch_size * x[0].size)
    return np.concatenate([keras.ops.convert_to_numpy(model(block)) for block in blocks])

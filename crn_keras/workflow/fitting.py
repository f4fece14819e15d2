"""Training a calibrated classifier on features, with every open choice made on held-out rows."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras import layers, models
from crn_keras._sources import uniform_sample
from crn_keras.certification import certify
from crn_keras.numerics.calibration import fit_sharpness
from crn_keras.numerics.neighbours import class_gap
from crn_keras.numerics.relevance import column_relevance
from crn_keras.numerics.validation import held_out_masks, smoothed_accuracy
from crn_keras.workflow.crn_schedules import MANY_ROWS, ROUNDS, schedules_for
from crn_keras.workflow.progress import Progress
from crn_keras.workflow.settings import Settings

logger = logging.getLogger(__name__)

# The options of one way to train, as plain data.
Choice = dict[str, Any]

_LAYERWISE = {"r2svm": models.R2SVM, "linear-svm": models.LinearSVM, "dcn": models.DCN}
# With fewer held-out errors than this, no other schedule could be told to be better.
_FEW_ERRORS = 8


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
    """

    def __init__(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        num_classes: int,
        settings: Settings,
        *,
        folds: int | None = None,
        most_held_out: int = 2000,
        verbose: bool = False,
    ) -> None:
        self.x, self.labels, self.num_classes = x, labels, num_classes
        self.settings, self.verbose = settings, verbose
        self.masks = held_out_masks(labels, settings.seed, folds, most_held_out)

    def choose(self) -> tuple[Choice, Validation | None]:
        """Return the default choice for these data."""
        raise NotImplementedError

    def validate(self, choice: Choice) -> Validation:
        raise NotImplementedError

    def train(self, choice: Choice) -> keras.Model:
        """Return a model trained on all rows."""
        raise NotImplementedError

    def finish(self, choice: Choice, validation: Validation | None, model: Any = None) -> Fitted:
        """Calibrate `model`, or else one trained on all rows, by the scores of held-out rows."""
        model = model or self.train(choice)
        if validation is None:
            return Fitted(model, 1.0, {}, choice)
        return Fitted(
            model, fit_sharpness(validation.scores, validation.labels), validation.curves, choice
        )

    def _held_out_labels(self, masks: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([self.labels[held] for held in masks])


def fitter_for(
    x: np.ndarray, labels: np.ndarray, num_classes: int, settings: Settings, **options: Any
) -> Any:
    kind = CRNFitter if settings.model == "crn" else LayerwiseFitter
    return kind(x, labels, num_classes, settings, **options)


def fit_classifier(
    x: np.ndarray, labels: np.ndarray, num_classes: int, settings: Settings, verbose: bool
) -> Fitted:
    """Train with the default choice. A large set is trained on once, without its held-out rows."""
    fitter = fitter_for(x, labels, num_classes, settings, verbose=verbose)
    choice, validation = fitter.choose()
    return fitter.finish(choice, validation, validation.model if len(x) > MANY_ROWS else None)


class LayerwiseFitter(Fitter):
    """For the models that choose their own open settings in `fit`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._starts: list[dict] = [{} for _ in self.masks]
        self._coder = None
        if self.settings.codes:
            kind = layers.VectorCoder if self.x.ndim == 2 else layers.PatchCoder
            self._coder = kind(self.settings.codes, seed=self.settings.seed)

    def choose(self) -> tuple[Choice, Validation | None]:
        logger.info("Choosing settings on held-out rows")
        given = {
            "C": self.settings.C,
            **({"depth": self.settings.depth} if self.settings.depth else {}),
        }
        validation = self._validate(given, self.masks[:1]) if self.masks else None
        model = validation.model if validation else self.train(given)
        choice = {name: value for name, value in model.plan.items() if name in model.get_config()}
        if choice.get("width") == 0:
            choice["gain"] = None
        # One fold of a small set is too little to calibrate on.
        return choice, self.validate(choice) if len(self.masks) > 1 else validation

    def validate(self, choice: Choice) -> Validation:
        """Its curves are means over the folds, so they score every depth up to the choice's."""
        return self._validate(choice, self.masks)

    def _validate(self, choice: Choice, masks: list[np.ndarray]) -> Validation:
        scores, histories = [], []
        for held, starts in zip(masks, self._starts, strict=False):
            model, validation_data = self._model(choice), (self.x[held], self.labels[held])
            options = {"validation_data": validation_data, "warm_starts": starts, "verbose": 0}
            callbacks = [Progress("Validating", self.verbose)]
            histories.append(
                model.fit(self.x[~held], self.labels[~held], callbacks=callbacks, **options).history
            )
            blocks = np.array_split(validation_data[0], 1 + len(validation_data[0]) // 256)
            scores.append(np.concatenate([model(block) for block in blocks]))
        sizes = list(map(len, scores))
        curves = {
            key: np.average([h[key] for h in histories], 0, sizes).tolist()
            for key in ("accuracy", "val_accuracy")
        }
        return Validation(model, np.concatenate(scores), self._held_out_labels(masks), curves)

    def train(self, choice: Choice) -> keras.Model:
        model = self._model(choice)
        model.fit(self.x, self.labels, callbacks=[Progress("Training", self.verbose)], verbose=0)
        return model

    def _model(self, choice: Choice) -> Any:
        return _LAYERWISE[self.settings.model](
            self.num_classes, features=self._coder, seed=self.settings.seed, **choice
        )


class CRNFitter(Fitter):
    """Its choices are `Schedule`s as dicts."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sample = uniform_sample([(self.x, self.labels)], 8192, 2**22)[0]
        self._models: dict[tuple, models.CRN] = {}
        self._relevance: dict[int | None, np.ndarray] = {}

    def gap_at(self, emphasis: float) -> float:
        """Return the class gap of the weighted features, which radii are measured against."""
        return class_gap(self._sample[0] * self._weights(emphasis, None), self._sample[1]) or 1.0

    def _rows(self, fold: int | None) -> Any:
        return slice(None) if fold is None else ~self.masks[fold]

    def _weights(self, emphasis: float, fold: int | None) -> Any:
        """Return the columns' weights, learned without the fold's rows."""
        if emphasis and fold not in self._relevance:
            rows = self._rows(fold)
            self._relevance[fold] = column_relevance(
                self.x[rows], self.labels[rows], self.settings.seed
            )
        return self._relevance[fold] ** emphasis if emphasis else 1.0

    def choose(self) -> tuple[Choice, Validation | None]:
        schedules = schedules_for(self.x, self.num_classes, self.gap_at, self.settings)
        best: tuple[Choice, Validation | None] = schedules[0]._asdict(), None
        to_beat = -np.inf
        for schedule in schedules if self.masks else []:
            found = self.validate(schedule._asdict())
            rows, errors = (
                len(found.labels),
                np.count_nonzero(found.scores.argmax(axis=1) != found.labels),
            )
            described = f"Radius {schedule.radius:g}, {len(schedule.hidden_units)} layers"
            logger.info("%s: %.1f%% of held-out rows right", described, 100 * (1 - errors / rows))
            score = smoothed_accuracy(found.scores, found.labels, np.ones(rows))
            if score > to_beat:
                # A later schedule has to win by more than chance easily gives.
                best, to_beat = (schedule._asdict(), found), score + 0.25 * np.sqrt(errors) / rows
            if errors < _FEW_ERRORS:
                break
        return best

    def validate(
        self, choice: Choice, *, with_curves: bool = True, with_radii: bool = False
    ) -> Validation:
        curves: dict[str, list[float]] = {"accuracy": [], "val_accuracy": []}
        model, first = self._model_for(choice), self.masks[0]

        def record(epoch: int, logs: dict[str, float]) -> None:
            curves["accuracy"].append(logs["accuracy"])
            curves["val_accuracy"].append(
                np.mean(np.argmax(model(self.x[first]), 1) == self.labels[first])
            )

        watching = [keras.callbacks.LambdaCallback(on_epoch_end=record)] if with_curves else []
        if with_curves and len(self.masks) == 1:
            watching.append(
                Progress("Training" if len(self.x) > MANY_ROWS else "Validating", self.verbose)
            )
        scores, radii = [], []
        for fold, held in enumerate(self.masks):
            self._train(choice, fold, [] if fold else watching)
            scores.append(np.asarray(model(self.x[held])))
            radii.append(certify(model, self.x[held]).radius if with_radii else np.zeros(0))
        labels = self._held_out_labels(self.masks)
        return Validation(
            model,
            np.concatenate(scores),
            labels,
            curves,
            np.concatenate(radii) if with_radii else None,
        )

    def train(self, choice: Choice) -> keras.Model:
        return self._train(choice, None, [Progress("Training", self.verbose)])

    def _model_for(self, choice: Choice) -> models.CRN:
        """Return a model of the choice's shape. The last few are kept, compiled."""
        key = (tuple(choice["hidden_units"]), choice["activation"])
        model = self._models.pop(key, None)
        model = model or models.CRN(
            self.num_classes, key[0], activation=key[1], seed=self.settings.seed
        )
        self._models = dict([*self._models.items(), (key, model)][-3:])
        return model

    def _train(self, choice: Choice, fold: int | None, callbacks: Sequence) -> models.CRN:
        model, rows = self._model_for(choice), self._rows(fold)
        model.restart(
            choice["radius"], choice["learning_rate"], self._weights(choice["emphasis"], fold)
        )
        # Each epoch ends in a projection, so a fit that nobody watches has just one.
        rounds = (self.settings.epochs or ROUNDS) if callbacks else 1
        options = {
            "epochs": rounds,
            "steps_per_epoch": choice["steps"] // rounds,
            "callbacks": callbacks,
        }
        model.fit(self.x[rows], self.labels[rows], choice["batch_size"], verbose=0, **options)
        # The loss leaves the head's length free. Fixed, one fit's calibration serves another.
        kernel, bias = model.chain[-1].get_weights()
        length = np.linalg.norm(
            kernel - (kernel.mean(axis=1, keepdims=True) if len(bias) > 1 else 0)
        )
        model.chain[-1].set_weights(
            [weights * (np.sqrt(len(bias)) / length) for weights in (kernel, bias)]
        )
        return model

"""Training a calibrated classifier on features, with every open choice made on held-out rows."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras import layers, models
from crn_keras._sources import uniform_sample
from crn_keras.numerics.calibration import fit_sharpness
from crn_keras.numerics.neighbours import class_gap
from crn_keras.numerics.validation import held_out_masks, smoothed_accuracy
from crn_keras.workflow.crn_schedules import MANY_ROWS, ROUNDS, Schedule, schedules_for
from crn_keras.workflow.progress import Progress
from crn_keras.workflow.settings import Settings

logger = logging.getLogger(__name__)

_LAYERWISE = {"r2svm": models.R2SVM, "linear-svm": models.LinearSVM, "dcn": models.DCN}
_MOST_VALIDATION_ROWS = 2_000
# With fewer held-out errors than this, no other schedule could be told to be better.
_FEW_ERRORS = 8


class Fitted(NamedTuple):
    """A trained classifier.

    Attributes:
        classifier: The Keras model.
        sharpness: The factor that calibrates a softmax of its scores.
        curves: Accuracy on training and validation rows after each round or layer.
        chosen: The settings in force.
    """

    classifier: keras.Model
    sharpness: float
    curves: dict[str, list[float]]
    chosen: dict[str, Any]


class _Trial(NamedTuple):
    """Scores of held-out rows, and the curves of the first fold."""

    scores: np.ndarray
    labels: np.ndarray
    curves: dict[str, list[float]]


def fit_classifier(
    x: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    settings: Settings,
    *,
    verbose: bool = False,
) -> Fitted:
    """Choose settings and calibrate on held-out rows, then train on all rows.

    A large set is trained on once, without its few held-out rows.
    """
    masks = held_out_masks(labels, settings.seed)
    if len(labels) > MANY_ROWS:
        masks[0][
            np.random.default_rng(settings.seed).permutation(np.flatnonzero(masks[0]))[
                _MOST_VALIDATION_ROWS:
            ]
        ] = False
    if settings.model == "crn":
        return _CRNFitter(x, labels, num_classes, settings, verbose).fit(masks)
    return _fit_layerwise(x, labels, num_classes, settings, masks[:1], verbose)


def _fitted(classifier: keras.Model, trial: _Trial | None, chosen: dict[str, Any]) -> Fitted:
    if trial is None:
        return Fitted(classifier, 1.0, {}, chosen)
    return Fitted(classifier, fit_sharpness(trial.scores, trial.labels), trial.curves, chosen)


def _fit_layerwise(
    x: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    settings: Settings,
    masks: list,
    verbose: bool,
) -> Fitted:
    options: dict[str, Any] = {"C": settings.C, "seed": settings.seed}
    if settings.depth:
        options["depth"] = settings.depth
    if settings.codes:
        coder = layers.VectorCoder if x.ndim == 2 else layers.PatchCoder
        options["features"] = coder(settings.codes, seed=settings.seed)
    model, trial = _LAYERWISE[settings.model](num_classes, **options), None
    logger.info("Choosing settings on held-out rows")
    for held in masks:
        progress = Progress("Validating", verbose)
        model.fit(
            x[~held],
            labels[~held],
            validation_data=(x[held], labels[held]),
            callbacks=[progress],
            verbose=0,
        )
        trial = _Trial(np.asarray(model(x[held])), labels[held], model.history.history)
        settled = {name: value for name, value in model.plan.items() if name in model.get_config()}
        if not settled.get("width", True):
            del settled["gain"]
        model = model if len(x) > MANY_ROWS else type(model)(num_classes, **{**options, **settled})
    if not model.built:
        model.fit(x, labels, callbacks=[Progress("Training", verbose)], verbose=0)
    return _fitted(model, trial, dict(model.plan))


class _CRNFitter:
    def __init__(
        self, x: np.ndarray, labels: np.ndarray, num_classes: int, settings: Settings, verbose: bool
    ) -> None:
        self.x, self.labels, self.num_classes = x, labels, num_classes
        self.settings, self.verbose = settings, verbose
        self._models: dict[tuple, models.CRN] = {}

    def fit(self, masks: list[np.ndarray]) -> Fitted:
        gap = class_gap(*uniform_sample([(self.x, self.labels)], 8192, 2**22)[0]) or 1.0
        schedules = schedules_for(len(self.x), self.x[0].size, self.num_classes, gap, self.settings)
        best, best_trial, to_beat = schedules[0], None, -np.inf
        for schedule in schedules if masks else []:
            trial = self._validate(schedule, masks)
            errors = np.count_nonzero(trial.scores.argmax(axis=1) != trial.labels)
            rows = len(trial.labels)
            logger.info(
                "Radius %g, %d layers, %d steps: %.1f%% of held-out rows right",
                schedule.radius,
                len(schedule.hidden_units),
                schedule.steps,
                100 * (1 - errors / rows),
            )
            score = smoothed_accuracy(trial.scores, trial.labels, np.ones(rows))
            if score > to_beat:
                # A later schedule has to win by more than chance easily gives.
                best, best_trial, to_beat = schedule, trial, score + 0.25 * np.sqrt(errors) / rows
            if errors < _FEW_ERRORS:
                break
        if len(self.x) <= MANY_ROWS:
            self._train(best, slice(None), [Progress("Training", self.verbose)])
        return _fitted(self._model_for(best), best_trial, best._asdict())

    def _validate(self, schedule: Schedule, masks: list[np.ndarray]) -> _Trial:
        curves: dict[str, list[float]] = {"accuracy": [], "val_accuracy": []}
        model, first = self._model_for(schedule), masks[0]

        def record(epoch: int, logs: dict[str, float]) -> None:
            curves["accuracy"].append(logs["accuracy"])
            curves["val_accuracy"].append(
                np.mean(np.argmax(model(self.x[first]), 1) == self.labels[first])
            )

        watching = [keras.callbacks.LambdaCallback(on_epoch_end=record)]
        if len(self.x) > MANY_ROWS:
            watching.append(Progress("Training", self.verbose))
        scores = []
        for held in masks:
            self._train(schedule, ~held, watching if held is first else [])
            scores.append(np.asarray(model(self.x[held])))
        return _Trial(
            np.concatenate(scores), np.concatenate([self.labels[held] for held in masks]), curves
        )

    def _model_for(self, schedule: Schedule) -> models.CRN:
        key = (schedule.hidden_units, schedule.learning_rate)
        if key not in self._models:
            self._models[key] = models.CRN(
                self.num_classes, key[0], learning_rate=key[1], seed=self.settings.seed
            )
        return self._models[key]

    def _train(self, schedule: Schedule, rows: Any, callbacks: Sequence) -> None:
        model = self._model_for(schedule)
        model.restart(schedule.radius)
        # Each epoch ends in a projection, so a fit that nobody watches has just one.
        rounds = (self.settings.epochs or ROUNDS) if callbacks else 1
        options = {
            "epochs": rounds,
            "steps_per_epoch": schedule.steps // rounds,
            "callbacks": callbacks,
        }
        model.fit(self.x[rows], self.labels[rows], schedule.batch_size, verbose=0, **options)
        # The loss leaves the head's length free. Fixing it lets one fit's calibration serve another.
        head = model.chain[-1]
        kernel, bias = head.get_weights()
        length = np.linalg.norm(
            kernel - (kernel.mean(axis=1, keepdims=True) if len(bias) > 1 else 0)
        )
        head.set_weights([weights * (np.sqrt(len(bias)) / length) for weights in (kernel, bias)])

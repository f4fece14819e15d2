"""From candidates to a calibrated classifier: `cross_validate` each, and `finish` the best."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras.certification import certify
from crn_keras.distribution.strategies import plain_copy
from crn_keras.models import CRN, Predictor
from crn_keras.numerics.calibration import calibrated_log_loss
from crn_keras.numerics.decisions import Goal
from crn_keras.numerics.validation import smoothed_accuracy
from crn_keras.workflow.candidates import rivals_of
from crn_keras.workflow.fitting import Curves, Trainer
from crn_keras.workflow.folds import Fold
from crn_keras.workflow.goals import decision_for, shift_scores
from crn_keras.workflow.table_folds import Encodings
from crn_keras.zoo import Preset

logger = logging.getLogger(__name__)

# With fewer held-out errors than this, no other candidate could be told to be better.
FEW_ERRORS = 8
# A later candidate has to win by this many standard errors, which chance does not easily give.
LEAD_NEEDED = 0.25
# Nor may its probabilities be much worse.
_LOSS_TOLERATED = 1.1


class Validation(NamedTuple):
    """How a preset did on the held-out rows of all folds. `model` is that of the last."""

    preset: Preset
    model: keras.Model
    scores: np.ndarray
    labels: np.ndarray
    radii: np.ndarray
    curves: Curves
    weights: np.ndarray | None = None

    @property
    def right(self) -> np.ndarray:
        return self.scores.argmax(axis=1) == self.labels


class Finished(NamedTuple):
    """The model of a run, the settings that were in force, their curves, and its decision."""

    model: Predictor
    chosen: dict[str, object]
    curves: Curves
    trained_on: Fold
    goal: Goal
    decision: dict[str, Any]


def cross_validate(
    preset: Preset, folds: Sequence[Fold], trainer: Trainer, *, is_trial: bool = False
) -> Validation:
    """Train on each fold and score the rows that it holds out.

    What a layerwise model chooses for itself on the first fold holds for the others. A search's
    trial gets radii in place of a CRN's curves.
    """
    scores, radii, curves, sizes = [], [np.zeros(0)], [], []
    title = "Training" if len(folds) == 1 else ""
    for fold in folds:
        watched = fold is folds[0] and not is_trial
        model, preset, curve, held_scores = trainer.fit(preset, fold, watched=watched, title=title)
        scores.append(held_scores)
        if is_trial and isinstance(model, CRN):
            radii.append(certify(model, fold.held_x).radius)
        if curve:
            curves.append(curve)
            sizes.append(len(fold.held_labels))
    names = curves[0] if curves else ()
    means = {name: np.average([c[name] for c in curves], 0, sizes).tolist() for name in names}
    labels = np.concatenate([fold.held_labels for fold in folds])
    weighted = [fold.held_weights for fold in folds if fold.held_weights is not None]
    held = np.concatenate(scores), labels, np.concatenate(radii)
    return Validation(preset, model, *held, means, np.concatenate(weighted) if weighted else None)


def best_of(
    presets: Sequence[Preset], encodings: Encodings, trainer: Trainer, *, is_open: bool = True
) -> Validation:
    """Cross-validate the presets in turn, for as long as another could be told to be better.

    While the choice `is_open`, a result can call for rivals that are not in the list.
    """
    logger.info("Validating on held-out rows")
    waiting, best, to_beat, most_loss = list(presets), None, -np.inf, np.inf
    for number, preset in enumerate(waiting, start=1):
        # A convolutional network has no rival here, and one fold is enough to calibrate on.
        folds = encodings.of(preset).validation[: 1 if preset.body else None]
        found = cross_validate(preset, folds, trainer)
        rows, errors = len(found.labels), np.count_nonzero(~found.right)
        logger.info(
            "Candidate %d: %.1f%% of held-out rows right", number, 100 - 100 * errors / rows
        )
        score = smoothed_accuracy(found.scores, found.labels, found.weights)
        loss = calibrated_log_loss(found.scores, found.labels, found.weights)
        if score > to_beat and loss < most_loss:
            best, most_loss = found, loss * _LOSS_TOLERATED
            to_beat = score + LEAD_NEEDED * np.sqrt(errors) / rows
        if errors < FEW_ERRORS:
            break
        waiting += rivals_of(preset, errors / rows, encodings) if is_open else []
    return best or found


def finish(
    presets: Sequence[Preset], encodings: Encodings, trainer: Trainer, *, is_open: bool = True
) -> Finished:
    """Return the best preset's model for raw inputs, calibrated by its held-out scores."""
    can_validate = encodings.of(presets[0]).validation
    best = best_of(presets, encodings, trainer, is_open=is_open) if can_validate else None
    preset = best.preset if best else presets[0]
    folds = encodings.of(preset)
    if best and folds.trains_once:
        model = best.model
    else:
        model, preset, *_ = trainer.fit(preset, folds.final, watched=True, title="Training")
    held = (best.scores, best.labels, best.weights) if best else (np.zeros(0), np.zeros(0), None)
    names, settings, classifier = folds.class_names, encodings.settings, plain_copy(model)
    goal, decision, record = decision_for(settings, names, *held)
    shift_scores(classifier, decision.shifts)
    folds.encoder.learn_profile(encodings.examples.x, folds.final.x)
    positive = None if goal.positive is None else names[goal.positive]
    about = names, decision.sharpness, settings.tolerance, decision.offsets.tolist(), positive
    predictor = Predictor(folds.encoder, classifier, *about)
    chosen = {**preset.options, **preset.fit, "categories": None, "tolerance": None}
    if preset.body:
        chosen |= {**preset.body, "image_shape": folds.final.x.shape[1:]}
    if preset.model == "crn":
        chosen |= {"radius": model.radius, "relevance_power": preset.relevance_power}
    given = {name: value for name, value in chosen.items() if value is not None}
    return Finished(predictor, given, best.curves if best else {}, folds.final, goal, record)

"""Short fits that decide between dense and convolutional networks, and whether to mirror.

Validating both in full would double the time of a run that is long already.
"""

import logging
import math
from collections.abc import Sequence

import numpy as np

from crn_keras.certification import certify
from crn_keras.workflow.choosing import FEW_ERRORS, LEAD_NEEDED
from crn_keras.workflow.fitting import Trainer, scores_of
from crn_keras.workflow.folds import Fold
from crn_keras.workflow.table_folds import Encodings
from crn_keras.zoo import Preset

logger = logging.getLogger(__name__)

_STEPS, _ENOUGH_ROWS = 96, 200
# A dense network on more values is slower than the convolutional one, and far larger.
_MOST_DENSE_INPUTS = 64 * 64 * 3
# Mirroring may lose these shares of all right answers, and of those of one class beyond chance.
_LOSS_IN_ALL, _LOSS_IN_A_CLASS, _STANDARD_ERRORS = 0.1, 0.25, 3


def shortlist(
    presets: Sequence[Preset], encodings: Encodings, trainer: Trainer, radius: float | None = None
) -> list[Preset]:
    """Return the dense presets or the convolutional one, if `presets` has both kinds.

    The kind wins that gets more held-out rows right, and certified at the radius if there is one.
    """
    *dense, convolutional = presets
    if not (dense and convolutional.body and (folds := encodings.plain.validation)):
        return list(presets)
    folds = folds[: math.ceil(_ENOUGH_ROWS / len(folds[0].held_labels))]
    radius, to_beat = radius or encodings.settings.radius, -math.inf
    logger.info("Trying dense and convolutional networks briefly")
    if folds[0].x[0].size <= _MOST_DENSE_INPUTS:
        passed = _audition("Dense", dense[0], folds, trainer, radius)[0]
        if (failed := np.count_nonzero(~passed)) < FEW_ERRORS:
            return dense
        # A convolution gains more from a longer fit, so it wins a near tie.
        to_beat = passed.sum() - LEAD_NEEDED * math.sqrt(failed)
    passed, right, right_mirrored = _audition(
        "Convolutional", convolutional, folds, trainer, radius
    )
    if passed.sum() <= to_beat:
        return dense
    labels = np.concatenate([fold.held_labels for fold in folds])
    mirror = _reads_as_well(labels, right, right_mirrored)
    verdict = "so training mirrors half" if mirror else "so training mirrors none"
    shares = 100 * right.mean(), 100 * right_mirrored.mean()
    logger.info("%.1f%% right as they are and %.1f%% mirrored, %s", *shares, verdict)
    return [convolutional._replace(body=convolutional.body | {"mirror": mirror})]


def _reads_as_well(labels: np.ndarray, right: np.ndarray, right_mirrored: np.ndarray) -> bool:
    """If a network that has seen no mirrored image does, such images are more of the same."""
    before, after, changed = (
        np.bincount(labels, rows) for rows in (right, right_mirrored, right != right_mirrored)
    )
    allowed = np.maximum(_LOSS_IN_A_CLASS * before, _STANDARD_ERRORS * np.sqrt(changed))
    return bool(
        (before - after <= allowed).all() and after.sum() >= (1 - _LOSS_IN_ALL) * before.sum()
    )


def _audition(
    name: str, preset: Preset, folds: Sequence[Fold], trainer: Trainer, radius: float | None
) -> np.ndarray:
    """Return whether each held-out image passes, whether it is right, and whether mirrored too."""
    short = preset._replace(fit=preset.fit | {"epochs": 1, "steps_per_epoch": _STEPS})
    if preset.body:
        short = short._replace(body=preset.body | {"jitter": 0.0})
    outcomes = []
    for fold in folds:
        trained, images = trainer.fit(short, fold, watched=False), fold.held_x[:]
        right = trained.held_scores.argmax(axis=1) == fold.held_labels
        passed = right & (certify(trained.model, images).radius > radius) if radius else right
        mirrored = scores_of(trained.model, images[:, :, ::-1]).argmax(axis=1)
        outcomes.append([passed, right, mirrored == fold.held_labels])
    joined = np.hstack(outcomes)
    aim = "right and certified" if radius else "right"
    logger.info("%s: %.1f%% of held-out images %s", name, 100 * joined[0].mean(), aim)
    return joined

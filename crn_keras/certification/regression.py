"""Telling a regression from a classifier. Both can end in one linear unit."""

from typing import Any

import keras
from keras import ops

from crn_keras.runtime.watching import WatchesModel

_SURE, _SURER = 1.0, 4.0


def refuse_regression(model: keras.Model, columns: int, is_squashed: bool) -> None:
    """Raise `ValueError` if the model was compiled to fit its outputs to amounts.

    Args:
        model: Any model; one that is not compiled passes.
        columns: The number of its outputs.
        is_squashed: Whether they are probabilities. A softmax is a classifier under any loss.
    """
    if not model.compiled or (is_squashed and columns > 1):
        return
    for given in keras.tree.flatten(model.loss):
        if given is not None and _fits_amounts(loss := keras.losses.get(given), columns):
            raise ValueError(
                f"Model '{model.name}' is compiled for regression, with the loss {_name(loss)}, so "
                "its outputs are not labels. If it is a classifier, compile it with a "
                "cross-entropy or a hinge."
            )


def _fits_amounts(loss: Any, columns: int) -> bool:
    """A classifier's loss never grows as a right answer gets surer. This covers users' own too."""
    if isinstance(loss, WatchesModel) or "crossentropy" in _name(loss).lower():
        return False
    if "cosine_similarity" in _name(loss):
        return True
    truth = ops.one_hot([0], columns)
    try:
        sure, surer = (float(ops.mean(loss(truth, score * truth))) for score in (_SURE, _SURER))
    except Exception:  # It takes labels in another form than outputs, as no regression's does.
        return False
    return surer > sure + 1e-3 * abs(sure) + 1e-6


def _name(loss: Any) -> str:
    return getattr(loss, "name", None) or getattr(loss, "__name__", type(loss).__name__)

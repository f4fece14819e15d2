"""One reading of integer, one-hot, -1/+1 and named labels."""

import functools
from collections.abc import Sequence

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from crn_keras.plumbing.spellings import canonical
from crn_keras.runtime.backend import Tensor, require


def one_hot_labels(labels: Tensor, num_classes: int) -> Tensor:
    """Return float32 one-hot rows for labels in any accepted form.

    The forms are class indices, of shape `(n,)` or `(n, 1)`; -1/+1 for two classes; and rows
    with a single 1 among 0s or -1s. Anything else is an error.
    """
    labels = ops.cast(labels, "float32")
    if len(labels.shape) == 2 and labels.shape[1] == num_classes:
        hot = ops.cast(labels == 1, "float32")
        well_formed = ops.all((labels == hot) | (labels == -1))
        expected = "rows that hold a single 1 among 0s or -1s"
    elif len(labels.shape) == 1 or tuple(labels.shape[1:]) == (1,):
        labels = ops.reshape(labels, (-1, 1))
        expected = f"whole numbers from 0 to {num_classes - 1}"
        well_formed = True
        if num_classes == 2:
            expected = "0 and 1, or -1 and +1"
            well_formed = ops.logical_not(ops.any(labels == 0) & ops.any(labels == -1))
            labels = ops.where(labels == -1, 0.0, labels)
        hot = ops.cast(labels == ops.arange(num_classes, dtype="float32"), "float32")
    else:
        raise ValueError(
            f"Expected labels of shape (n,), (n, 1) or (n, {num_classes}). "
            f"Received: shape={tuple(labels.shape)}"
        )
    return require(
        ops.logical_and(well_formed, ops.all(ops.sum(hot, axis=1) == 1)),
        f"A label is out of range: for {num_classes} classes, expected {expected}.",
        hot,
    )


def class_ids(labels: Tensor, num_classes: int) -> Tensor:
    """Return the class index of each label, given in any form that `one_hot_labels` accepts."""
    return ops.argmax(one_hot_labels(labels, num_classes), axis=1)


def positions_of(labels: ArrayLike, class_names: Sequence[str]) -> np.ndarray:
    """Return the index of each label among the class names, or -1. `1.0` finds the class `1`."""
    by_value = {canonical(name): position for position, name in enumerate(class_names)}
    spelled = {name: position for position, name in enumerate(class_names)}

    @functools.cache
    def position_of(label: str) -> int:
        return spelled.get(label, by_value.get(canonical(label), -1))

    return np.array([position_of(str(label)) for label in np.ravel(labels)], int)

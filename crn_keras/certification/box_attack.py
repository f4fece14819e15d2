"""A search within a tolerance for an input with another label. It only calls the model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.certification import forward
from crn_keras.certification.columns import needed_box
from crn_keras.numerics.boxes import Box
from crn_keras.runtime.backend import Tensor, compiled, full_float32, gradient_of_sum
from crn_keras.runtime.internals import logits_behind

# The lengths of the steps of one search, in tolerances.
_STRIDES = (2.0, 1.0, 0.5, 0.5, 0.25, 0.25)
_CATEGORIES_TRIED = 8
# `Box.widths` rounds up, and an attack has to stay inside.
_INSIDE = 1 - 1e-4


def within_tolerance_attack(
    model: keras.Model, x: Any, tolerance: Any = None, *, starts: int = 4
) -> np.ndarray:
    """Return, for each row, whether a search found another label within the tolerance.

    A row with `headroom` of at least 1 cannot be flipped. One that the search does not flip is
    likely to be safe, but not proven so. From the row and from random points around it, the search
    tries other categories, and follows the signs of the gradient.

    Args:
        model: A classifier with one input. It needs no bound.
        x: Rows, as for `certify`.
        tolerance: As for `headroom`.
        starts: How many searches there are for each row.

    Example:

    ```python
    is_flipped = within_tolerance_attack(model, x[:5], "10%")
    ```
    """
    box = needed_box(model, tolerance)
    flipped, search = [np.zeros(0, bool)], None
    with full_float32():
        for (rows,) in forward.input_batches(model, x):
            search = search or _Search(forward.classifier_of(model), rows, box)
            flipped.append(search(rows.reshape(len(rows), -1).astype(np.float32), starts))
    return np.concatenate(flipped)


class _Search:
    def __init__(self, model: keras.Model, rows: np.ndarray, box: Box) -> None:
        self.model, self.shape, self.box = model, rows.shape[1:], box
        outputs = forward.call(model, forward.as_floats([rows[:1]]))
        self.is_squashed, self.random = logits_behind(outputs) is not None, np.random.default_rng(0)
        self._slope = compiled(lambda point, weights: gradient_of_sum(self._read, point, weights))

    def _read(self, points: Tensor) -> tuple[Tensor, Tensor]:
        points = ops.reshape(points, (-1, *self.shape))
        return forward.decide(self.model, self.is_squashed, [points])

    def _look(self, points: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Return the scores, the labels, and the gradient of the weighted scores."""
        found = self._slope(*(ops.convert_to_tensor(part, "float32") for part in (points, weights)))
        return list(map(ops.convert_to_numpy, found))

    def __call__(self, rows: np.ndarray, starts: int) -> np.ndarray:
        scores, labels = map(ops.convert_to_numpy, self._read(ops.convert_to_tensor(rows)))
        hot, widths = np.eye(scores.shape[1]), _INSIDE * self.box.widths(rows)
        rivals = np.argsort(np.where(hot[labels], np.inf, -scores), axis=1)[:, :-1][:, :2]
        flipped = np.zeros(len(rows), bool)

        def gain_at(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores, found, gradient = self._look(points, weights)
            flipped[found != labels] = True
            return (scores * weights).sum(axis=1), gradient

        for start in range(starts):
            weights = hot[rivals[:, start % rivals.shape[1]]] - hot[labels]
            base = rows.copy()
            moves = self.random.uniform(-1, 1, rows.shape) * (start >= rivals.shape[1])
            best, gradient = gain_at(base + moves * widths)
            for column in self.box.free:
                for choice in self.random.permutation(column.categories)[:_CATEGORIES_TRIED]:
                    features, other = column.features_of(choice), base.copy()
                    other[:, column.start : column.start + len(features)] = features
                    gain = gain_at(other + moves * widths)[0]
                    base[gain > best], best = other[gain > best], np.fmax(gain, best)
            for stride in _STRIDES:
                moves = np.clip(moves + stride * np.sign(gradient), -1, 1)
                gradient = gain_at(base + moves * widths)[1]
        return flipped

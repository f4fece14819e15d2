"""A search for the nearest input with another label."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras import _arguments
from crn_keras._backend import Tensor, compiled, full_float32, gradient_of_sum
from crn_keras.certification.certificates import certified_part, feature_batches
from crn_keras.certification.radius_rule import linear_scores

_OVERSHOOT = 1.02
# A search that has only crept towards the boundary is pushed over it at the end.
_LAST_OVERSHOOTS = (1.1, 1.5, 3.0, 1.0)
_BISECTIONS = 12


class Attack(NamedTuple):
    """The nearest inputs with another label that a search found.

    Attributes:
        distance: An upper bound on each row's true margin; infinity where nothing was found.
        example: The inputs at those distances; the row itself where nothing was found.
    """

    distance: np.ndarray
    example: np.ndarray


def minimum_norm_attack(
    model: keras.Model, x: Any, *, steps: int = 20, rivals: int = 3, movable: Any = None
) -> Attack:
    """Bound from above each row's distance to the decision boundary.

    The true margin lies between `certify(model, x).radius` and the distance returned here, in
    the same unit. For each rival class the search repeatedly linearises the boundary and moves
    towards the row's projection on it; a bisection then tightens the best point. The model gave
    another label to every example returned. Inputs are not confined to a box, as the certificate
    is not either.

    Args:
        model: A model that `certify` accepts.
        x: An array of rows, or a `tf.data.Dataset` of batches.
        steps: Linearisations for each rival.
        rivals: How many of the runner-up classes to try.
        movable: 1 for each feature that may change and 0 for the rest. By default all may, except
            the categories and missing-cell flags of a run on a table.
    """
    if movable is None:
        movable = model.encoder.movable_features() if hasattr(model, "radius_unit") else 1.0
    movable = np.asarray(movable, np.float32).ravel()
    search = _Search(certified_part(model), _arguments.integer("steps", steps), movable)
    rivals = _arguments.integer("rivals", rivals)
    with full_float32():
        found = [search(rows, rivals) for rows in feature_batches(model, x)]
    if not found:
        return Attack(np.zeros(0), np.zeros(0, np.float32))
    return Attack(*(np.concatenate(parts) for parts in zip(*found, strict=True)))


class _Search:
    """Works on flat rows, which it gives their shape only to call the model."""

    def __init__(self, model: keras.Model, steps: int, movable: np.ndarray) -> None:
        self.model, self.steps, self.movable = model, steps, movable
        self.row_shape: tuple[int, ...] = ()
        self.advance: Callable = compiled(self._advance)
        self.labels: Callable = compiled(lambda points: ops.argmax(self._scores(points), axis=1))

    def __call__(self, rows: np.ndarray, rivals: int) -> tuple[np.ndarray, np.ndarray]:
        self.row_shape = rows.shape[1:]
        origin = ops.convert_to_tensor(rows.reshape(len(rows), -1))
        scores = ops.convert_to_numpy(self._scores(origin))
        ranking = np.argsort(-scores, axis=1, kind="stable")
        hot = np.equal(ranking[:, : rivals + 1, None], np.arange(scores.shape[1])).astype("float32")
        label = ops.convert_to_tensor(ranking[:, 0], "int32")
        best, best_distance = origin, ops.full((len(rows), 1), np.inf)
        for rank in range(1, hot.shape[1]):
            point, direction = origin, ops.convert_to_tensor(hot[:, 0] - hot[:, rank])
            for step, overshoot in enumerate([_OVERSHOOT] * self.steps + [*_LAST_OVERSHOOTS]):
                # Shorter moves damp the zigzag between the linear pieces of the boundary.
                stride = ops.convert_to_tensor([1 / (1 + step / 4), overshoot], "float32")
                point, best, best_distance = self.advance(
                    origin, label, direction, point, stride, best, best_distance
                )
        example = ops.convert_to_numpy(self._bisect(origin, label, best))
        distance = np.linalg.norm(example.astype(np.float64) - rows.reshape(len(rows), -1), axis=1)
        found = np.isfinite(ops.convert_to_numpy(best_distance)[:, 0])
        return np.where(found, distance, np.inf), example.reshape(rows.shape)

    def _scores(self, points: Tensor) -> Tensor:
        scores = linear_scores(self.model, ops.reshape(points, (-1, *self.row_shape)))
        return ops.cast(scores, "float32")

    def _advance(
        self,
        origin: Tensor,
        label: Tensor,
        direction: Tensor,
        point: Tensor,
        stride: Tensor,
        best: Tensor,
        best_distance: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        scores, gradient = gradient_of_sum(self._scores, point, direction)
        gradient, offset = ops.multiply(gradient, self.movable), point - origin
        distance = ops.sqrt(_dot(offset, offset))
        flipped = ops.expand_dims(ops.argmax(scores, axis=1) != label, 1)
        better = flipped & (distance < best_distance)
        # Normalising first keeps the squares in range for inputs of any scale.
        largest = ops.maximum(ops.max(ops.abs(gradient), axis=1, keepdims=True), 1e-30)
        gradient, lead = gradient / largest, _dot(scores, direction) / largest
        # Fall back towards the row, then step along the normal to just past the boundary.
        pace, overshoot = stride[0], stride[1]
        kept = (1.0 - pace) * offset
        lead = lead + _dot(gradient, kept - offset)
        moved = kept - gradient * ops.divide_no_nan(lead, _dot(gradient, gradient))
        return (
            origin + overshoot * moved,
            ops.where(better, point, best),
            ops.where(better, distance, best_distance),
        )

    def _bisect(self, origin: Tensor, label: Tensor, outside: Tensor) -> Tensor:
        inside = origin
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            flipped = ops.expand_dims(self.labels(middle) != label, 1)
            inside, outside = (
                ops.where(flipped, inside, middle),
                ops.where(flipped, middle, outside),
            )
        return outside


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return ops.sum(left * right, axis=1, keepdims=True)

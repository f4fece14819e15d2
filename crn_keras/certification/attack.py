"""A search for the nearest input with another label. It only calls the model."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras.certification import forward
from crn_keras.certification.columns import movable_features
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, compiled, full_float32, gradient_of_sum
from crn_keras.runtime.internals import logits_behind

_OVERSHOOT = 1.02
# A search that has only crept towards the boundary is pushed over it at the end.
_LAST_OVERSHOOTS = (1.1, 1.5, 3.0, 1.0)
_BISECTIONS = 12
_OTHER_ROWS = 256


class Attack(NamedTuple):
    """The nearest inputs with another label that a search found.

    Attributes:
        distance: An upper bound on each row's true margin; infinity where nothing was found.
        example: The inputs at those distances; the row itself where nothing was found. For several
            inputs they are arranged as the model takes them.

    Example:

    ```python
    distance, example = minimum_norm_attack(model, x[:5], steps=3)
    ```
    """

    distance: np.ndarray
    example: Any


def minimum_norm_attack(
    model: keras.Model, x: Any, *, steps: int = 20, rivals: int = 3, movable: Any = None
) -> Attack:
    """Bound from above each row's distance to the decision boundary.

    The true margin lies between `certify(model, x).radius` and the distance returned here, in
    the same unit. For each rival class the search repeatedly linearises the boundary and moves
    towards the row's projection on it; a bisection then tightens the best point. Where gradients
    lead nowhere, it starts from another row of `x`. The model gave another label to every example
    returned. Inputs are not confined to a box, as the certificate is not either.

    Args:
        model: A classifier. It needs no bound.
        x: Rows, as for `certify`.
        steps: Linearisations for each rival.
        rivals: How many of the runner-up classes to try.
        movable: 1 for each feature that may change and 0 for the rest, over all inputs in turn. By
            default all may, except the categories and missing-cell flags of a table.

    Example:

    ```python
    attack = minimum_norm_attack(model, x[:5])
    assert (attack.distance >= certify(model, x[:5]).radius).all()
    ```
    """
    classifier = forward.classifier_of(model)
    if movable is None:
        movable = movable_features(model)
    steps, rivals = arguments.integer("steps", steps), arguments.integer("rivals", rivals)
    searches: dict[tuple, _Search] = {}
    found = []
    with full_float32():
        for inputs in forward.input_batches(model, x):
            shapes = tuple(rows.shape[1:] for rows in inputs)
            if shapes not in searches:
                searches[shapes] = _Search(classifier, inputs, steps, movable)
            found.append(searches[shapes](inputs, rivals))
    if not found:
        return Attack(np.zeros(0), np.zeros(0, np.float32))
    distance, *examples = (np.concatenate(parts) for parts in zip(*found, strict=True))
    is_several = len(examples) > 1 or isinstance(x, Mapping)
    return Attack(distance, forward.arranged(classifier, examples) if is_several else examples[0])


class _Best(NamedTuple):
    """The nearest flat points with another label so far, and their distances as a column."""

    point: Tensor
    distance: Tensor


class _Search:
    """Works on flat rows, which it cuts and gives their shapes only to call the model."""

    def __init__(
        self, model: keras.Model, inputs: list[np.ndarray], steps: int, movable: Any
    ) -> None:
        self.model, self.steps, self.movable = model, steps, np.asarray(movable, np.float32).ravel()
        self.shapes = [rows.shape[1:] for rows in inputs]
        outputs = forward.call(model, forward.as_floats([rows[:1] for rows in inputs]))
        self.is_squashed = logits_behind(outputs) is not None
        self.advance: Callable = compiled(self._advance)
        self.read: Callable = compiled(self._read)

    def __call__(self, inputs: list[np.ndarray], rivals: int) -> tuple[np.ndarray, ...]:
        rows = np.hstack([array.reshape(len(array), -1) for array in inputs])
        origin = ops.convert_to_tensor(rows.astype(np.float32))
        scores, label = self.read(origin)
        scores = ops.convert_to_numpy(scores)
        hot = np.eye(scores.shape[1], dtype=np.float32)
        own = hot[ops.convert_to_numpy(label)]
        ranking = np.argsort(np.where(own, np.inf, -scores), axis=1, kind="stable")[:, :-1]
        best = _Best(origin, ops.full((len(rows), 1), np.inf))
        for rival in ranking.T[:rivals]:
            best = self._descend(origin, label, own - hot[rival], origin, best)
        if np.isinf(ops.convert_to_numpy(best.distance)).any():
            start = self._bisect(origin, label, self._towards_other_rows(origin, label))
            rival = ops.convert_to_numpy(self.read(start)[1])
            best = self._descend(origin, label, own - hot[rival], start, best)
        example = ops.convert_to_numpy(self._bisect(origin, label, best.point))
        distance = np.linalg.norm(example.astype(np.float64) - rows, axis=1)
        found = np.isfinite(ops.convert_to_numpy(best.distance)[:, 0])
        return np.where(found, distance, np.inf), *self._cut(example)

    def _cut(self, points: Tensor) -> list[Tensor]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        reshape = np.reshape if isinstance(points, np.ndarray) else ops.reshape
        return [
            reshape(points[:, end - math.prod(shape) : end], (-1, *shape))
            for end, shape in zip(ends, self.shapes, strict=True)
        ]

    def _read(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores and the labels."""
        return forward.decide(self.model, self.is_squashed, self._cut(points))

    def _descend(
        self, origin: Tensor, label: Tensor, direction: np.ndarray, point: Tensor, best: _Best
    ) -> _Best:
        weights = ops.convert_to_tensor(direction)
        for step, overshoot in enumerate([_OVERSHOOT] * self.steps + [*_LAST_OVERSHOOTS]):
            # Shorter moves damp the zigzag between the linear pieces of the boundary.
            stride = ops.convert_to_tensor([1 / (1 + step / 4), overshoot], "float32")
            point, best = self.advance(origin, label, weights, point, stride, best)
        return best

    def _advance(
        self,
        origin: Tensor,
        label: Tensor,
        direction: Tensor,
        point: Tensor,
        stride: Tensor,
        best: _Best,
    ) -> tuple[Tensor, _Best]:
        scores, labels, gradient = gradient_of_sum(self._read, point, direction)
        gradient, offset = ops.multiply(gradient, self.movable), point - origin
        distance = ops.sqrt(_dot(offset, offset))
        better = ops.expand_dims(labels != label, 1) & (distance < best.distance)
        # Normalising first keeps the squares in range for inputs of any scale.
        largest = ops.maximum(ops.max(ops.abs(gradient), axis=1, keepdims=True), 1e-30)
        gradient, lead = gradient / largest, _dot(scores, direction) / largest
        # Fall back towards the row, then step along the normal to just past the boundary.
        pace, overshoot = stride[0], stride[1]
        kept = (1.0 - pace) * offset
        lead = lead + _dot(gradient, kept - offset)
        moved = kept - gradient * ops.divide_no_nan(lead, _dot(gradient, gradient))
        best = _Best(
            ops.where(better, point, best.point), ops.where(better, distance, best.distance)
        )
        return origin + overshoot * moved, best

    def _towards_other_rows(self, origin: Tensor, label: Tensor) -> Tensor:
        """Return each row, with its movable features from a near one of another label."""
        rows, labels = ops.convert_to_numpy(origin), ops.convert_to_numpy(label)
        centred = np.nan_to_num(rows.astype(np.float64) - rows[0])
        others = np.arange(0, len(rows), 1 + len(rows) // _OTHER_ROWS)
        closeness = 2 * centred @ centred[others].T - np.square(centred[others]).sum(axis=1)
        nearest = np.where(labels[:, None] != labels[others], closeness, -np.inf).argmax(axis=1)
        return ops.convert_to_tensor(np.where(self.movable > 0, rows[others[nearest]], rows))

    def _bisect(self, origin: Tensor, label: Tensor, outside: Tensor) -> Tensor:
        inside = origin
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            flipped = ops.expand_dims(self.read(middle)[1] != label, 1)
            inside, outside = (
                ops.where(flipped, inside, middle),
                ops.where(flipped, middle, outside),
            )
        return outside


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return ops.sum(left * right, axis=1, keepdims=True)

"""The network of a layerwise model, and the pass that trains it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras._backend import Tensor
from crn_keras.layers import RecursiveProjection, Standardization, SVMHead
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.numerics.svm import Design, Solution
from crn_keras.numerics.svm.design import row_blocks


class Rows(NamedTuple):
    """Flat features with class indices and weights."""

    x: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


# From a design, labels, weights and an optional warm start to a solution.
Solve = Callable[[Design, np.ndarray, np.ndarray, Solution | None], Solution]


class Stack(keras.layers.Layer):
    """Linear heads, each on a mix of the data and the scores of all heads before it.

    Args:
        front: Layers that turn flat features into the data that every mixer sees.
        mixers: One for each head, or None for a head that sees the data itself.
        num_classes: Number of classes.
    """

    def __init__(
        self, front: Sequence[keras.Layer], mixers: Sequence[Any], num_classes: int
    ) -> None:
        super().__init__(dtype="float32")
        self.front, self.num_classes = list(front), num_classes
        self.mixers = [mixer or keras.layers.Identity(dtype="float32") for mixer in mixers]
        options: dict[str, Any] = {"C": None, "kernel_initializer": "zeros", "dtype": "float32"}
        self.heads = [SVMHead(num_classes, **options) for _ in mixers]
        # A weight, so that early stopping and checkpoints restore it with the others.
        self.depth_in_use = self.add_weight(
            name="depth_in_use", shape=(), initializer="ones", dtype="int32", trainable=False
        )
        self.depth = 1

    def build(self, input_shape: tuple) -> None:
        for layer in self.front:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)
        for level, (mixer, head) in enumerate(zip(self.mixers, self.heads, strict=True)):
            shapes = [input_shape, (None, level * self.num_classes)] if level else input_shape
            mixer.build(shapes)
            head.build(mixer.compute_output_shape(shapes))

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.depth = int(self.depth_in_use.numpy())

    def call(self, inputs: Tensor) -> Tensor:
        data, earlier = self._data(inputs), None
        for level in range(self.depth):
            scores = self.heads[level](self._mix(level, data, earlier))
            if level + 1 < self.depth:
                earlier = ops.concatenate([earlier, scores], axis=1) if level else scores
        return scores

    def _data(self, inputs: Tensor) -> Tensor:
        for layer in self.front:
            inputs = layer(inputs)
        return inputs

    def _mix(self, level: int, data: Tensor, earlier: Tensor) -> Tensor:
        return self.mixers[level]([data, earlier] if level else data)

    def _head_inputs(self, level: int, x: np.ndarray, earlier: np.ndarray) -> Iterator[np.ndarray]:
        is_plain = not self.front and isinstance(self.mixers[level], keras.layers.Identity)
        for block in row_blocks(len(x), self.heads[level].kernel.shape[0]):
            if is_plain:
                yield x[block]
                continue
            data = self._data(ops.convert_to_tensor(x[block].astype(np.float32, copy=False)))
            scores = ops.convert_to_tensor(earlier[block, : level * self.num_classes])
            yield ops.convert_to_numpy(self._mix(level, data, scores))

    def grow(
        self, rows: Rows, solve: Solve, folds: np.ndarray | None = None, starts: dict | None = None
    ) -> Iterator[tuple[np.ndarray, Solution]]:
        """Train the heads in turn, and yield each one's scores on the rows with its solution.

        Rows of weight 0 take no part in a solve, so their scores are held-out ones.

        Args:
            rows: The training rows.
            solve: Trains one head.
            folds: A fold for each row. If given, later heads see for each row the score of a
                head that was trained without that row's fold.
            starts: Solutions from a similar stack. They are used and then replaced.
        """
        starts = {} if starts is None else starts
        for layer in self.front:
            if isinstance(layer, Standardization):
                layer.adapt(rows.x)
        earlier, previous = self._room_for_scores(rows.x), None
        for level, (mixer, head) in enumerate(zip(self.mixers, self.heads, strict=True)):
            if isinstance(mixer, RecursiveProjection):
                kernels = [one_column_a_class(head.kernel) for head in self.heads[:level]]
                mixer.adapt(earlier[:, : level * self.num_classes], kernels)
            width = head.kernel.shape[0]
            design = Design(self._head_inputs(level, rows.x, earlier), (len(rows.x), width))
            # Only from the second mixed layer on do neighbours see nearly the same inputs.
            alike = (
                level > 1
                and isinstance(mixer, RecursiveProjection)
                and mixer.mixing != "concatenate"
            )
            start = starts.get((level, width), previous if alike else None)
            starts[level, width] = previous = solution = solve(
                design, rows.labels, rows.weights, start
            )
            head.set_weights([solution.weights, solution.intercepts])
            passed_on = scores = _class_scores(design, solution)
            if folds is not None and level + 1 < len(self.heads):
                passed_on = _held_out_scores(design, rows, solve, solution, folds)
            self._record(earlier, level, passed_on)
            del design
            self.depth_in_use.assign(level + 1)
            yield scores, solution

    def follow(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each head's scores on other rows, keeping step with `grow`."""
        earlier = self._room_for_scores(x)
        for level, head in enumerate(self.heads):
            blocks = self._head_inputs(level, x, earlier)
            scores = np.concatenate(
                [ops.convert_to_numpy(head(block.astype(np.float32))) for block in blocks]
            )
            self._record(earlier, level, scores)
            yield scores

    def _room_for_scores(self, x: np.ndarray) -> np.ndarray:
        # Column-major, so that memory is touched only as levels are filled.
        return np.empty((len(x), (len(self.heads) - 1) * self.num_classes), np.float32, order="F")

    def _record(self, earlier: np.ndarray, level: int, scores: np.ndarray) -> None:
        if level + 1 < len(self.heads):
            earlier[:, level * self.num_classes : (level + 1) * self.num_classes] = scores


def _class_scores(design: Design, solution: Solution) -> np.ndarray:
    scores = design.scores(solution.weights, solution.intercepts).astype(np.float32, copy=False)
    return ops.convert_to_numpy(one_column_a_class(scores))


def _held_out_scores(
    design: Design, rows: Rows, solve: Solve, solution: Solution, folds: np.ndarray
) -> np.ndarray:
    scores = _class_scores(design, solution)
    for fold in np.unique(folds):
        left_out = (folds == fold) & (rows.weights > 0)
        if left_out.any() and rows.weights[~left_out].any():
            without = solve(design, rows.labels, rows.weights * ~left_out, solution)
            scores[left_out] = _class_scores(design, without)[left_out]
    return scores

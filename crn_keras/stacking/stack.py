"""The network of a layerwise model, and the pass that trains it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras.layers import RandomFeatures, RecursiveProjection, Standardization, SVMHead
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.numerics.blocks import (
    RowStore,
    allocate,
    blocks_of,
    is_on_disk,
    row_blocks,
    subset,
)
from crn_keras.numerics.placement import ALONE, Placement
from crn_keras.numerics.svm import Design, Solution
from crn_keras.runtime.backend import Tensor


class Rows(NamedTuple):
    """Flat features with class indices and weights."""

    x: RowStore
    labels: np.ndarray
    weights: np.ndarray

    def subset(self, rows: Any) -> Rows:
        return Rows(*(subset(part, rows) for part in self))


# From a design and labels, with the keywords of `solve_least_squares`, to a solution.
Solve = Callable[..., Solution]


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
        for level in range(len(self.heads)):
            self._build_level(level, input_shape)

    def _build_level(self, level: int, shape: tuple) -> None:
        for layer in self.front:
            if not layer.built:
                layer.build(shape)
            shape = layer.compute_output_shape(shape)
        if not self.heads[level].built:
            shapes = [shape, (None, level * self.num_classes)] if level else shape
            self.mixers[level].build(shapes)
            self.heads[level].build(self.mixers[level].compute_output_shape(shapes))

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

    def _head_inputs(self, x: RowStore, earlier: list[RowStore]) -> Iterator[np.ndarray]:
        """Yield, in blocks, the inputs of the head after those whose scores are `earlier`."""
        level = len(earlier)
        is_plain = not self.front and isinstance(self.mixers[level], keras.layers.Identity)
        width = max(x.shape[1], self.heads[level].kernel.shape[0], level * self.num_classes)
        for block in row_blocks(len(x), width, 2**20):
            if is_plain:
                yield x[block]
                continue
            data = self._data(ops.convert_to_tensor(x[block].astype(np.float32, copy=False)))
            scores = level and ops.convert_to_tensor(np.hstack([s[block] for s in earlier]))
            yield ops.convert_to_numpy(self._mix(level, data, scores))

    def grow(
        self,
        rows: Rows,
        solve: Solve,
        folds: np.ndarray | None = None,
        starts: dict | None = None,
        placement: Placement = ALONE,
        guides: dict[int, RowStore] | None = None,
    ) -> Iterator[tuple[RowStore, Solution]]:
        """Train the heads in turn, and yield each one's scores on the rows with its solution.

        Rows of weight 0 take no part in a solve, so their scores are held-out ones. A stack
        that is not built gets weights only for the layers that are drawn.

        Args:
            rows: The training rows. If they are on disk, so is all that grows with them.
            solve: Trains one head.
            folds: A fold for each row. If given, later heads see for each row the score of a
                head that was trained without that row's fold.
            starts: Solutions from a similar stack. They are used and then replaced.
            placement: Every worker passes the same rows, and solves with its share of them.
            guides: A similar stack's scores of the same rows, by level. Used and then replaced.
        """
        starts, guides = {} if starts is None else starts, {} if guides is None else guides
        for layer in self.front:
            if isinstance(layer, Standardization):
                layer.adapt(rows.x)
        share = placement.share(len(rows.x))
        own = rows.subset(share)
        earlier: list[RowStore] = []
        previous = factor = None
        for level, (mixer, head) in enumerate(zip(self.mixers, self.heads, strict=True)):
            self._build_level(level, (None, rows.x.shape[1]))
            if level:
                kernels = [one_column_a_class(head.kernel) for head in self.heads[:level]]
                sample = np.arange(0, len(rows.x), 1 + len(rows.x) // 2048)
                mixer.adapt(np.hstack([scores[sample] for scores in earlier]), kernels)
            blocks = self._head_inputs(own.x, [subset(scores, share) for scores in earlier])
            basis = None if level else self._basis_of_data()
            width = head.kernel.shape[0] if basis is None else basis.shape[1]
            design = Design(
                blocks if basis is None else (block @ basis for block in blocks),
                (len(own.x), width),
                on_disk=is_on_disk(rows.x),
                placement=placement,
            )
            # Only from the second mixed layer on do neighbours see nearly the same inputs.
            alike = (
                level > 1
                and isinstance(mixer, RecursiveProjection)
                and mixer.mixing != "concatenate"
            )
            design.factor, factor = factor if alike else None, None
            start = starts.get((level, width), previous if alike else None)
            guide = guides.get(level, earlier[-1] if alike else None)
            starts[level, width] = previous = solution = solve(
                design,
                own.labels,
                sample_weight=own.weights,
                start=start,
                similar_scores=None if guide is None else subset(guide, share),
            )
            weights = solution.weights if basis is None else basis @ solution.weights
            head.set_weights([weights, solution.intercepts])
            guides[level] = scores = self._joined(
                _class_scores(design, solution), rows.x, placement
            )
            earlier.append(scores)
            if folds is not None and level + 1 < len(self.heads):
                earlier[-1] = self._held_out_scores(design, rows, solve, solution, folds)
            factor = design.factor
            del design
            self.depth_in_use.assign(level + 1)
            yield scores, solution

    def _basis_of_data(self) -> np.ndarray | None:
        """Widened data varies in few directions, and the first head's optimum lies among them."""
        if not (self.front and isinstance(self.front[-1], RandomFeatures)):
            return None
        return np.linalg.qr(self.front[-1].kernel.numpy().T)[0]

    def follow(self, x: RowStore) -> Iterator[RowStore]:
        """Yield each head's scores on other rows, keeping step with `grow`."""
        earlier: list[RowStore] = []
        for head in self.heads:
            blocks = (block.astype(np.float32) for block in self._head_inputs(x, earlier))
            earlier.append(self._joined(map(ops.convert_to_numpy, map(head, blocks)), x, ALONE))
            yield earlier[-1]

    def _joined(self, blocks: Iterable[np.ndarray], x: RowStore, placement: Placement) -> RowStore:
        """Return the scores of all rows of `x`, given those of this worker's share in blocks."""
        scores = allocate((len(x), self.num_classes), np.float32, on_disk=is_on_disk(x))
        start = placement.share(len(x)).start
        for block in blocks:
            scores[start : start + len(block)] = block
            start += len(block)
        for block in blocks_of(scores, 2**22) if placement.workers > 1 else []:
            block[...] = placement.total(block)
        if is_on_disk(scores):
            scores.release()
        return scores

    def _held_out_scores(
        self, design: Design, rows: Rows, solve: Solve, solution: Solution, folds: np.ndarray
    ) -> RowStore:
        share = design.placement.share(len(folds))
        scores = self._joined(_class_scores(design, solution), rows.x, design.placement)
        for fold in np.unique(folds):
            left_out = (folds == fold) & (rows.weights > 0)
            if left_out.any() and rows.weights[~left_out].any():
                weights = rows.weights * ~left_out
                without = solve(
                    design, rows.labels[share], sample_weight=weights[share], start=solution
                )
                others = self._joined(_class_scores(design, without), rows.x, design.placement)
                for block in row_blocks(*scores.shape):
                    np.copyto(scores[block], others[block], where=left_out[block, None])
        return scores


def _class_scores(design: Design, solution: Solution) -> Iterator[np.ndarray]:
    for scores in design.scores(solution.weights, solution.intercepts):
        yield np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

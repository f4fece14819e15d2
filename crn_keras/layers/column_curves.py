"""A learned curve for each column of a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras.feeding.sources import uniform_sample
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.numerics.knots import quantile_knots, step_knots
from crn_keras.numerics.orthogonality import flipped
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, rows_at, serializable

_ROWS_FOR_KNOTS = 20_000
# Small first values let the columns that matter outgrow the others early.
_FIRST_CURVE_SIZE, _FIRST_VECTOR_SIZE = 0.1, 0.05
# A category that has been seen this often gets half of its vector.
_ROWS_FOR_HALF_TRUST = 20


class Tables(NamedTuple):
    """`rises` is `(columns, members * units, segments)`; `vectors` has a row for each category."""

    rises: Tensor
    vectors: Tensor


class Reading(NamedTuple):
    """Centred ramps, `(columns, segments, rows)`, and places in `vectors`, `(columns, rows)`."""

    ramps: Tensor
    places: Tensor


@serializable
class ColumnCurves(keras.layers.Layer):
    """Sends each number along a piecewise-linear curve, and each category to a vector.

    A curve bends at quantiles of its column and wherever the labels change abruptly, so it can be
    as sharp as a tree's threshold. It is flat beyond its range, so an outlier counts for no more
    than the largest value seen. As a model's first layer it is bounded near each row, and not by
    its steepest slope.

    Call `adapt` first; a `CRN` does so itself. Training holds each member's total variance at 1.

    Args:
        units: The dimensions of each curve and vector.
        members: How many sets of curves there are, for `EnsembleDense`.
        knots: The most knots of a curve.
        categories: For each of the last columns, how many codes it has. Codes count from 0, which
            also stands for any that is out of range. A radius holds these columns fixed.
        seed: Fixes the initial vectors.

    Input shape:
        `(batch, columns)`.

    Output shape:
        `(batch, members, columns * units)`.

    Example:

    ```python
    curves = ColumnCurves(members=5, categories=[3])
    curves.adapt(np.column_stack([x[:, 20], y % 3]), y)
    ```

    Reference:
        Gorishniy et al., "On Embeddings for Numerical Features in Tabular Deep Learning", 2022.
    """

    def __init__(
        self,
        units: int = 4,
        *,
        members: int = 1,
        knots: int = 33,
        categories: Sequence[int] = (),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.units = arguments.integer("units", units)
        self.members = arguments.integer("members", members)
        self.most_knots = arguments.integer("knots", knots, minimum=4)
        self.categories = tuple(arguments.integer("categories", count) for count in categories)
        self.seed = arguments.seed(seed)
        self.input_spec = keras.InputSpec(ndim=2)

    def build(self, input_shape: tuple) -> None:
        self.numbers = input_shape[1] - len(self.categories)
        if self.numbers < 0:
            raise ValueError(
                f"Expected at least the {len(self.categories)} columns of `categories`. "
                f"Received: shape={input_shape}"
            )

        def add(name: str, *shape: int, **options: Any) -> keras.Variable:
            options = {"trainable": False, "initializer": "zeros", **options}
            return self.add_weight(shape, name=name, **options)

        width, segments = self.members * self.units, self.most_knots - 1
        if self.numbers:
            # A curve with fewer knots repeats its last one.
            self.knots = add("knots", self.numbers, self.most_knots)
            self.mean_ramps = add("mean_ramps", self.numbers, segments)
            self.rises = add("rises", self.numbers, width, segments, trainable=True)
        if self.categories:
            self.shares, self.trust = (add(n, sum(self.categories), 1) for n in ("shares", "trust"))
            self.vectors = add("vectors", sum(self.categories), width, trainable=True)
        shape = input_shape[1], self.members
        self.log_emphasis = add("log_emphasis", *shape, trainable=True)
        self.scale = add("scale", *shape, aggregation="only_first_replica")
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: input_shape[1]})

    @property
    def is_adapted(self) -> bool:
        """Read from the weights, so that it also holds after `load_weights`."""
        return self.built and bool(self.scale.numpy().any())

    def adapt(self, rows: RowStore, labels: np.ndarray | None = None) -> None:
        """Take the knots and the categories' counts from an array of inputs, and start afresh.

        Without `labels`, which may be classes or one-hot rows, the knots are quantiles alone.
        """
        if not self.built:
            self.build(rows.shape)
        if self.numbers:
            labels = np.zeros(len(rows)) if labels is None else np.asarray(labels)
            sample, labels = uniform_sample([(rows, labels)], _ROWS_FOR_KNOTS, 2**23)[0]
            self._start_curves(sample, np.unique(labels, axis=0, return_inverse=True)[1].ravel())
        if self.categories:
            self._start_vectors(rows)
        self.log_emphasis.assign(ops.zeros(self.log_emphasis.shape))
        self.rescale()

    def _start_curves(self, sample: np.ndarray, labels: np.ndarray) -> None:
        knots, means, rises = (np.zeros(w.shape) for w in (self.knots, self.mean_ramps, self.rises))
        waves = np.tile(np.arange(1, self.units + 1), self.members)
        for column, values in enumerate(sample.T[: self.numbers].astype(np.float32)):
            steps = step_knots(values, labels, self.most_knots)
            own = quantile_knots(values, self.most_knots, steps)
            knots[column] = np.pad(own, (0, self.most_knots - len(own)), "edge")
            ramps = np.clip((values[:, None] - own[:-1]) / np.diff(own), 0, 1)
            means[column, : len(own) - 1] = ramps.mean(axis=0)
            cosines = np.cos(np.linspace(0, np.pi, len(own))[:, None] * waves) / waves
            rises[column, :, : len(own) - 1] = _FIRST_CURVE_SIZE * np.diff(cosines.T)
        for weight, values in ((self.knots, knots), (self.mean_ramps, means), (self.rises, rises)):
            weight.assign(values)

    def _start_vectors(self, rows: RowStore) -> None:
        counts = np.zeros((sum(self.categories), 1))
        for block in blocks_of(rows):
            places = ops.convert_to_numpy(self.places(block))
            counts[:, 0] += np.bincount(places.ravel(), minlength=len(counts))
        self.shares.assign(counts / len(rows))
        # Never 0, since the rows may be only a sample.
        self.trust.assign((counts + 1) / (counts + 1 + _ROWS_FOR_HALF_TRUST))
        normal = np.random.default_rng(self.seed).normal(size=self.vectors.shape)
        self.vectors.assign(normal * _FIRST_VECTOR_SIZE / np.sqrt(self.units))

    def rescale(self) -> Tensor:
        """Store and return each column's factor in each member, for a total variance of 1."""
        variances = []
        if self.numbers:
            shares = -ops.diff(ops.pad(self.mean_ramps, [(0, 0), (0, 1)]), axis=1)
            shares = ops.concatenate([1.0 - self.mean_ramps[:, :1], shares], axis=1)
            passed = np.triu(np.ones((self.most_knots - 1, self.most_knots), np.float32), 1)
            points = ops.matmul(self.rises, ops.subtract(passed, self.mean_ramps[..., None]))
            variances.append(ops.matmul(ops.square(points), shares[..., None])[..., 0])
        if self.categories:
            squares = ops.multiply(self.shares, ops.square(ops.multiply(self.vectors, self.trust)))
            variances.append(ops.segment_sum(squares, self._owners, len(self.categories)))
        emphasis, variances = ops.exp(self.log_emphasis), ops.concatenate(variances)
        variances = ops.sum(ops.reshape(variances, (-1, self.members, self.units)), axis=2)
        scale = emphasis * ops.rsqrt(ops.sum(variances * ops.square(emphasis), axis=0) + 1e-12)
        self.scale.assign(scale)
        return scale

    @property
    def _owners(self) -> np.ndarray:
        """The column of each category, counted from the first column of categories."""
        return np.repeat(np.arange(len(self.categories), dtype=np.int32), self.categories)

    def tables(self, training: bool | None = None) -> Tables:
        """Return the weights with all factors applied."""
        scale = self.rescale() if training and self.trainable else self.scale
        scale = ops.reshape(ops.stack([scale] * self.units, axis=2), (scale.shape[0], -1))
        rises = vectors = None
        if self.numbers:
            rises = ops.multiply(self.rises, scale[: self.numbers, :, None])
        if self.categories:
            factors = ops.take(scale[self.numbers :], self._owners, axis=0)
            vectors = ops.multiply(self.vectors, ops.multiply(self.trust, factors))
        return Tables(rises, vectors)

    def ramps(self, numbers: Tensor) -> Tensor:
        """Return the share of each segment below each number, as `(columns, segments, rows)`."""
        starts = self.knots[:, :-1, None]
        widths = self.knots[:, 1:, None] - starts
        steepness = ops.where(widths > 0, 1.0 / widths, 0.0)
        values = ops.transpose(ops.cast(numbers[:, : self.numbers], "float32"))[:, None]
        return ops.clip((values - starts) * steepness, 0.0, 1.0)

    def places(self, inputs: Tensor) -> Tensor:
        """Return, for each cell of the columns of categories, its row in `vectors`."""
        counts = np.array(self.categories, np.int32)
        codes = ops.round(ops.cast(inputs[:, self.numbers :], "float32"))
        codes = ops.where((codes >= 0) & ops.less(codes, counts.astype(np.float32)), codes, 0.0)
        return ops.add(ops.cast(codes, "int32"), (counts.cumsum(dtype=np.int32) - counts)[None])

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self.outputs(self.read(inputs), self.tables(training))

    def read(self, inputs: Tensor) -> Reading:
        ramps = self.ramps(inputs) - self.mean_ramps[..., None] if self.numbers else None
        return Reading(ramps, ops.transpose(self.places(inputs)) if self.categories else None)

    def outputs(self, reading: Reading, tables: Tables) -> Tensor:
        parts = [ops.matmul(tables.rises, reading.ramps)] if self.numbers else []
        if self.categories:
            parts.append(flipped(rows_at(tables.vectors, reading.places)))
        columns = self.numbers + len(self.categories)
        joined = ops.reshape(ops.concatenate(parts), (columns, self.members, -1))
        joined = ops.reshape(
            ops.transpose(joined, (1, 0, 2)), (self.members, columns * self.units, -1)
        )
        return ops.transpose(joined, (2, 0, 1))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.members, input_shape[1] * self.units)

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("units", "members", "categories", "seed")}
        return {**super().get_config(), **options, "knots": self.most_knots}

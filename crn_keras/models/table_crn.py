"""The Contractive Rectifier Network for tables."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.descent.table_muon import TableMuon
from crn_keras.descent.worst_case import Moves, worst_case_loss
from crn_keras.feeding.labels import one_hot_labels
from crn_keras.feeding.training_data import TrainingData
from crn_keras.layers.column_curves import ColumnCurves, Reading, Tables
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.models.bodies import table_body
from crn_keras.models.crn import CRN
from crn_keras.numerics.boxes import box_for, numbered_columns, tolerance_or_box
from crn_keras.numerics.knots import tame_values
from crn_keras.numerics.orthogonality import flipped
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, replicas_in_sync, serializable

_FIRST_HEAD_SIZE = 0.6
# Wild values blow up a column's standard deviation, and with it what a radius means there. So
# training moves a column by no more than if its unit were this many deviations of the tame values.
_MOST_TAME_DEVIATIONS = 5.0
_OF_THE_BODY = ("categories", "members", "curve_units", "knots")


@serializable
class TableCRN(CRN):
    """A `table_body` whose members each learn to classify alone. The scores are their mean.

    A member's loss is its cross-entropy, plus a little of the worst that a move by `radius` or
    within `tolerance` could make it. `fit` takes a `sample_weight` of shape `(rows, members)` too,
    so that each member can hold out other rows. It ends on an average of the last weights.

    Args:
        num_classes: Number of classes.
        hidden_units: The widths of each member's layers.
        categories: For each of the last columns, how many codes it has; see `ColumnCurves`.
        members: The number of networks.
        curve_units: The dimensions of each member's curves.
        knots: The most knots of a curve.
        radius: The certified radius to train for, in the units of the input.
        tolerance: The tolerance to train for, by the columns' positions; see `headroom`.
        robustness: The weight of the worst-case loss. More proves more, and costs log loss.
        learning_rate: The initial rate.
        seed: Fixes the initial weights and the order of rows.

    Input shape:
        `(batch, columns)`.

    Output shape:
        `(batch, num_classes)`. With `training=True` it is a dict, for `compute_loss`.

    Example:

    ```python
    rows, growers = table.to_numpy("float32")[:, :-1], table.target.to_numpy()
    crn = TableCRN(3, members=2, tolerance={0: 0.2, 12: "5%"})
    crn.fit(rows, growers, epochs=5)
    headroom = crn_keras.headroom(crn, rows)
    ```
    """

    def __init__(
        self,
        num_classes: int,
        hidden_units: Sequence[int] = (32, 32),
        *,
        categories: Sequence[int] = (),
        members: int = 10,
        curve_units: int = 3,
        knots: int = 33,
        radius: float | None = None,
        tolerance: Any = None,
        robustness: float = 0.3,
        learning_rate: float = 2e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.members = arguments.integer("members", members)
        fixed: dict[str, Any] = {"objective": "softmax", "method": "tangent_muon", **kwargs}
        super().__init__(num_classes, hidden_units, learning_rate=learning_rate, seed=seed, **fixed)
        self.categories, self.curve_units, self.knots = tuple(categories), curve_units, knots
        self.radius = None if radius is None else arguments.positive("radius", radius)
        self.robustness = arguments.positive("robustness", robustness)
        # Kept from Keras's tracking, which would rebuild every tuple.
        self.__dict__.update(tolerance=tolerance and tolerance_or_box(tolerance), box=None)

    def _new_optimizer(self) -> keras.optimizers.Optimizer:
        return TableMuon(self.learning_rate, members=self.members)

    @property
    def curves(self) -> ColumnCurves:
        return self.body.layers[0]

    @property
    def can_restart(self) -> bool:
        return False

    def build(self, input_shape: tuple) -> None:
        columns, options = input_shape[1], {name: getattr(self, name) for name in _OF_THE_BODY}
        if len(input_shape) != 2:
            raise ValueError(f"Expected rows of columns. Received: shape={input_shape[1:]}")
        if self.tolerance is not None:
            numbered = numbered_columns(columns, self.categories)
            self.__dict__["box"] = box_for(self.tolerance, numbered, columns)
        self.body = table_body(columns, hidden_units=self.hidden_units, seed=self.seed, **options)
        self.spans = self.add_weight((columns,), "ones", trainable=False, name="spans")
        super().build(input_shape)

    def _adapt(self, data: TrainingData) -> None:
        is_new = not (self.built and self.curves.is_adapted)
        super()._adapt(data)
        if is_new:
            rows, labels = data.survey.rows.astype(np.float64), data.survey.labels
            tame = np.array([tame_values(column).std() for column in rows.T])
            shares = tame / np.maximum(rows.std(axis=0), 1e-300)
            self.spans.assign(np.minimum(1, _MOST_TAME_DEVIATIONS * shares))
            self._start_head(np.log(np.bincount(labels, minlength=self.num_classes) + 1.0))

    def _start_head(self, log_counts: np.ndarray) -> None:
        shape = (self.head.kernel.shape[0], self.num_classes)
        normal = np.random.default_rng(self.seed).normal(size=shape)
        kernel, bias = normal * _FIRST_HEAD_SIZE / self.members, log_counts - log_counts.mean()
        if self.num_classes == 2:
            kernel, bias = np.diff(kernel) / 2, np.diff(bias) / 2
        self.head.set_weights([kernel, bias])

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return super().call(inputs)
        # Piece by piece, since the moves share most of the curves' work.
        reading, tables = self.curves.read(inputs), self.curves.tables(training)
        members = self._scores_by_member(reading, tables)
        moves, squares = Moves(self.curves, reading, tables), []
        if self.radius and self.curves.numbers:
            squares.append(moves.by_radius(self.radius * self.spans))
        if self.box:
            squares.append(moves.in_box(self.box))
        return {"scores": ops.mean(members, axis=0), "members": members, "squared_moves": squares}

    def member_scores(self, inputs: Tensor) -> Tensor:
        """Return each member's own scores, as `(members, batch, num_classes)`."""
        return self._scores_by_member(self.curves.read(inputs), self.curves.tables())

    def _scores_by_member(self, reading: Reading, tables: Tables) -> Tensor:
        features = self.curves.outputs(reading, tables)
        for layer in self.body.layers[1:]:
            features = layer(features)
        scores = ops.matmul(flipped(self._heads()), ops.transpose(features, (1, 2, 0)))
        return flipped(scores) + one_column_a_class(self.head.bias)

    def _heads(self) -> Tensor:
        kernel = self.members * one_column_a_class(self.head.kernel)
        return ops.reshape(kernel, (self.members, -1, self.num_classes))

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Return the members' mean loss in training, and otherwise that of the model's scores."""
        if not isinstance(y_pred, dict):
            return super().compute_loss(x, y, y_pred, _by_row(sample_weight), training)
        scores, hot = y_pred["members"], one_hot_labels(y, self.num_classes)
        weights = ops.ones_like(scores[..., 0])
        if sample_weight is not None:
            given = ops.reshape(ops.cast(sample_weight, "float32"), (ops.shape(hot)[0], -1))
            weights *= ops.transpose(given)
        # Member after member, as one long batch for whichever loss is compiled in.
        labels, flat = (
            ops.concatenate([y] * self.members),
            ops.reshape(scores, (-1, self.num_classes)),
        )
        loss = super().compute_loss(x, labels, flat, ops.ravel(weights), training)
        for squares in y_pred["squared_moves"]:
            worst = worst_case_loss(scores, hot, self._heads(), squares)
            loss += self.robustness * ops.mean(weights * worst) / replicas_in_sync()
        return loss

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Any, sample_weight: Tensor = None
    ) -> Any:
        scores = y_pred["scores"] if isinstance(y_pred, dict) else y_pred
        return super().compute_metrics(x, y, scores, _by_row(sample_weight))

    def _own_callbacks(self, given: list, batches: int | None) -> list[keras.callbacks.Callback]:
        # The stored scale is that of the last step, and not of the average that `fit` ends on.
        rescaling = keras.callbacks.LambdaCallback(on_train_end=lambda logs: self.curves.rescale())
        return [*super()._own_callbacks(given, batches), rescaling]

    def get_config(self) -> dict[str, Any]:
        own = ("num_classes", "hidden_units", *_OF_THE_BODY, "radius", "robustness")
        config = {name: getattr(self, name) for name in (*own, "learning_rate", "seed")}
        config["tolerance"] = json.dumps(self.tolerance)
        return {**keras.Layer.get_config(self), **config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TableCRN:
        return cls(**{**config, "tolerance": json.loads(config["tolerance"])})


def _by_row(sample_weight: Tensor) -> Tensor:
    is_by_member = sample_weight is not None and len(sample_weight.shape) == 2
    return ops.mean(ops.cast(sample_weight, "float32"), axis=1) if is_by_member else sample_weight

"""The base of the models that are trained layer by layer, by convex solves."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.distribution.strategies import measure_batch, placement_of, strategy_scope
from crn_keras.feeding import batches
from crn_keras.feeding.reading import check_row_shape, read_rows
from crn_keras.feeding.sources import is_batched
from crn_keras.losses import SVMLoss
from crn_keras.models.classifier import Classifier
from crn_keras.numerics.blocks import RowStore, row_blocks
from crn_keras.numerics.validation import Bonds, stratified_folds
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor
from crn_keras.runtime.internals import ReplacesLayers
from crn_keras.stacking.selection import Plan, Selection
from crn_keras.stacking.solution_store import remembered
from crn_keras.stacking.stack import Rows, Solve, Stack


class LayerwiseModel(ReplacesLayers, Classifier):
    """A Keras model whose `fit` solves one convex problem a layer, with no backpropagation.

    Attributes:
        plan: The settings in force after `fit`, whether given or chosen on held-out rows.
    """

    # The names of a subclass's constructor arguments.
    _options: tuple[str, ...] = ()
    score_folds: int | None = None
    stack: Stack

    def __init__(self, num_classes: int, features: Any, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.num_classes = arguments.integer("num_classes", num_classes, minimum=2)
        if features is not None and not hasattr(features, "encode"):
            raise ValueError(
                f"`features` must be a `PatchCoder` or a `VectorCoder`. Received: {features!r}"
            )
        self.features = features
        self.seed = arguments.seed(seed)
        self.flatten = keras.layers.Flatten(dtype="float32")
        self.plan: Plan | None = None

    def _first_plan(self, rows: int, width: int) -> tuple[Plan, list[str]]:
        """Return the settings to start from, and the names of those that are open."""
        raise NotImplementedError

    def _layers_for(self, plan: Plan, width: int) -> tuple[list[keras.Layer], list[Any]]:
        """Return the front and the mixers of a `Stack`."""
        raise NotImplementedError

    def _solver(self, plan: Plan, roughly: bool = False) -> Solve:
        """Return a partial that trains one head; `roughly` if its solutions only rank settings."""
        raise NotImplementedError

    def _default_loss(self) -> keras.losses.Loss:
        return SVMLoss(squared=True)

    def build(self, input_shape: tuple) -> None:
        shape: tuple = (None, *input_shape[1:])
        self.input_shape = shape
        if self.features is not None:
            if not self.features.built:
                self.features.build(shape)
            shape = self.features.compute_output_shape(shape)
        self._width = int(np.prod(shape[1:]))
        self._use_plan(self.plan or self._first_plan(1, self._width)[0])

    def _new_stack(self, plan: Plan) -> Stack:
        return Stack(*self._layers_for(plan, self._width), self.num_classes)

    def _use_plan(self, plan: Plan) -> None:
        if hasattr(self, "stack"):
            self.forget(self.stack)
        self.plan, self.stack = plan, self._new_stack(plan)
        self.stack.build((None, self._width))
        self._weights_changed()

    def _weights_changed(self) -> None:
        self.stack.depth = int(self.stack.depth_in_use.numpy())
        self.predict_function = self.test_function = None
        if self.features is not None:
            self.features.weights_changed()

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        self._weights_changed()

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        super().load_weights(*args, **kwargs)
        self._weights_changed()

    def call(self, inputs: Tensor) -> Tensor:
        check_row_shape(inputs.shape[1:], self.input_shape[1:])
        if self.features is not None:
            inputs = self.features(inputs)
        return self.stack(self.flatten(ops.cast(inputs, "float32")))

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Choose the loss and the metrics that are reported. They do not change what is solved."""
        arguments.unused("optimizer", optimizer, True, "a model that is trained by convex solves")
        super().compile(None, loss or self._default_loss(), **kwargs)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        class_weight: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        warm_starts: dict | None = None,
        backup_dir: str | os.PathLike | None = None,
        **others: Any,
    ) -> keras.callbacks.History:
        """Train from scratch. Callbacks see each layer as an epoch, and can stop the growth.

        Settings left open are chosen on a held-out part of the training rows, and the model is
        then trained on them all. `validation_data` is only reported on.

        Args:
            x: An array, perhaps memory-mapped, or a finite `tf.data.Dataset` or other source of
                batches, which is read once.
            y: Integer, one-hot or -1/+1 labels, for an array.
            verbose: 0 is silent; otherwise one line a layer.
            callbacks: Keras callbacks.
            validation_split: The share of the last rows to report on instead of training on.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or a source of batches.
            class_weight: A weight for the rows of each label; multiplies `sample_weight`.
            sample_weight: A weight for each row.
            groups: A value for each row. Rows with the same are held out together.
            times: A number for each row. Settings are then chosen on the rows with the highest.
            warm_starts: A dict to pass to several similar fits, each of which starts its solves
                from the last one's solutions.
            backup_dir: A folder that keeps each finished solve. A later `fit` on the same data,
                with the same seed, reads them instead of solving again.

        Returns:
            A `History` with one entry a layer.
        """
        if others:
            raise ValueError(
                f"`{type(self).__name__}.fit` solves each layer exactly, on all rows at once, so "
                f"these arguments do not apply: {', '.join(others)}. Leave them out."
            )
        rows = Rows(*read_rows(x, y, sample_weight, self.num_classes))
        bonds = Bonds(*(None if part is None else np.asarray(part) for part in (groups, times)))
        if any(part is not None and part.shape != rows.labels.shape for part in bonds):
            raise ValueError(f"`groups` and `times` need one value for each of {len(rows.x)} rows.")
        validation = None
        if validation_data is not None:
            arguments.unused(
                "validation_split", validation_split or None, True, "`validation_data`"
            )
            inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(
                (validation_data,) if is_batched(validation_data) else validation_data
            )
            validation = Rows(*read_rows(inputs, labels, weights, self.num_classes))
            check_row_shape(validation.x.shape[1:], rows.x.shape[1:])
        elif validation_split:
            rows, validation = (
                Rows(*part) for part in batches.split_off_validation(rows, validation_split)
            )
            bonds = bonds.of(slice(len(rows.x)))
        if class_weight is not None:
            table = batches.class_weight_table(class_weight, self.num_classes)
            rows = rows._replace(weights=rows.weights * table[rows.labels])
        if not rows.weights.any():
            raise ValueError("Expected some weight on the training rows. Received: all zeros")

        with strategy_scope(self):
            if not self.built:
                self.build(rows.x.shape)
            check_row_shape(rows.x.shape[1:], self.input_shape[1:])
            if self.features is not None and not self.features.is_adapted:
                self.features.adapt(rows.x)
            rows, validation = self._encoded(rows), validation and self._encoded(validation)
            plan, starts, guides = self._choose_plan(rows, bonds, backup_dir)
            starts = starts if warm_starts is None else warm_starts
            self._use_plan(plan)
            solve = self._remembered_solver(plan, backup_dir)
            layers = self.stack.grow(
                rows, solve, self._folds(rows, bonds), starts, placement_of(self), guides
            )
            return self._report(layers, rows, validation, callbacks, verbose)

    def _remembered_solver(self, plan: Plan, backup_dir: Any, roughly: bool = False) -> Solve:
        solve = self._solver(plan, roughly)
        return solve if backup_dir is None else remembered(solve, backup_dir)

    def _encoded(self, rows: Rows) -> Rows:
        x = rows.x if self.features is None else self.features.encode(rows.x)
        return rows._replace(x=x.reshape(len(x), -1))

    def _folds(self, rows: Rows, bonds: Bonds) -> np.ndarray | None:
        if not self.score_folds:
            return None
        return stratified_folds(rows.labels, self.score_folds, self.seed + 1, bonds)

    def _choose_plan(self, rows: Rows, bonds: Bonds, backup_dir: Any) -> tuple[Plan, dict, dict]:
        """Return the plan, and the starts and guides that it leaves for `Stack.grow`."""
        plan, open_settings = self._first_plan(int((rows.weights > 0).sum()), self._width)
        if not open_settings:
            return plan, {}, {}
        folds = self._folds(rows, bonds)

        def prepare(plan: Plan) -> tuple[Stack, Solve, Any]:
            return self._new_stack(plan), self._remembered_solver(plan, backup_dir, True), folds

        selection = Selection(rows, bonds, prepare, self.seed, placement_of(self))
        plan = selection.choose(plan, open_settings)
        return plan, next(iter(selection.starts), {}), selection.guides

    def _report(
        self, layers: Iterator, rows: Rows, validation: Rows | None, callbacks: Any, verbose: Any
    ) -> Any:
        """Draw the trained layers one by one, and show each to the callbacks."""
        assert self.plan is not None
        callbacks = keras.callbacks.CallbackList(
            callbacks,
            add_history=True,
            add_progbar=verbose != 0,
            model=self,
            verbose=2 if verbose else 0,
            epochs=self.plan["depth"],
            steps=1,
        )
        following = validation and self.stack.follow(validation.x)
        self.stop_training, logs = False, {}
        callbacks.on_train_begin()
        for level in range(self.plan["depth"]):
            callbacks.on_epoch_begin(level)
            scores, solution = next(layers)
            self._weights_changed()
            logs = {**self._measure(rows, scores), "gap": solution.gap}
            if validation and following:
                measured = self._measure(validation, next(following))
                logs.update({f"val_{name}": value for name, value in measured.items()})
            callbacks.on_epoch_end(level, logs)
            if self.stop_training:
                break
        callbacks.on_train_end(logs)
        return self.history

    def _measure(self, rows: Rows, scores: RowStore) -> dict[str, float]:
        self.reset_metrics()
        loss = 0.0
        for block in row_blocks(len(scores), self.num_classes, 2**22):
            parts = (rows.labels[block], scores[block], rows.weights[block])
            logs, block_loss = measure_batch(self, *map(ops.convert_to_tensor, parts))
            loss += block_loss * len(parts[0]) / len(scores)
        return {**logs, "loss": loss}

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("num_classes", "seed", *self._options)}
        features = keras.saving.serialize_keras_object(self.features)
        return {**super().get_config(), **options, "features": features}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(
            **{**config, "features": keras.saving.deserialize_keras_object(config["features"])}
        )

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": self.input_shape, "plan": dict(self.plan)} if self.plan else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.plan = config["plan"]
        self.build(config["input_shape"])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

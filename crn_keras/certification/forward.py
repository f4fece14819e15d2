"""A model's own forward pass: rows in, scores and labels out. It knows nothing of bounds."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.distribution.strategies import strategy_of
from crn_keras.feeding.sources import as_array, is_batched, numpy_batches
from crn_keras.graph import all_layers, declared_inputs, in_input_order
from crn_keras.layers import ColumnCurves
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.precision import FLOAT32, HALF_TYPES, PRECISIONS
from crn_keras.runtime.backend import Tensor, first_largest, full_float32, graphs_may_use_tf32
from crn_keras.runtime.internals import logits_behind

_VALUES_A_BATCH, _MOST_ROWS = 2**21, 4096
# A convolution makes far more of each value than a dense layer does.
_IMAGE_VALUES_A_BATCH = 2**17
_ROWS_COMPARED = 4
# A softmax's or a sigmoid's output is taken to be within this many roundoffs of the exact one.
_SQUASHING_ROUNDINGS = 16
# From probabilities nearer than this to 0 or 1, leads cannot be read back in full.
_SATURATED_SIGMOID, _SATURATED_SOFTMAX = 0.02, 1e-20


def classifier_of(model: keras.Model) -> keras.Model:
    """Return what the radius is about: a run's classifier, without the encoder of raw inputs."""
    return model.classifier if hasattr(model, "radius_unit") else model


def input_batches(model: keras.Model, x: Any) -> Iterator[list[np.ndarray]]:
    """Yield an array for each input of `classifier_of(model)`, in batches of bounded size."""
    if classifier_of(model) is not model:
        yield from ([features] for features in feature_pieces(model, model.feature_batches(x)))
        return
    for whole in (batch[0] for batch in numpy_batches(x)) if is_batched(x) else [x]:
        arrays = [as_array(part) for part in in_input_order(model, whole)]
        shapes = [array.shape for array in arrays]
        # One of several inputs may be a single column.
        if len({shape[:1] for shape in shapes}) > 1 or min(map(len, shapes)) + len(shapes) < 3:
            raise ValueError(f"Expected a batch of rows. Received: shapes {shapes}")
        width = sum(math.prod(shape[1:]) for shape in shapes)
        for rows in _blocks(model, len(arrays[0]), width, _MOST_ROWS):
            yield [array[rows] for array in arrays]


def feature_pieces(model: keras.Model, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Cut the features of a run's model into the pieces that its classifier scores at once."""
    for x in batches:
        width = math.prod(x.shape[1:])
        yield from (x[rows] for rows in _blocks(model.classifier, len(x), width, model.batch_size))


def _blocks(model: keras.Model, rows: int, width: int, most_rows: int) -> Iterator[slice]:
    layers = list(all_layers(model))
    is_spatial = any(type(layer).__name__.endswith(("1D", "2D", "3D")) for layer in layers)
    # Curves make a value of each number for every knot.
    knots = (layer.most_knots for layer in layers if isinstance(layer, ColumnCurves))
    values = (_IMAGE_VALUES_A_BATCH if is_spatial else _VALUES_A_BATCH) // max(knots, default=1)
    return row_blocks(rows, width, min(values, most_rows * width))


def arranged(model: keras.Model, inputs: Sequence[Tensor]) -> Any:
    """Return one value for each input in the list, dict or other shape that the model takes."""
    return keras.tree.pack_sequence_as(declared_inputs(model), list(inputs))


def as_floats(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Convert arrays as `predict` does."""
    with np.errstate(over="ignore"):
        return [array.astype(keras.config.floatx(), copy=False) for array in inputs]


def call(model: keras.Model, inputs: Sequence[Tensor]) -> Tensor:
    """Return the model's one output for a tensor of each input."""
    return _only(model(arranged(model, inputs), training=False))


def predict(model: keras.Model, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return what `model.predict` would for one batch, as float32."""
    with full_float32():
        outputs = model.predict_on_batch(arranged(model, as_floats(inputs)))
    return _only(outputs).astype(np.float32, copy=False)


def decide(model: keras.Model, is_squashed: bool, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Call the model, and return its scores and labels."""
    outputs = call(model, inputs)
    return scores_of(outputs, is_squashed), labels_of(outputs, is_squashed)


def scores_of(outputs: Tensor, is_squashed: bool = False) -> Tensor:
    """Return float32 scores, one column a class, from before any softmax or sigmoid.

    Where Keras has not kept those, they are read back from the probabilities if `is_squashed`,
    and shrunk so that no lead is overstated.
    """
    if (logits := logits_behind(outputs)) is not None:
        outputs = logits
    elif is_squashed:
        precision = PRECISIONS[keras.backend.standardize_dtype(outputs.dtype)]
        outputs, shrink = ops.cast(outputs, "float32"), 1 - precision.after(_SQUASHING_ROUNDINGS)
        if outputs.shape[-1] == 1:
            outputs = 2 * shrink * ops.arctanh(shrink * (2 * outputs - 1))
        else:
            outputs = shrink * ops.log(
                ops.maximum(outputs, precision.underflow / precision.roundoff)
            )
    return one_column_a_class(ops.cast(outputs, "float32"))


def labels_of(outputs: Tensor, is_squashed: bool) -> Tensor:
    """Return the class that a user reads from the outputs, as int32."""
    if outputs.shape[-1] == 1:
        return ops.cast(outputs[:, 0] > (0.5 if is_squashed else 0.0), "int32")
    return ops.cast(first_largest(outputs), "int32")


def has_half_precision(model: keras.Model) -> bool:
    return any(layer.compute_dtype in HALF_TYPES for layer in (model, *all_layers(model)))


def are_alike(found: np.ndarray, expected: np.ndarray, model: keras.Model) -> bool:
    """Whether two runs of a model differ by no more than compiling it can explain."""
    tolerance = 5e-2 if has_half_precision(model) else 1e-4
    return found.shape == expected.shape and bool(
        np.abs(found - expected).max() <= tolerance * np.abs(expected).max() + FLOAT32.underflow
    )


class Decider:
    """Scores and labels of batches, through the compiled `predict` wherever that gives them."""

    def __init__(self, model: keras.Model, is_squashed: bool) -> None:
        self.model, self.is_squashed, self.is_half = model, is_squashed, has_half_precision(model)
        self.batches, self.predicts = 0, False

    def _can_predict(self, inputs: list[np.ndarray]) -> bool:
        """Keras keeps the compiled `predict` even if a model changes beyond its variables."""
        has_constants = any(type(p) is keras.layers.Normalization for p in all_layers(self.model))
        # Under a strategy every replica would answer for the whole batch.
        if has_constants or strategy_of(self.model):
            return False
        if self.model.jit_compile and graphs_may_use_tf32():
            return False
        few = as_floats([rows[:_ROWS_COMPARED] for rows in inputs])
        with full_float32():
            called = ops.convert_to_numpy(ops.cast(call(self.model, few), "float32"))
        return are_alike(predict(self.model, few), called, self.model)

    def __call__(self, inputs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        # One batch is not worth compiling for, unless that changes how half precision rounds.
        if self.batches == (0 if self.is_half else 1):
            self.predicts = self._can_predict(inputs)
        self.batches += 1
        scores = labels = None
        if self.predicts:
            outputs = predict(self.model, inputs)
            labels = labels_of(outputs, self.is_squashed)
            if not (self.is_squashed and (self.is_half or _is_saturated(outputs))):
                scores = scores_of(outputs, self.is_squashed)
            self.predicts = self.is_half or scores is not None
        if scores is None:
            with full_float32():
                scores, called = decide(self.model, self.is_squashed, as_floats(inputs))
            labels = called if labels is None else labels
        return ops.convert_to_numpy(scores), ops.convert_to_numpy(labels).astype(np.int64)


def _is_saturated(probabilities: np.ndarray) -> bool:
    if probabilities.shape[1] == 1:
        return bool(np.minimum(probabilities, 1 - probabilities).min() < _SATURATED_SIGMOID)
    return bool(np.partition(probabilities, -2)[:, -2].min() < _SATURATED_SOFTMAX)


def _only(outputs: Any) -> Tensor:
    outputs = keras.tree.flatten(outputs)
    if len(outputs) != 1 or len(outputs[0].shape) != 2:
        shapes = [tuple(output.shape) for output in outputs]
        raise ValueError(f"Expected one output of shape (rows, classes). Received: {shapes}")
    return outputs[0]

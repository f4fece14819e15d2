"""Metrics that take integer, one-hot or -1/+1 labels."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras import _arguments
from crn_keras._backend import Tensor, is_tracing, run_eagerly_if_possible, serializable
from crn_keras._chain import WatchesModel
from crn_keras._labels import class_ids
from crn_keras.certification import bounds
from crn_keras.certification.radius_rule import RadiusRule, ends_in_probabilities
from crn_keras.layers.svm_head import one_column_a_class


@serializable
class Accuracy(keras.metrics.Mean):
    """The share of rows whose top score is that of their label.

    Unlike Keras's `"accuracy"` it understands -1/+1 labels and a single margin output.
    """

    def __init__(self, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self._direction = "up"

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        scores = one_column_a_class(y_pred)
        right = ops.equal(ops.argmax(scores, axis=1), class_ids(y_true, scores.shape[-1]))
        super().update_state(ops.cast(right, self.dtype), sample_weight)


@serializable
class CertifiedAccuracy(WatchesModel, keras.metrics.Metric):
    """The share of rows that are classified correctly and certified beyond `radius`.

    In validation and `evaluate` it uses the Lipschitz bound and rounding allowance of `certify`,
    computed from the weights under test. A metric does not see the inputs, so the allowance is
    that of a row whose norm is 100 times the radius. Over a training epoch the weights move, and
    the figure is a running estimate, marked down by as much as the model has steepened.

    Args:
        radius: In the units of the model's input.
        model: The model under test. Needed only in a loop of your own.

    Example:

    ```python
    model.compile("adam", SVMLoss(), metrics=[CertifiedAccuracy(0.5)])
    ```
    """

    # Rows are counted by how far they exceed the radius, so a larger bound can be applied later.
    _BINS, _BINS_AN_OCTAVE = 512, 64

    def __init__(
        self,
        radius: float,
        *,
        model: Any = None,
        name: str = "certified_accuracy",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.radius = _arguments.positive("radius", radius)
        self._direction = "up"
        self.counts = self.add_variable((self._BINS,), "zeros", name="counts")
        self.total = self.add_variable((), "zeros", name="total")
        # As of the last reset: the lead in scores that rounding can undo, and the rule's slopes.
        # They are copies, because on JAX a metric cannot read the model's weights during a step.
        self.allowance = self._add_term((), "allowance")
        self.slopes: Any = None
        self.watch(model)
        self._has_terms = False

    def _add_term(self, shape: tuple, name: str) -> keras.Variable:
        return self.add_variable(shape, "zeros", aggregation="only_first_replica", name=name)

    def _make_slopes(self, classes: int) -> None:
        if self.slopes is None:
            self.slopes = self._add_term((classes, classes), "slopes")

    def reset_state(self) -> None:
        super().reset_state()
        allowance, slopes = self._current_terms()
        self._make_slopes(len(slopes))
        self.allowance.assign(allowance)
        self.slopes.assign(slopes)
        self._has_terms = True

    def _current_terms(self) -> tuple[np.ndarray, np.ndarray]:
        layers = self.watched_layers()
        if ends_in_probabilities(layers):
            raise ValueError("`CertifiedAccuracy` needs raw scores, not a softmax or a sigmoid.")
        rule = RadiusRule.of(layers, bounds.row_shape(layers))
        slope, floor = rule.allowance
        with np.errstate(over="ignore"):
            slopes = np.maximum(rule.slopes * (1 + 1e-6), 1e-30).astype(np.float32)
            return np.array(101 * self.radius * slope + floor, np.float32), slopes

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if not self._has_terms:
            # Keras builds metrics in the first step, after the reset that should have come first.
            run_eagerly_if_possible(self.reset_state)
        scores = ops.cast(one_column_a_class(y_pred), "float32")
        truth = class_ids(y_true, scores.shape[-1])
        hot = ops.one_hot(truth, scores.shape[-1])
        self._make_slopes(scores.shape[-1])
        leads = ops.subtract(ops.sum(hot * scores, axis=1, keepdims=True) - scores, self.allowance)
        needed = self.radius * ops.take(self.slopes, truth, axis=0)
        excess = ops.min(ops.where(hot > 0, math.inf, leads / needed), axis=1)
        certified = (excess > 1) & ops.all((needed > 0) & ops.isfinite(scores), axis=1)
        octaves = ops.log2(ops.where(certified, excess, 1.0))
        bins = ops.cast(ops.minimum(octaves * self._BINS_AN_OCTAVE, self._BINS - 1), "int32")
        counted = ops.ones_like(excess)
        if sample_weight is not None:
            counted = ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        self.counts.assign_add(
            ops.segment_sum(ops.where(certified, counted, 0.0), bins, self._BINS)
        )
        self.total.assign_add(ops.sum(counted))

    def result(self) -> Tensor:
        first_bin = 0
        if not is_tracing() and self.total.numpy() > 0:
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = self._current_terms()[1] / self.slopes.numpy()
                growth = np.log2(ratios[~np.eye(len(ratios), dtype=bool)].max())
            # The small slack keeps the last bits of a projected norm from costing a whole bin.
            first_bin = int(
                np.nan_to_num(np.ceil(growth * self._BINS_AN_OCTAVE - 1e-3)).clip(0, 1e3)
            )
        return ops.divide_no_nan(ops.sum(self.counts[first_bin:]), self.total)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": self.radius}


def with_own_accuracy(compile_options: dict[str, Any]) -> dict[str, Any]:
    """Return `compile` options in which `"accuracy"`, the default metric, is our `Accuracy`."""
    options = {"metrics": ["accuracy"], **compile_options}
    for key in ("metrics", "weighted_metrics"):
        if isinstance(options.get(key), list | tuple):
            options[key] = [
                Accuracy() if metric == "accuracy" else metric for metric in options[key]
            ]
    return options

"""Metrics that take integer, one-hot or -1/+1 labels."""

import math
import weakref
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.certification.forward import scores_of
from crn_keras.certification.head import ends_in_probabilities
from crn_keras.certification.radius_rule import RadiusRule
from crn_keras.feeding.labels import class_ids, one_hot_labels
from crn_keras.graph import Graph
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, is_readable, run_eagerly_if_possible, serializable
from crn_keras.runtime.internals import set_direction
from crn_keras.runtime.watching import WatchesModel

__all__ = ["Accuracy", "CertifiedAccuracy", "OnProbabilities"]

# Keras's metrics that cut probabilities at thresholds, and take no class indices.
_NEED_PROBABILITIES = tuple(
    getattr(keras.metrics, name)
    for name in (
        *("AUC", "BinaryAccuracy", "BinaryCrossentropy", "BinaryIoU", "FBetaScore"),
        *("Precision", "PrecisionAtRecall", "Recall", "RecallAtPrecision"),
        *("SensitivityAtSpecificity", "SpecificityAtSensitivity"),
        *("FalseNegatives", "FalsePositives", "TrueNegatives", "TruePositives"),
    )
)


@serializable
class Accuracy(keras.metrics.Mean):
    """The share of rows whose top score is that of their label.

    Unlike Keras's `"accuracy"` it understands -1/+1 labels and a single margin output.

    Example:

    ```python
    print(Accuracy()(y, model(x)))
    ```
    """

    def __init__(self, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        set_direction(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        scores = one_column_a_class(y_pred)
        right = ops.equal(ops.argmax(scores, axis=1), class_ids(y_true, scores.shape[-1]))
        super().update_state(ops.cast(right, self.dtype), sample_weight)


@serializable
class OnProbabilities(keras.Metric):
    """Lets one of Keras's threshold metrics, such as `AUC` or `Recall`, read margin scores.

    It gets a softmax of the scores, or their log-odds if it has `from_logits=True` or the
    threshold 0. Of two classes it sees the second, as the positive one, unless it asks for a
    column a class. The models of `crn_keras.models` wrap such metrics by themselves.

    Args:
        metric: The metric. Its name is kept.

    Example:

    ```python
    crn_keras.models.CRN(2).compile(metrics=[OnProbabilities(keras.metrics.AUC())])
    ```
    """

    def __init__(self, metric: keras.Metric) -> None:
        super().__init__(name=metric.name, dtype=metric.dtype)
        self.metric, options = metric, metric.get_config()
        set_direction(self, like=metric)
        thresholds = np.ravel(options.get("thresholds", options.get("threshold")))
        self._takes_logits = bool(options.get("from_logits")) or thresholds.tolist() == [0]
        self._takes_columns = isinstance(metric, keras.metrics.FBetaScore) or any(
            options.get(name) is not None and options.get(name) is not False
            for name in ("class_id", "top_k", "multi_label")
        )

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        scores = one_column_a_class(ops.cast(y_pred, "float32"))
        hot, values = one_hot_labels(y_true, scores.shape[-1]), ops.softmax(scores)
        if self._takes_logits and scores.shape[-1] == 2:
            values = scores - ops.flip(scores, axis=1)
        elif self._takes_logits:
            values = ops.log_softmax(scores) - ops.log1p(1e-7 - values)
        if scores.shape[-1] == 2 and not self._takes_columns:
            hot, values = hot[:, 1:], values[:, 1:]
        if sample_weight is not None and not isinstance(self.metric, keras.metrics.FBetaScore):
            sample_weight = ops.reshape(sample_weight, (-1, 1))
        self.metric.update_state(hot, values, sample_weight)

    def reset_state(self) -> None:
        self.metric.reset_state()

    def result(self) -> Tensor:
        return self.metric.result()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.saving.serialize_keras_object(self.metric)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> OnProbabilities:
        return cls(keras.saving.deserialize_keras_object(config["metric"]))


@serializable
class CertifiedAccuracy(WatchesModel, keras.metrics.Metric):
    """The share of rows that are classified correctly and certified beyond `radius`.

    In validation and `evaluate` it uses the Lipschitz bound and rounding allowance of `certify`,
    computed from the weights under test. A metric does not see the inputs, so the allowance is
    that of a row 100 radii from the centre. Over a training epoch the weights move, and
    the figure is a running estimate, marked down by as much as the model has steepened.

    Args:
        radius: In the units of the model's input.
        model: The model under test. Needed in a loop of your own, or if the model has no `SVMHead`
            or `ContractiveDense`.

    Example:

    ```python
    print(CertifiedAccuracy(2.0, model=model)(y, model(x)))
    crn_keras.models.CRN(10).compile(metrics=[CertifiedAccuracy(2.0)])
    ```
    """

    # Rows are counted by how far they exceed the radius, so a larger bound can be applied later.
    _BINS, _BINS_AN_OCTAVE = 512, 64
    _RADII_FROM_THE_CENTRE = 100

    def __init__(
        self,
        radius: float,
        *,
        model: Any = None,
        name: str = "certified_accuracy",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.radius = arguments.positive("radius", radius)
        set_direction(self)
        self.counts = self.add_variable((self._BINS,), "zeros", name="counts")
        self.total = self.add_variable((), "zeros", name="total")
        # As of the last reset: the lead in scores that rounding can undo, and the rule's slopes.
        # They are copies, because on JAX a metric cannot read the model's weights during a step.
        self.allowance = self._add_term((), "allowance")
        self.slopes: Any = None
        self.watch(model)
        self._served: Any = lambda: None
        self._is_in_step = False

    def _add_term(self, shape: tuple, name: str) -> keras.Variable:
        return self.add_variable(shape, "zeros", aggregation="only_first_replica", name=name)

    def reset_state(self) -> None:
        self.counts.assign(ops.zeros(self._BINS))
        self.total.assign(0.0)
        self._copy_terms()

    def _copy_terms(self) -> None:
        if self._served() is not None:
            allowance, slopes = self._current_terms()
            self.allowance.assign(allowance)
            self.slopes.assign(slopes)

    def _current_terms(self) -> tuple[np.ndarray, np.ndarray]:
        rule = RadiusRule.of(self._served())
        furthest = (self._RADII_FROM_THE_CENTRE + 1) * self.radius
        allowance = rule.allowance @ (furthest, 1) if furthest < rule.reach else np.inf
        with np.errstate(over="ignore"):
            steepening = 1 + 1e-6 + rule.setback @ (furthest, 1) / self.radius
            slopes = np.maximum(rule.slopes * steepening, 1e-30).astype(np.float32)
            return np.array(allowance, np.float32), slopes

    def _serve(self, model: keras.Model, scores: Tensor) -> None:
        """Take a model that shows only now, in its first step, after the reset before that step."""
        if former := self._served():
            # Its compiled steps would not say so when it has its turn again.
            former.train_function = former.test_function = None
        classes = max(2, scores.shape[-1])
        if self.slopes is None or self.slopes.shape[0] != classes:
            self.slopes = self._add_term((classes, classes), "slopes")
        self._served, self._is_squashed = weakref.ref(model), ends_in_probabilities(Graph(model))
        run_eagerly_if_possible(self._copy_terms, scores)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if (model := self.running_model()) is not self._served():
            self._serve(model, y_pred)
        # Keras reads its metrics in every step, when JAX has taken the weights out of the model.
        self._is_in_step = self.is_compiled_into(model)
        scores = scores_of(y_pred, self._is_squashed)
        truth = class_ids(y_true, scores.shape[-1])
        hot = ops.one_hot(truth, scores.shape[-1])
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
        first_bin, is_in_step, self._is_in_step = 0, self._is_in_step, False
        if not is_in_step and is_readable(self.total) and self.total.numpy() > 0:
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


def for_margin_scores(compile_options: dict[str, Any]) -> dict[str, Any]:
    """Return `compile` options whose metrics can read scores. The default is our `Accuracy`."""

    def adapted(metric: Any) -> Any:
        if isinstance(metric, str) and metric.lower() in ("accuracy", "acc"):
            return Accuracy(metric)
        found = keras.metrics.get(metric) if isinstance(metric, str) else metric
        if not isinstance(found, _NEED_PROBABILITIES):
            return metric
        # Keras logs a metric that is given by name under that name.
        found.name = metric if isinstance(metric, str) else found.name
        return OnProbabilities(found)

    options = {"metrics": ["accuracy"], **compile_options}
    for key in ("metrics", "weighted_metrics"):
        if isinstance(options.get(key), list | tuple):
            options[key] = [adapted(metric) for metric in options[key]]
    return options

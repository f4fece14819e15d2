"""Maximum-margin losses. Each takes integer, one-hot or -1/+1 labels."""

import functools
import weakref
from typing import Any

import keras
from keras import ops

from crn_keras.feeding.labels import one_hot_labels
from crn_keras.graph import Graph
from crn_keras.layers import InputScaling, SVMHead
from crn_keras.layers.svm_head import one_column_a_class, squared_gaps
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, as_tensor, never_compiled, serializable
from crn_keras.runtime.watching import WatchesModel

__all__ = ["HardMarginLoss", "RadiusLoss", "SVMLoss", "SoftmaxLoss"]

# Takes the true class out of a minimum over classes; small enough to survive further arithmetic.
_FAR = 1e9


@serializable
class SVMLoss(keras.losses.Loss):
    """The slack of a soft-margin SVM; `SVMHead` adds the penalty on the weights.

    Args:
        squared: Whether to square each slack.
        multi_class: `"ovr"` sums the slacks `max(0, 1 - y_j f_j)` of all one-vs-rest machines.
            `"crammer_singer"` takes `max(0, 1 + max_j f_j - f_y)` over the wrong classes `j`.
            For two classes both are the binary slack `max(0, 1 - y f)`.

    Example:

    ```python
    crn_keras.models.CRN(10).compile("sgd", SVMLoss(squared=True))
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, equation 21.
    """

    def __init__(self, *, squared: bool = False, multi_class: str = "ovr", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.squared = squared
        self.multi_class = arguments.one_of("multi_class", multi_class, ("ovr", "crammer_singer"))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        scores = one_column_a_class(y_pred)
        hot = ops.cast(one_hot_labels(y_true, scores.shape[-1]), scores.dtype)
        if self.multi_class == "crammer_singer" and scores.shape[-1] > 2:
            margins = ops.min(_leads(hot, scores) + _FAR * hot, axis=1, keepdims=True)
        else:
            margins = functional_margins(hot, scores)
        slack = ops.relu(1.0 - margins)
        return ops.sum(ops.square(slack) if self.squared else slack, axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "squared": self.squared, "multi_class": self.multi_class}


@serializable
class SoftmaxLoss(keras.losses.Loss):
    """Cross-entropy on raw scores, for the paper's softmax baseline.

    Example:

    ```python
    print(SoftmaxLoss()(y, model(x)))
    ```
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        scores = one_column_a_class(y_pred)
        hot = ops.cast(one_hot_labels(y_true, scores.shape[-1]), scores.dtype)
        return ops.logsumexp(-_leads(hot, scores), axis=1)


class _GeometricLoss(WatchesModel, keras.losses.Loss):
    """A loss on the distances from a row to the boundaries between its class and each other."""

    def __init__(self, model: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.watch(model)
        self._graphs: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    @never_compiled
    def running_graph(self) -> Graph:
        """Return the running model's graph. It is kept, since PyTorch asks at every step."""
        model = self.running_model()
        if self._graphs.get(model, (None,))[0] != model.layers:
            self._graphs[model] = (model.layers, Graph(model))
        return self._graphs[model][1]

    def distances(self, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
        """Return signed distances in the space that the head sees, and the one-hot labels."""
        scores = one_column_a_class(y_pred)
        hot = ops.cast(one_hot_labels(y_true, scores.shape[-1]), scores.dtype)
        head = self.running_graph().steps[-1].operation
        if not isinstance(head, SVMHead | keras.layers.Dense):
            raise ValueError(
                f"`{type(self).__name__}` needs a model that ends in an `SVMHead` or a `Dense`. "
                f"Received: {type(head).__name__}"
            )
        weights = ops.cast(one_column_a_class(head.kernel), scores.dtype)
        gaps = squared_gaps(hot, weights) + hot
        return _leads(hot, scores) * ops.rsqrt(ops.maximum(gaps, 1e-12)), hot


@serializable
class RadiusLoss(_GeometricLoss):
    """Trains a contractive network for a certified radius.

    With `r_j = (f_y - f_j) / ||w_y - w_j||`, the certified distance to class `j`, the loss is the
    softened hinge `softness * log(1 + sum_j exp((1 - r_j / radius) / softness))`.

    Args:
        radius: The target, in the units of the model's input. Layers other than `InputScaling` and
            `Rescaling` are taken to be contractive.
        model: The model whose last layer holds the `w`. Needed in a loop of your own, or if
            the model has no `SVMHead` or `ContractiveDense`.
        softness: Width of the hinge's corner, as a share of the radius.
        saturation: If given, a row's loss `l` becomes `saturation * log(1 + l / saturation)`.
            Rows far from being certified then pull less, which certifies more of the others and
            costs clean accuracy.

    Example:

    ```python
    print(RadiusLoss(2.0, model=model)(y, model(x)))  # in `compile` it finds the model
    ```
    """

    def __init__(
        self,
        radius: float,
        *,
        model: Any = None,
        softness: float = 0.25,
        saturation: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, **kwargs)
        self._radius = keras.Variable(1.0, dtype="float32", trainable=False, name="radius")
        self.radius = radius
        self.saturation = (
            None if saturation is None else arguments.positive("saturation", saturation)
        )
        self.softness = arguments.positive("softness", softness)

    @property
    def radius(self) -> float:
        """The target. Setting it takes effect at once; on JAX, at the next `compile`."""
        return self._given_radius

    @radius.setter
    def radius(self, value: float) -> None:
        self._given_radius = arguments.positive("radius", value)
        self._radius.assign(value)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        distances, hot = self.distances(y_true, y_pred)
        target = as_tensor(self._radius) * _scaling_of(self.running_graph())
        # The true class has distance 0 and so supplies the 1 inside the logarithm.
        shortfall = (1.0 - hot - distances / target) / self.softness
        loss = self.softness * ops.logsumexp(shortfall, axis=1)
        return self.saturation * ops.log1p(loss / self.saturation) if self.saturation else loss

    def get_config(self) -> dict[str, Any]:
        options = ("radius", "softness", "saturation")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}


@serializable
class HardMarginLoss(_GeometricLoss):
    """Maximises the smallest margin of the training set, allowing no slack.

    Minimising `||w||` subject to `y f >= 1` is the same as maximising the smallest `y f / ||w||`,
    which needs no feasible start. The loss is minus a soft minimum of that distance over the
    batch. Rows with sample weight 0 are left out.

    Args:
        model: The model whose last layer holds `w`. Needed in a loop of your own, or if
            the model has no `SVMHead` or `ContractiveDense`.
        softness: Width of the soft minimum, as a share of the batch's mean distance.

    Example:

    ```python
    print(HardMarginLoss(model=model)(y, model(x)))  # in `compile` it finds the model
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, equation 19.
    """

    def __init__(self, *, model: Any = None, softness: float = 0.02, **kwargs: Any) -> None:
        super().__init__(model, **kwargs)
        self.softness = arguments.positive("softness", softness)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        distances, hot = self.distances(y_true, ops.cast(y_pred, self.dtype))
        nearest = ops.min(distances + _FAR * hot, axis=1)
        width = self.softness * ops.mean(ops.abs(nearest)) + 1e-12
        closeness = -nearest / width
        if sample_weight is not None:
            weights = ops.reshape(ops.cast(sample_weight, self.dtype), (-1,))
            closeness = ops.where(weights > 0, closeness, -float("inf"))
            closeness = ops.where(ops.any(weights > 0), closeness, 0.0)
            nearest = ops.where(weights > 0, nearest, 0.0)
        return -ops.sum(ops.stop_gradient(ops.softmax(closeness)) * nearest)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "softness": self.softness}


def functional_margins(hot: Tensor, scores: Tensor) -> Tensor:
    """Return `y f` of each one-vs-rest machine. Two classes have a single machine."""
    margins = (2.0 * hot - 1.0) * scores
    return ops.mean(margins, axis=1, keepdims=True) if scores.shape[-1] == 2 else margins


def _scaling_of(graph: Graph) -> Tensor:
    """Return the largest factor by which the scaling layers on one path stretch the input."""
    factors: dict[int, Tensor] = {}
    for step in graph.steps:
        before = [factors[id(tensor)] for tensor in step.inputs if id(tensor) in factors]
        factor = functools.reduce(ops.maximum, before) if before else 1.0
        if isinstance(step.operation, InputScaling | keras.layers.Rescaling):
            factor = factor * ops.max(ops.abs(ops.cast(step.operation.scale, "float32")))
        factors.update(dict.fromkeys(map(id, keras.tree.flatten(step.output)), factor))
    return factors[id(graph.output)]


def _leads(hot: Tensor, scores: Tensor) -> Tensor:
    return ops.sum(hot * scores, axis=1, keepdims=True) - scores

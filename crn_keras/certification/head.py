"""The last linear map of a classifier, and what it does with the scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import KerasTensor, activations, layers

from crn_keras.certification.fold import bound_of, unknown
from crn_keras.certification.rules.affine import kernel_of
from crn_keras.certification.rules.registry import as_float64
from crn_keras.graph import Graph, UnknownBoundError
from crn_keras.layers import SVMHead


class Head(NamedTuple):
    """Scores are `features @ kernel + bias`. A single one, `f`, stands for `(-f, f)`.

    Attributes:
        layer: The `Dense` or `SVMHead`. Without one the features are the scores.
        dtypes: That of the product, then those that the scores are cast to.
        is_squashed: Whether a softmax or a sigmoid follows. Both keep the order of the scores.
    """

    features: KerasTensor
    layer: Any
    kernel: np.ndarray
    bias: np.ndarray
    dtypes: list[str]
    is_squashed: bool

    @classmethod
    def of(cls, graph: Graph) -> Head:
        """Find the head, and read its weights as they are now."""
        if len(graph.output.shape) != 2:
            raise UnknownBoundError(
                f"Expected scores of shape (rows, classes). Received: shape={graph.output.shape}"
            )
        columns, scores = graph.output.shape[1], graph.output
        step = graph.maker(scores)
        is_squashed = ends_in_probabilities(graph)
        dtypes: list[str] = []
        squashing = step if is_squashed else None
        while _only_casts(step.operation) or step is squashing:
            if any(part is not None and part is not False for part in step.options.values()):
                raise unknown(step.operation, f"the arguments {list(step.options)}")
            if type(step.operation) is layers.Dense:
                break
            dtypes.insert(0, step.operation.compute_dtype)
            step = graph.maker(scores := step.inputs[0])
        layer = step.operation
        is_dense = type(layer) is layers.Dense and (step is squashing or _is_linear(layer))
        if not (is_dense or type(layer) is SVMHead):
            identity, dtypes = np.eye(columns), ["float32", *dtypes]
            return cls(scores, None, identity, np.zeros(columns), dtypes, is_squashed)
        try:
            kernel = kernel_of(layer)
        except UnknownBoundError as error:
            raise unknown(layer, str(error)) from None
        bias = np.broadcast_to(as_float64(layer.bias), kernel.shape[1:])
        return cls(step.inputs[0], layer, kernel, bias, [layer.compute_dtype, *dtypes], is_squashed)


def lipschitz_bound(model: keras.Model, input_shape: Sequence | None = None) -> float:
    """Return an upper bound on the L2 Lipschitz constant of everything before the model's head.

    The head is a last `Dense` or `SVMHead`; if there is none, the bound is that of the whole
    model. It is computed in float64 from the weights as they are now.

    Args:
        model: A `Sequential` or functional model, a `CRN` or a `LinearSVM`.
        input_shape: The shape of one row, or a list of those of several inputs. It is needed only
            if the model leaves a size open.

    Raises:
        ValueError: A layer has no known bound.

    Example:

    ```python
    print(lipschitz_bound(model))
    ```
    """
    is_one_shape = input_shape is not None and not keras.tree.is_nested(input_shape[0])
    graph = Graph(model, [input_shape] if is_one_shape else input_shape)  # type: ignore[list-item]
    features = Head.of(graph).features if len(graph.output.shape) == 2 else graph.output
    return bound_of(graph, features).lipschitz


def _is_linear(layer: Any) -> bool:
    return getattr(layer, "activation", activations.linear) is activations.linear


def _only_casts(layer: Any) -> bool:
    return type(layer) in (layers.Activation, layers.Identity) and _is_linear(layer)


def ends_in_probabilities(graph: Graph) -> bool:
    """Whether a softmax or a sigmoid is last. An end that leaves the label unclear is refused."""
    layer, columns = graph.steps[-1].operation, graph.output.shape[-1]
    activation = layer.activation if type(layer) in (layers.Dense, layers.Activation) else None
    if type(layer) is layers.Softmax and layer.axis in (-1, 1):
        activation = activations.softmax
    if activation is (activations.sigmoid if columns == 1 else activations.softmax):
        return True
    is_bent = activation not in (None, activations.linear) or type(layer) is layers.ReLU
    if activation is activations.sigmoid or (columns == 1 and is_bent):
        raise unknown(layer, "an activation that gives no single label")
    return False

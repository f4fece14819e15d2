"""Rescalings that leave the decision boundary where it is."""

import warnings
from typing import Any

import keras
import numpy as np

from crn_keras.certification.certificates import training_margin
from crn_keras.certification.head import Head
from crn_keras.certification.rules.registry import as_float64
from crn_keras.graph import Cast, Graph
from crn_keras.layers import ContractiveDense, MaxMin, SVMHead
from crn_keras.layers.input_scaling import InputScaling
from crn_keras.numerics.norms import spectral_norm_bound

# These commute with multiplication by a positive number.
_HOMOGENEOUS = (
    keras.layers.Dropout,
    keras.layers.Flatten,
    keras.layers.LeakyReLU,
    keras.layers.Reshape,
    MaxMin,
)
_PREPROCESSING = (InputScaling, keras.layers.Normalization, keras.layers.Rescaling)
_ACTIVATION_NAMES = {keras.activations.relu: "relu", keras.activations.linear: "linear"}


def to_contractive(model: keras.Model) -> keras.Sequential:
    """Rescale a trained ReLU network into a CRN with the same scores (An et al., Proposition 1).

    Each hidden kernel is divided by its spectral norm, each bias by the product of the norms so
    far, and the head is multiplied by the product of all. The boundary stays where it is, and so
    do the radii: to widen them, train the result on. A softmax at the end is dropped, and the
    original model is not changed.

    Raises:
        ValueError: A hidden layer does not commute with scaling. The message names it.

    Example:

    ```python
    dense = keras.layers.Dense
    plain = keras.Sequential([keras.Input((64,)), dense(32, "relu"), dense(10)])
    print(certify(to_contractive(plain), x).radius.mean())
    ```
    """
    graph = Graph(model)
    head = Head.of(graph)
    steps = graph.steps_to(head.features)
    body = [step.operation for step in steps if not isinstance(step.operation, Cast)]
    layers, weights = [], []
    shrinkage, before_first_kernel = 1.0, True
    for layer in body:
        if activation := _dense_activation(layer):
            kernel = as_float64(layer.kernel)
            norm = float(spectral_norm_bound(kernel)) or 1.0
            shrinkage, before_first_kernel = shrinkage * norm, False
            layers.append(ContractiveDense(layer.units, activation))
            weights.append([kernel / norm, _bias(layer) / shrinkage])
        elif _is_homogeneous(layer) or (before_first_kernel and type(layer) in _PREPROCESSING):
            layers.append(type(layer).from_config({**layer.get_config(), "name": None}))
            weights.append(layer.get_weights())
        else:
            raise ValueError(
                "Only dense layers with ReLU, MaxMin or no activation can be rescaled. "
                f"Received: layer '{layer.name}' ({type(layer).__name__})"
            )
    kernel, bias = head.kernel * shrinkage, head.bias
    if kernel.shape[1] == 2:
        kernel, bias = np.diff(kernel) / 2, np.diff(bias) / 2
    layers.append(SVMHead(max(2, kernel.shape[1]), getattr(head.layer, "C", None)))
    weights.append([kernel, bias])

    twin = keras.Sequential([keras.Input(model.input_shape[1:]), *layers])
    for layer, values in zip(layers, weights, strict=True):
        layer.set_weights(values)
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return twin


def scale_to_unit_margin(model: keras.Model, x: Any, y: Any) -> None:
    """Scale a two-class head so that the smallest `y f(x)` is 1, as equation 19 asks.

    Warns:
        UserWarning: The model does not separate the rows, so it has no hard margin.
    """
    margin, head = training_margin(model, x, y), Head.of(Graph(model)).layer
    if margin.certified == 0:
        warnings.warn(
            "Some training rows are misclassified, so there is no hard margin. Train longer, or "
            "use a soft-margin objective.",
            stacklevel=3,
        )
    elif head.kernel.shape[1] == 1:
        head.set_weights([weights / margin.functional for weights in head.get_weights()])


def _dense_activation(layer: keras.Layer) -> str | None:
    if type(layer) is ContractiveDense:
        return layer.activation
    return _ACTIVATION_NAMES.get(layer.activation) if type(layer) is keras.layers.Dense else None


def _is_homogeneous(layer: keras.Layer) -> bool:
    if type(layer) is keras.layers.ReLU:
        return layer.max_value is None and layer.threshold == 0
    if type(layer) is keras.layers.Activation:
        return layer.activation in _ACTIVATION_NAMES
    return type(layer) in _HOMOGENEOUS


def _bias(layer: keras.Layer) -> np.ndarray:
    return np.broadcast_to(as_float64(layer.bias), layer.kernel.shape[1:])

"""The networks that a `CRN` puts under its head."""

from collections.abc import Sequence
from typing import Any

import keras

from crn_keras.graph import Graph, UnknownBoundError
from crn_keras.layers import ContractiveDense, InputScaling, MaxMin


def dense_body(
    row_shape: Sequence[int],
    hidden_units: Sequence[int],
    activation: str,
    *,
    seeds: Sequence[int],
    contractive: bool = True,
    dtype: Any = None,
) -> keras.Sequential:
    """Return an `InputScaling` of flattened rows, under dense layers that start orthogonal.

    Args:
        row_shape: The shape of one input row.
        hidden_units: The width of each layer.
        activation: `"maxmin"`, `"relu"` or `"linear"`.
        seeds: One for each layer.
        contractive: Whether the layers are `ContractiveDense`.
        dtype: Their policy.
    """
    layers = [keras.Input(row_shape, dtype="float32"), keras.layers.Flatten(dtype="float32")]
    layers.append(InputScaling())
    for units, seed in zip(hidden_units, seeds, strict=True):
        options = {"kernel_initializer": keras.initializers.Orthogonal(seed=seed), "dtype": dtype}
        if contractive:
            layers.append(ContractiveDense(units, activation, **options))
        elif activation == "maxmin":
            layers += [keras.layers.Dense(units, **options), MaxMin(dtype=dtype)]
        else:
            layers.append(keras.layers.Dense(units, activation, **options))
    body = keras.Sequential(layers, name="body")
    # Rounding raw inputs to half precision would come before their centring.
    body.autocast = False
    return body


def input_scaling_of(body: keras.Model) -> InputScaling | None:
    """Return the `InputScaling` that a built body starts with, if it does."""
    try:
        graph = Graph(body)
    except UnknownBoundError:
        return None
    first = (step.operation for step in graph.first_steps(graph.inputs[0]))
    return next((layer for layer in first if isinstance(layer, InputScaling)), None)

"""The networks that a `CRN` puts under its head."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from crn_keras.graph import Graph, UnknownBoundError
from crn_keras.layers import (
    ChannelShift,
    ColumnCurves,
    ContractiveDense,
    EnsembleDense,
    InputScaling,
    Jitter,
    MaxMin,
    NormPooling,
    SpaceToDepth,
)
from crn_keras.plumbing import arguments

_PATCHES_A_SIDE = 8
# Of each patch, for the dense layers on top.
_CHANNELS_KEPT = 32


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
    layers = _scaling()
    for units, seed in zip(hidden_units, seeds, strict=True):
        options = {"kernel_initializer": keras.initializers.Orthogonal(seed=seed), "dtype": dtype}
        if contractive:
            layers.append(ContractiveDense(units, activation, **options))
        elif activation == "maxmin":
            layers += [keras.layers.Dense(units, **options), MaxMin(dtype=dtype)]
        else:
            layers.append(keras.layers.Dense(units, activation, **options))
    return _body(row_shape, layers)


def convolutional_body(
    image_shape: Sequence[int],
    *,
    width: int = 128,
    depth: int = 3,
    pooling: bool = True,
    hidden_units: Sequence[int] = (256, 128),
    activation: str = "half_abs",
    jitter: float = 0.0,
    jitter_pixels: int | None = None,
    mirror: bool = False,
    lighting: float = 0.0,
    seed: int | None = None,
) -> keras.Sequential:
    """Return a contractive network for images. Train it with `method="tangent_muon"`.

    It cuts an image into about 8 x 8 patches, and then takes turns to apply one dense layer to
    every patch and to pass channels on to the neighbours. Dense layers over the whole image follow.
    Each step can keep every distance, so the bound is tight, unlike that of stock convolutions.

    Args:
        image_shape: Height, width and, unless it is grey, channels.
        width: The channels of each patch.
        depth: How often they are passed on.
        pooling: Whether to widen the channels to twice as many then, and take the norm of each
            over 2 x 2 patches. That learns less by heart.
        hidden_units: The widths of the dense layers on top.
        activation: One of those of `ContractiveDense`.
        jitter: The share of training images to move.
        jitter_pixels: How far at most. The default is half a patch.
        mirror: Whether to mirror half of the training images. It harms digits and text.
        lighting: How much to vary their light; see `Jitter`. It pays in long runs on photographs.
        seed: Fixes the initial weights and the moves.

    Example:

    ```python
    body = convolutional_body((32, 32, 3), mirror=True)
    model = CRN(10, body=body, radius=0.35, softness=0.6, method="tangent_muon")
    ```
    """
    if len(image_shape) not in (2, 3):
        raise ValueError(f"Expected images, channels last. Received: rows of shape {image_shape}")
    depth = arguments.integer("depth", depth)
    patch = math.ceil(math.sqrt(image_shape[0] * image_shape[1]) / _PATCHES_A_SIDE)
    seeds = arguments.seeds_from(arguments.seed(seed), 4 + len(hidden_units))

    def dense(units: int, activation: str | None = activation, start: Any = None) -> keras.Layer:
        start = start or keras.initializers.Orthogonal(seed=seeds.pop())
        return ContractiveDense(units, activation, kernel_initializer=start, sum_dtype="float64")

    reach = math.ceil(patch / 2) if jitter_pixels is None else jitter_pixels
    layers = [
        Jitter(jitter, reach, mirror=mirror, lighting=lighting, seed=seeds.pop()),
        *_scaling(),
        keras.layers.Reshape((*image_shape[:2], -1), dtype="float32"),
        SpaceToDepth(patch),
        dense(width),
        ChannelShift(),
    ]
    for _ in range(depth - 1):
        layers += [dense(width, start="identity"), ChannelShift()]
    if pooling:
        layers += [dense(2 * width, None), NormPooling(2)]
    kept = min(width, _CHANNELS_KEPT * (1 + pooling))
    layers += [dense(kept, None), keras.layers.Flatten(dtype="float32")]
    return _body(image_shape, [*layers, *map(dense, hidden_units)])


def table_body(
    columns: int,
    *,
    categories: Sequence[int] = (),
    hidden_units: Sequence[int] = (32, 32),
    members: int = 10,
    curve_units: int = 3,
    knots: int = 33,
    seed: int | None = None,
) -> keras.Sequential:
    """Return a curve for each column, under several contractive networks side by side.

    Any `CRN` can take it, and trains it as one network. A `TableCRN` trains each member alone.

    Args:
        columns: How many there are.
        categories: For each of the last columns, how many codes it has; see `ColumnCurves`.
        hidden_units: The widths of each member's layers.
        members: The number of networks.
        curve_units: The dimensions of each member's curves.
        knots: The most knots of a curve.
        seed: Fixes the initial weights.

    Example:

    ```python
    model = CRN(2, body=table_body(12, categories=[3, 40]), objective="softmax")
    ```
    """
    first, *seeds = arguments.seeds_from(arguments.seed(seed), 1 + len(hidden_units))
    curves = ColumnCurves(
        curve_units, members=members, knots=knots, categories=categories, seed=first
    )
    dense = (EnsembleDense(units, seed=seeds.pop()) for units in hidden_units)
    return _body((columns,), [curves, *dense])


def _scaling() -> list[keras.Layer]:
    return [keras.layers.Flatten(dtype="float32"), InputScaling()]


def _body(row_shape: Sequence[int], layers: list[keras.Layer]) -> keras.Sequential:
    body = keras.Sequential([keras.Input(row_shape, dtype="float32"), *layers], name="body")
    # Rounding raw inputs to half precision would come before their centring.
    body.autocast = False
    return body


def checked_body(body: object) -> keras.Model:
    ends = (getattr(body, name, None) or () for name in ("inputs", "outputs"))
    if not isinstance(body, keras.Model) or max(map(len, ends)) > 1:
        raise ValueError(
            f"`body` must be a Keras model with one input and one output. Received: {body!r}. "
            "For several inputs, end a functional model in an `SVMHead`."
        )
    return body


def first_layer_of(body: keras.Model, kind: type) -> Any:
    """Return the layer of that kind that a built body starts with, if it does."""
    try:
        graph = Graph(body)
    except UnknownBoundError:
        return None
    first = (step.operation for step in graph.first_steps(graph.inputs[0]))
    return next((layer for layer in first if isinstance(layer, kind)), None)

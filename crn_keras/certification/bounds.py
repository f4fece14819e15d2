"""How far each known layer can stretch a distance, and how much rounding it adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import activations

from crn_keras._chain import UnknownBoundError, layer_chain
from crn_keras.layers import ContractiveDense, InputScaling, MaxMin, SVMHead
from crn_keras.numerics.norms import spectral_norm_bound

_UNIT_ROUNDOFF = {
    "float64": 2.0**-24,
    "float32": 2.0**-24,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
}
FLOAT32_ROUNDOFF = _UNIT_ROUNDOFF["float32"]

# The largest slope of each activation, rounded up.
_SLOPES = {
    activations.relu: 1.0,
    activations.relu6: 1.0,
    activations.leaky_relu: 1.0,
    activations.hard_tanh: 1.0,
    activations.tanh: 1.0,
    activations.softplus: 1.0,
    activations.softsign: 1.0,
    activations.elu: 1.0,
    activations.sigmoid: 0.25,
    activations.hard_sigmoid: 0.1667,
    activations.silu: 1.0999,
    activations.mish: 1.0885,
    activations.gelu: 1.129,
    activations.selu: 1.7581,
}
_EXACT_ACTIVATIONS = (activations.relu, activations.relu6, activations.hard_tanh)
# These keep the order of the scores, so the certificate is that of the scores before them.
_OUTPUT_ACTIVATIONS = (activations.linear, activations.softmax)
_SAME_AT_INFERENCE = (
    keras.layers.AlphaDropout,
    keras.layers.ActivityRegularization,
    keras.layers.Dropout,
    keras.layers.Flatten,
    keras.layers.GaussianDropout,
    keras.layers.GaussianNoise,
    keras.layers.Identity,
    keras.layers.InputLayer,
    keras.layers.Permute,
    keras.layers.Reshape,
)


@dataclass(frozen=True)
class Bound:
    """What is known of the activations at one depth, for an input at distance `d` from a centre.

    Attributes:
        lipschitz: Bound on the Lipschitz constant from the input to here.
        size: `(a, b)` such that the activations' norm is at most `a * d + b`.
        error: The same for the norm of their rounding error.
    """

    lipschitz: float
    size: np.ndarray
    error: np.ndarray

    def then(self, slope: float, offset: float, rounding: np.ndarray | float = 0.0) -> "Bound":
        """Pass through a map `f` with the given slope and `||f(0)||`, which adds rounding."""
        size = slope * self.size + (0.0, offset)
        return Bound(slope * self.lipschitz, size, slope * self.error + rounding)


def lipschitz_bound(model: keras.Model) -> float:
    """Return an upper bound on the L2 Lipschitz constant of everything before the model's head.

    It is computed in float64 from the weights as they are now.

    Raises:
        ValueError: A layer has no known bound.
    """
    return bound_of_layers(split_head(model)[0])[0].lipschitz


def split_head(model: Any) -> tuple[list[keras.Layer], keras.Layer]:
    """Return the layers before the linear head, and the head."""
    *body, head = layer_chain(model)
    if body and _is_softmax_layer(head) and getattr(body[-1], "units", None) != 1:
        *body, head = body
    if isinstance(head, SVMHead | keras.layers.Dense) and not head.built:
        raise ValueError("The model has no weights yet. Build or train it first.")
    is_dense = type(head) is keras.layers.Dense and (
        head.activation in _OUTPUT_ACTIVATIONS[: 1 if head.units == 1 else None]
        or (head.activation is activations.sigmoid and head.units == 1)
    )
    if not (is_dense or type(head) is SVMHead):
        raise UnknownBoundError(
            "A certificate needs a linear head: `SVMHead`, or `Dense` with no activation, softmax "
            f"or one sigmoid unit. Received: layer '{head.name}' ({type(head).__name__})"
        )
    for layer in (*body, head):
        if layer is not head and type(layer) not in _RULES:
            raise _unknown(layer)
        if getattr(layer, "quantization_mode", None):
            raise _unknown(layer, "quantized weights")
    return body, head


def row_shape(layers: Sequence[keras.Layer]) -> tuple[int, ...] | None:
    """Return the shape of one input row, where the first layer has been called symbolically."""
    return tuple(layers[0].input.shape[1:]) if hasattr(layers[0], "input") else None


def _is_softmax_layer(layer: keras.Layer) -> bool:
    if type(layer) is keras.layers.Activation:
        return layer.activation is activations.softmax
    return type(layer) is keras.layers.Softmax and layer.axis in (-1, 1)


def bound_of_layers(
    layers: Sequence[keras.Layer], input_shape: tuple[int, ...] | None = None
) -> tuple[Bound, np.ndarray | None]:
    """Return the bound behind `layers`, and the flat centre that its sizes are measured from.

    Without `input_shape`, the shape of one row, only the Lipschitz constant is meaningful.
    """
    centre = None
    bound = Bound(1.0, np.array([1.0, 0.0]), np.array([FLOAT32_ROUNDOFF, 0.0]))
    shape = None if input_shape is None else (1, *input_shape)
    at_input = True
    for layer in layers:
        if at_input and type(layer) is InputScaling:
            # Measured from the centre, data far from the origin keep a small allowance.
            centre, scale = as_float64(layer.centre), np.abs(_gains(layer)).max()
            cast = FLOAT32_ROUNDOFF * np.array([1.0, np.linalg.norm(centre)])
            bound = _scaled(Bound(1.0, bound.size, bound.error + cast), layer, scale, 0.0)
        else:
            shape = shape and layer.compute_output_shape(shape)
            bound = _RULES[type(layer)](bound, layer, int(np.prod(shape)) if shape else 1)
        at_input = at_input and type(layer) is keras.layers.Flatten
    return bound, centre


def as_float64(value: Any) -> np.ndarray:
    return np.asarray(0.0 if value is None else keras.ops.convert_to_numpy(value), np.float64)


def product_rounding(
    bound: Bound, layer: keras.Layer, kernel_norm: float, bias_norm: float, outputs: int
) -> np.ndarray:
    """Return the allowance for `x @ kernel + bias`, given the Euclidean norms of their entries.

    Sums of `n` terms are allowed `2 sqrt(n)` roundoffs (Higham and Mary, SIAM J. Sci. Comput. 41,
    2019), and each operand and the result one more.
    """
    terms = layer.kernel.shape[0] + 1
    relative = 2 * np.sqrt(terms) * FLOAT32_ROUNDOFF + 4 * _UNIT_ROUNDOFF[_predicting_dtype(layer)]
    size = bound.size + bound.error
    flushed = _smallest_normal(layer) * terms * np.sqrt(outputs) * (size + np.array([0, 1]))
    flushed[1] += _smallest_normal(layer) * np.sqrt(terms) * kernel_norm
    return relative * (kernel_norm * size + (0.0, bias_norm)) + flushed


def _predicting_dtype(layer: keras.Layer) -> str:
    return layer.variable_dtype if type(layer) is ContractiveDense else layer.compute_dtype


def _smallest_normal(layer: keras.Layer) -> float:
    return 2.0**-14 if _predicting_dtype(layer) == "float16" else 2.0**-126


def _scaled(bound: Bound, layer: keras.Layer, slope: float, offset: float) -> Bound:
    """Pass through an elementwise map that takes a few rounded operations."""
    rounding = 8 * _UNIT_ROUNDOFF[_predicting_dtype(layer)] * (slope * bound.size + (0.0, offset))
    return bound.then(slope, offset, rounding + np.array([0.0, 1e3 * 2.0**-126]))


def _affine(bound: Bound, layer: keras.Layer, width: int, gain: Any, *shifts: Any) -> Bound:
    offset = sum(np.abs(shift).max() for shift in shifts) * np.sqrt(width)
    return _scaled(bound, layer, float(np.abs(gain).max()), offset)


def _dense(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    kernel = as_float64(layer.kernel)
    # On inputs of higher rank, the bias is added once at every position.
    bias_norm = float(np.linalg.norm(as_float64(layer.bias))) * np.sqrt(max(1, width / layer.units))
    rounding = product_rounding(bound, layer, float(np.linalg.norm(kernel)), bias_norm, width)
    return bound.then(spectral_norm_bound(kernel), bias_norm, rounding)


def _activation(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    if layer.activation is activations.linear:
        return bound
    if layer.activation not in _SLOPES:
        raise _unknown(layer, f"its activation {getattr(layer.activation, '__name__', '')}")
    if layer.activation in _EXACT_ACTIVATIONS:
        return _scaled(bound, layer, 1.0, 0.0)
    # No listed activation exceeds 1 at zero; the offset also covers absolute error near zero.
    return _scaled(bound, layer, _SLOPES[layer.activation], 2 * np.sqrt(width))


def _relu(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    if layer.threshold != 0:
        raise _unknown(layer, "a threshold, at which it jumps")
    return _scaled(bound, layer, max(1.0, abs(layer.negative_slope)), 0.0)


def _normalization(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    mean, deviation = as_float64(layer.mean), np.sqrt(as_float64(layer.variance))
    if layer.invert:
        return _affine(bound, layer, width, np.maximum(deviation, keras.config.epsilon()), mean)
    gain = 1 / np.maximum(deviation, keras.config.epsilon())
    return _affine(bound, layer, width, gain, gain * mean)


def _batch_normalization(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    gain = as_float64(layer.gamma) if layer.scale else 1.0
    gain = gain / np.sqrt(as_float64(layer.moving_variance) + layer.epsilon)
    shift = as_float64(layer.beta) if layer.center else 0.0
    return _affine(bound, layer, width, gain, gain * as_float64(layer.moving_mean), shift)


def _gains(layer: keras.Layer) -> np.ndarray:
    return as_float64(layer.scale) * as_float64(layer.emphasis)


def _input_scaling(bound: Bound, layer: keras.Layer, width: int) -> Bound:
    scale = _gains(layer)
    return _affine(bound, layer, width, scale, scale * as_float64(layer.centre))


# Looked up by exact type: a subclass may compute anything.
_RULES: dict[type, Callable[[Bound, Any, int], Bound]] = {
    **dict.fromkeys(_SAME_AT_INFERENCE, lambda bound, layer, width: _scaled(bound, layer, 1, 0)),
    ContractiveDense: lambda bound, layer, width: _scaled(_dense(bound, layer, width), layer, 1, 0),
    InputScaling: _input_scaling,
    MaxMin: lambda bound, layer, width: _scaled(bound, layer, 1.0, 0.0),
    keras.layers.Activation: _activation,
    keras.layers.BatchNormalization: _batch_normalization,
    keras.layers.Dense: lambda bound, layer, width: _activation(
        _dense(bound, layer, width), layer, width
    ),
    keras.layers.ELU: lambda bound, layer, width: _affine(
        bound, layer, width, max(1.0, abs(layer.alpha)), layer.alpha
    ),
    keras.layers.LeakyReLU: lambda bound, layer, width: _scaled(
        bound, layer, max(1.0, abs(layer.negative_slope)), 0.0
    ),
    keras.layers.Normalization: _normalization,
    keras.layers.PReLU: lambda bound, layer, width: _scaled(
        bound, layer, max(1.0, np.abs(as_float64(layer.alpha)).max()), 0.0
    ),
    keras.layers.ReLU: _relu,
    keras.layers.Rescaling: lambda bound, layer, width: _affine(
        bound, layer, width, layer.scale, layer.offset
    ),
}


def _unknown(layer: keras.Layer, detail: str = "") -> ValueError:
    return UnknownBoundError(
        f"No Lipschitz bound is known for layer '{layer.name}' ({type(layer).__name__})"
        f"{f' with {detail}' if detail else ''}, so the model cannot be certified."
    )

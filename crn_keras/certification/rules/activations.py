"""Rules for activations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import activations, layers

from crn_keras.certification.bound import Bound
from crn_keras.certification.rules.registry import RULES, as_float64, register_bound
from crn_keras.graph import UnknownBoundError
from crn_keras.layers import MaxMin


class Curve(NamedTuple):
    """An activation's steepest slope and its value at 0, both rounded up."""

    slope: float
    at_zero: float = 0.0
    is_exact: bool = False


CURVES = {
    activations.relu: Curve(1.0, is_exact=True),
    activations.relu6: Curve(1.0, is_exact=True),
    activations.hard_tanh: Curve(1.0, is_exact=True),
    activations.leaky_relu: Curve(1.0),
    activations.tanh: Curve(1.0),
    activations.softplus: Curve(1.0, 0.6932),
    activations.softsign: Curve(1.0),
    activations.elu: Curve(1.0),
    activations.sigmoid: Curve(0.25, 0.5),
    activations.hard_sigmoid: Curve(0.1667, 0.5),
    activations.silu: Curve(1.0999),
    activations.hard_silu: Curve(1.5),
    activations.mish: Curve(1.0885),
    activations.gelu: Curve(1.129),
    activations.selu: Curve(1.7581),
}


def activated(activation: Callable | None, x: Bound) -> Bound:
    if activation in (None, activations.linear):
        return x
    if isinstance(activation, layers.Layer) and type(activation) in RULES:
        x = x.cast(activation.compute_dtype) if activation.autocast else x
        return RULES[type(activation)](activation, x)
    if activation not in CURVES:
        raise UnknownBoundError(f"its activation {getattr(activation, '__name__', activation)}")
    slope, at_zero, is_exact = CURVES[activation]
    if is_exact:
        return x.through(slope, roundings=0)
    # Near 0 a library's error can be that of a value near 1, as in `exp(x) - 1`.
    ones = math.sqrt(x.count)
    return x.through(slope, at_zero=at_zero * ones, constants=ones)


@register_bound(layers.Activation)
def _activation(layer: layers.Activation, x: Bound) -> Bound:
    return activated(layer.activation, x)


@register_bound(layers.ReLU)
def _relu(layer: layers.ReLU, x: Bound) -> Bound:
    if layer.threshold != 0:
        raise UnknownBoundError("a threshold, at which it jumps")
    return _leaky(layer, x)


@register_bound(layers.LeakyReLU)
def _leaky(layer: layers.LeakyReLU, x: Bound) -> Bound:
    return x.through(max(1.0, abs(layer.negative_slope)))


@register_bound(layers.PReLU)
def _prelu(layer: layers.PReLU, x: Bound) -> Bound:
    return x.through(np.abs(as_float64(layer.alpha)).max(initial=1.0))


@register_bound(layers.ELU)
def _elu(layer: layers.ELU, x: Bound) -> Bound:
    alpha = abs(layer.alpha)
    return x.through(max(1.0, alpha), constants=alpha * math.sqrt(x.count))


@register_bound(MaxMin)
def max_min(layer: layers.Layer, x: Bound) -> Bound:
    # Each output is an input plus or minus the difference of a pair.
    return x.through(1.0, roundings=4)

"""Rules for arithmetic written directly on a functional model's tensors, such as `x + h / 2`."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.certification.bound import Bound, added
from crn_keras.certification.rules.affine import broadcast, scaled
from crn_keras.certification.rules.merging import concatenation
from crn_keras.certification.rules.registry import as_float64, register_bound
from crn_keras.graph import UnknownBoundError

_TENSOR = keras.Input((1,), name="any")


def _kind_of(expression: Callable) -> type:
    """Return the class of the operation that an expression records; Keras does not export it."""
    return type(keras.Function(_TENSOR, expression(_TENSOR), "probe").operations[-1])


def _with_constant(x: Bound, constant: Any) -> Bound:
    """Arithmetic with a float turns integers into floats."""
    if not x.is_float and "float" in str(getattr(constant, "dtype", type(constant))):
        x = x.cast(keras.config.floatx())
    return broadcast(x, as_float64(constant))


@register_bound(_kind_of(lambda x: x + x), _kind_of(lambda x: x - x))
def _sum(operation: keras.Operation, left: Any, right: Any) -> Bound:
    x, other = (left, right) if isinstance(left, Bound) else (right, left)
    if not isinstance(other, Bound):
        return scaled(_with_constant(x, other), 1.0, as_float64(other))
    if len(x.shape) != len(other.shape):
        raise UnknownBoundError("tensors that broadcast across rows")
    rows = [np.broadcast_to(0, (1, *part.shape)) for part in (x, other)]
    return added([broadcast(x, *rows), broadcast(other, *rows)])


@register_bound(_kind_of(lambda x: x * x))
def _product(operation: keras.Operation, left: Any, right: Any) -> Bound:
    x, factor = (left, right) if isinstance(left, Bound) else (right, left)
    if isinstance(factor, Bound):
        raise UnknownBoundError("two factors that both depend on the input")
    return scaled(_with_constant(x, factor), as_float64(factor))


@register_bound(_kind_of(lambda x: x / x), _kind_of(lambda x: ops.true_divide(x, x)))
def _quotient(operation: keras.Operation, x: Any, divisor: Any) -> Bound:
    if isinstance(divisor, Bound):
        raise UnknownBoundError("a divisor that depends on the input")
    return _product(operation, x, 1 / as_float64(divisor))


@register_bound(_kind_of(ops.negative))
def _negative(operation: keras.Operation, x: Bound) -> Bound:
    return x.through(1.0, roundings=1)


@register_bound(_kind_of(ops.relu), _kind_of(ops.absolute))
def _rectifier(operation: keras.Operation, x: Bound) -> Bound:
    return x.through(1.0, roundings=0)


@register_bound(_kind_of(lambda x: ops.cast(x, "float16")))
def _cast(operation: Any, x: Bound) -> Bound:
    return x.cast(operation.dtype)


register_bound(_kind_of(lambda x: ops.concatenate([x, x], axis=1)))(concatenation)


@register_bound(_kind_of(lambda x: ops.pad(x, [(0, 0), (1, 1)])))
def _pad(operation: Any, x: Bound, constant_values: Any = None) -> Bound:
    widths = np.broadcast_to(operation.pad_width, (1 + len(x.shape), 2))
    if widths[0].any() or isinstance(constant_values, Bound):
        raise UnknownBoundError("padding that involves other rows")
    if operation.mode == "constant":
        added_values = math.prod(x.shape + widths[1:].sum(axis=1)) - x.count
        fill = abs(float(as_float64(constant_values))) * math.sqrt(added_values)
        return x.through(1.0, at_zero=fill, roundings=1)
    if operation.mode not in ("reflect", "symmetric", "edge", "wrap"):
        raise UnknownBoundError(f"the mode {operation.mode}")
    sources = map(
        np.pad, map(np.arange, x.shape), widths[1:], [operation.mode] * len(x.shape), strict=True
    )
    return x.through(math.sqrt(math.prod(np.bincount(s).max() for s in sources)), roundings=0)

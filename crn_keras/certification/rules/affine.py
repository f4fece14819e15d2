"""Rules for dense layers, and for those that scale and shift each value."""

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers

from crn_keras.certification.bound import Bound, Product
from crn_keras.certification.rules.activations import activated, max_min
from crn_keras.certification.rules.registry import as_float64, register_bound, tiled_norm
from crn_keras.graph import UnknownBoundError
from crn_keras.layers import ContractiveDense, InputScaling, SVMHead
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.numerics.norms import spectral_norm_bound
from crn_keras.numerics.precision import WIDE_SUMS, Precision


def kernel_of(layer: layers.Layer) -> np.ndarray:
    """Return the kernel, unless the layer multiplies by something that it derives as it runs."""
    if layer.quantization_mode:
        raise UnknownBoundError("quantized weights")
    if getattr(layer, "lora_enabled", False):
        raise UnknownBoundError("LoRA weights that are not merged")
    return as_float64(layer.kernel)


def matrix_product(x: Bound, kernel: np.ndarray, bias: Any, sums: Precision | None = None) -> Bound:
    """Return the bound of `x @ kernel + bias`."""
    shape = (*x.shape[:-1], kernel.shape[1])
    outputs, frobenius = math.prod(shape), float(np.linalg.norm(kernel))
    spectral = float(spectral_norm_bound(kernel))
    norms = spectral, frobenius, tiled_norm(bias, outputs)
    product = Product(len(kernel), outputs, *norms, precision=sums)
    return replace(x.multiplied(product), shape=shape)


def scaled(x: Bound, gain: Any, *shifts: Any) -> Bound:
    """Return the bound of `x * gain + sum(shifts)`, whose constants broadcast to the row."""
    return x.through(
        np.abs(gain).max(),
        at_zero=tiled_norm(sum(shifts), x.count),
        constants=sum(tiled_norm(shift, x.count) for shift in shifts),
    )


def centre_of(layer: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return what a layer first subtracts from a row of this shape, if it is one that does."""
    if type(layer) is InputScaling:
        return as_float64(layer.centre)
    if type(layer) is layers.Normalization and not layer.invert:
        return np.broadcast_to(as_float64(layer.mean), (1, *shape))[0]
    return None


@register_bound(layers.Dense)
def _dense(layer: layers.Dense, x: Bound) -> Bound:
    x = matrix_product(x.cast(layer.compute_dtype), kernel_of(layer), layer.bias)
    return activated(layer.activation, x)


@register_bound(ContractiveDense)
def _contractive_dense(layer: ContractiveDense, x: Bound) -> Bound:
    parts = x.cast(layer.variable_dtype), kernel_of(layer), layer.bias
    if layer.sum_dtype == "float64":
        x = matrix_product(*parts, WIDE_SUMS).through(1.0, roundings=1)
    else:
        x = matrix_product(*parts)
    return contractive_activation(layer, x)


def contractive_activation(layer: ContractiveDense, x: Bound) -> Bound:
    if layer.activation == "maxmin":
        return max_min(layer, x)
    # The others only change signs, or set values to 0.
    return x if layer.activation == "linear" else x.through(1.0, roundings=0)


@register_bound(SVMHead)
def _svm_head(layer: SVMHead, x: Bound) -> Bound:
    kernel, bias = (as_float64(one_column_a_class(part)) for part in (layer.kernel, layer.bias))
    return matrix_product(x.cast(layer.compute_dtype), kernel, bias)


@register_bound(InputScaling)
def _input_scaling(layer: InputScaling, x: Bound) -> Bound:
    centred = x.cast(layer.variable_dtype).minus(as_float64(layer.centre))
    return scaled(centred, as_float64(layer.scale) * as_float64(layer.emphasis))


@register_bound(layers.Rescaling)
def _rescaling(layer: layers.Rescaling, x: Bound) -> Bound:
    scale, offset = as_float64(layer.scale), as_float64(layer.offset)
    if keras.config.image_data_format() == "channels_first" and scale.ndim:
        scale = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
    return scaled(broadcast(x.cast(layer.compute_dtype), scale, offset), scale, offset)


@register_bound(layers.Normalization)
def _normalization(layer: layers.Normalization, x: Bound) -> Bound:
    mean, variance = as_float64(layer.mean), as_float64(layer.variance)
    x = broadcast(x.cast(layer.compute_dtype), mean)
    deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
    if (centre := centre_of(layer, x.shape)) is None:
        return scaled(x, deviation, mean)
    return scaled(x.minus(centre), 1 / deviation)


@register_bound(layers.BatchNormalization)
def _batch_normalization(layer: layers.BatchNormalization, x: Bound) -> Bound:
    gain = as_float64(layer.gamma) if layer.scale else 1.0
    gain = gain / np.sqrt(as_float64(layer.moving_variance) + layer.epsilon)
    shift = as_float64(layer.beta) if layer.center else 0.0
    return scaled(x.cast(layer.compute_dtype), gain, shift, -gain * as_float64(layer.moving_mean))


def broadcast(x: Bound, *others: Any) -> Bound:
    """Return the bound of `x`, repeated as arithmetic with arrays of the `others`' shapes would."""
    batch, *shape = np.broadcast_shapes((1, *x.shape), *map(np.shape, others))
    if batch != 1 or len(shape) != len(x.shape):
        raise UnknownBoundError("constants that broadcast across rows")
    return repeated(x, tuple(shape))


def repeated(x: Bound, shape: tuple[int, ...]) -> Bound:
    """Return the bound of `x` once every value is copied equally often to fill `shape`."""
    if shape == x.shape:
        return x
    return replace(x.through(math.sqrt(math.prod(shape) / x.count), roundings=0), shape=shape)

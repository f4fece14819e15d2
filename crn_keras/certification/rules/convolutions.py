"""Rules for convolutions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from keras import layers

from crn_keras.certification.bound import Bound, Product
from crn_keras.certification.rules.activations import activated
from crn_keras.certification.rules.affine import kernel_of
from crn_keras.certification.rules.registry import (
    RULES,
    as_float64,
    in_every_rank,
    register_bound,
    tiled_norm,
)
from crn_keras.layers import ContractiveConv2D
from crn_keras.numerics.convolution_norms import Window, convolution_norm_bound
from crn_keras.numerics.norms import spectral_norm_bound


def windows_of(layer: layers.Layer, x: Bound, sizes: Any) -> list[Window]:
    """Return how a convolution's or a pooling layer's window of these sizes slides."""
    lengths = x.shape[:-1] if layer.data_format == "channels_last" else x.shape[1:]
    dilations = getattr(layer, "dilation_rate", [1] * len(lengths))
    axes = zip(lengths, sizes, layer.strides, dilations, strict=True)
    return [Window(*axis, layer.padding) for axis in axes]


def _convolved(x: Bound, kernel: np.ndarray, windows: list[Window], bias: Any) -> Bound:
    """The kernel's shape is `(*taps, groups, inputs of a group, outputs of a group)`."""
    groups, _, filters = kernel.shape[-3:]
    matrices = np.moveaxis(kernel, -3, 0).reshape(groups, -1, filters)
    shape = (*(len(window.positions()) for window in windows), groups * filters)
    product = Product(
        terms=matrices.shape[1],
        outputs=math.prod(shape),
        spectral=spectral_norm_bound(matrices).max(),
        frobenius=np.linalg.norm(matrices, axis=(1, 2)).max(),
        bias=tiled_norm(bias, math.prod(shape)),
        overlap=math.prod(window.overlap() for window in windows),
    )
    return replace(x.multiplied(product, convolution_norm_bound(kernel, windows)), shape=shape)


@register_bound(*in_every_rank("Conv"))
def _convolution(layer: layers.Conv2D, x: Bound) -> Bound:
    kernel = kernel_of(layer)
    grouped = kernel.reshape(*kernel.shape[:-1], layer.groups, -1).swapaxes(-3, -2)
    x = _convolved(x, grouped, windows_of(layer, x, layer.kernel_size), layer.bias)
    return activated(layer.activation, x)


@register_bound(*in_every_rank("DepthwiseConv", "12"))
def _depthwise(layer: layers.DepthwiseConv2D, x: Bound) -> Bound:
    windows = windows_of(layer, x, layer.kernel_size)
    x = _convolved(x, kernel_of(layer)[..., None, :], windows, layer.bias)
    return activated(layer.activation, x)


@register_bound(*in_every_rank("SeparableConv", "12"))
def _separable(layer: layers.SeparableConv2D, x: Bound) -> Bound:
    windows, depthwise = windows_of(layer, x, layer.kernel_size), as_float64(layer.depthwise_kernel)
    pointwise = as_float64(layer.pointwise_kernel).reshape(*depthwise.shape[-2:], -1)
    spread = _convolved(x, depthwise[..., None, :], windows, None)
    points = [Window(length, 1) for length in spread.shape[:-1]]
    mixing = pointwise.reshape(*[1] * len(windows), 1, -1, layer.filters)
    mixed = _convolved(spread, mixing, points, layer.bias)
    # It rounds as two convolutions, and stretches only as much as the one that they amount to.
    whole = np.einsum("...cm,cmf->...cf", depthwise, pointwise)[..., None, :, :]
    gains = convolution_norm_bound(whole, windows) * x.gains
    return activated(layer.activation, replace(mixed, gains=gains))


@register_bound(ContractiveConv2D)
def _contractive_convolution(layer: ContractiveConv2D, x: Bound) -> Bound:
    """Before each factor it only moves values, drops them or adds zeros."""
    padded = np.add(x.shape[:2], layer.kernel_size).tolist()
    outputs = layer.compute_output_shape((None, *x.shape))[1:3]
    for factor in layer.factors:
        # Counting too many places only adds to the allowance.
        places = outputs if factor is layer.factors[-1] else padded
        moved = replace(x.through(1.0, roundings=0), shape=(*places, factor.kernel.shape[0]))
        x = RULES[type(factor)](factor, moved)
    return x

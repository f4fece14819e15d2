"""Rules for layers that only copy, move, drop or interpolate values."""

import math

import numpy as np
from keras import layers, ops

from crn_keras.certification.bound import Bound
from crn_keras.certification.rules.affine import repeated
from crn_keras.certification.rules.registry import as_float64, in_every_rank, register_bound
from crn_keras.graph import ACTIVE_ONLY_IN_TRAINING
from crn_keras.layers import ChannelShift, SpaceToDepth
from crn_keras.numerics.norms import spectral_norm_bound

# An interpolation's weights come from positions, which are rounded in proportion to the side.
_ROUNDINGS_A_PIXEL = 16


@register_bound(layers.Identity, layers.Reshape, *ACTIVE_ONLY_IN_TRAINING)
def _unchanged(layer: layers.Layer, x: Bound) -> Bound:
    return x


@register_bound(ChannelShift, SpaceToDepth, layers.Permute)
@register_bound(*in_every_rank("Cropping"), *in_every_rank("ZeroPadding"))
def _moved(layer: layers.Layer, x: Bound) -> Bound:
    return x.through(1.0, roundings=0)


@register_bound(layers.Flatten)
def _flatten(layer: layers.Flatten, x: Bound) -> Bound:
    return x if layer.data_format == "channels_last" else _moved(layer, x)


@register_bound(layers.RepeatVector, *in_every_rank("UpSampling", "13"))
def _repetition(layer: layers.Layer, x: Bound) -> Bound:
    return repeated(x, layer.compute_output_shape((None, *x.shape))[1:])


@register_bound(layers.UpSampling2D)
def _upsampling(layer: layers.UpSampling2D, x: Bound) -> Bound:
    if layer.interpolation == "nearest":
        return _repetition(layer, x)
    sides = x.shape[:2] if layer.data_format == "channels_last" else x.shape[1:]
    norms = map(_interpolation_norm, sides, layer.size, [layer.interpolation] * 2, strict=True)
    return x.through(math.prod(norms), roundings=_ROUNDINGS_A_PIXEL * (sum(sides) + 4))


def _interpolation_norm(side: int, factor: int, interpolation: str) -> float:
    """Backends weigh the edges differently, so the matrix is read off by resizing an identity."""
    identity = np.eye(side, dtype=np.float32)[:, None, :]
    size = (side * factor, 1)
    matrix = ops.image.resize(identity, size, interpolation, data_format="channels_last")
    return float(spectral_norm_bound(as_float64(matrix)[:, 0]))

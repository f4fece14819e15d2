"""Rules for pooling."""

import math

from keras import layers

from crn_keras.certification.bound import Bound
from crn_keras.certification.rules.convolutions import windows_of
from crn_keras.certification.rules.registry import in_every_rank, register_bound
from crn_keras.layers import NormPooling
from crn_keras.numerics.convolution_norms import averaging_norm_bound


@register_bound(*in_every_rank("MaxPooling"))
def _maximum(layer: layers.MaxPooling2D, x: Bound) -> Bound:
    # A maximum moves by no more than one input does, and an input can win each window it is in.
    windows = windows_of(layer, x, layer.pool_size)
    return x.through(math.sqrt(math.prod(window.overlap() for window in windows)), roundings=0)


@register_bound(*in_every_rank("GlobalMaxPooling"))
def _global_maximum(layer: layers.GlobalMaxPooling2D, x: Bound) -> Bound:
    return x.through(1.0, roundings=0)


@register_bound(*in_every_rank("AveragePooling"))
def _average(layer: layers.AveragePooling2D, x: Bound) -> Bound:
    norm = math.prod(map(averaging_norm_bound, windows_of(layer, x, layer.pool_size)))
    return _mean(x, norm, math.prod(layer.pool_size))


@register_bound(*in_every_rank("GlobalAveragePooling"))
def _global_average(layer: layers.GlobalAveragePooling2D, x: Bound) -> Bound:
    places = x.count // x.shape[-1 if layer.data_format == "channels_last" else 0]
    return _mean(x, 1 / math.sqrt(places), places)


@register_bound(NormPooling)
def _norm(layer: NormPooling, x: Bound) -> Bound:
    # The squares come first. They overflow no sooner than a product with this does.
    root_of_largest = 2.0**64
    x = x.cast("float32").through(root_of_largest).through(1 / root_of_largest)
    return x.through(1.0, at_zero=math.sqrt(layer.FLOOR * x.count), roundings=layer.size**2 + 8)


def _mean(x: Bound, norm: float, terms: int) -> Bound:
    # The sums come first, and can overflow. Their divisors can be rounded sums too.
    sums = x.through(norm * terms, roundings=terms)
    return sums.through(1 / terms, roundings=terms + 2)

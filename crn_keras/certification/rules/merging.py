"""Rules for layers that merge branches."""

from collections.abc import Sequence

from keras import layers

from crn_keras.certification.bound import Bound, added, joined
from crn_keras.certification.rules.affine import repeated
from crn_keras.certification.rules.registry import register_bound
from crn_keras.graph import UnknownBoundError


def _aligned(layer: layers.Layer, parts: Sequence[Bound]) -> list[Bound]:
    """Merging layers broadcast, which copies the values of the smaller inputs."""
    shape = layer.compute_output_shape([(None, *part.shape) for part in parts])[1:]
    return [repeated(part, shape) for part in parts]


@register_bound(layers.Add, layers.Subtract)
def _sum(layer: layers.Layer, parts: Sequence[Bound]) -> Bound:
    return added(_aligned(layer, parts))


@register_bound(layers.Average)
def _average(layer: layers.Average, parts: Sequence[Bound]) -> Bound:
    return _sum(layer, parts).through(1 / len(parts), roundings=2)


@register_bound(layers.Maximum, layers.Minimum)
def _extreme(layer: layers.Layer, parts: Sequence[Bound]) -> Bound:
    return joined(_aligned(layer, parts)).through(1.0, roundings=0)


@register_bound(layers.Concatenate)
def concatenation(layer: layers.Concatenate, parts: Sequence[Bound]) -> Bound:
    if layer.axis is None or layer.axis % (1 + len(parts[0].shape)) == 0:
        raise UnknownBoundError("an axis that joins different rows")
    return joined(parts)

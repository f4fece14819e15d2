"""Rules for the layers of a table's body."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crn_keras.certification.bound import Bound, Product
from crn_keras.certification.rules.affine import contractive_activation, kernel_of
from crn_keras.certification.rules.registry import as_float64, register_bound
from crn_keras.graph import UnknownBoundError
from crn_keras.layers import ColumnCurves, EnsembleDense
from crn_keras.numerics.knots import FARTHEST, NARROWEST
from crn_keras.numerics.norms import spectral_norm_bound
from crn_keras.numerics.precision import FLOAT32

# A ramp takes two differences, a reciprocal and a product, and loses its mean. Then come the
# product with its rise, and that with the scale.
_ROUNDINGS_A_RAMP = 12


class Curve(NamedTuple):
    """The path of one numeric column: its distinct knots, and the exact outputs there."""

    knots: np.ndarray
    points: np.ndarray

    @property
    def slopes(self) -> np.ndarray:
        return np.linalg.norm(np.diff(self.points, axis=0), axis=1) / np.diff(self.knots)


class Geometry(NamedTuple):
    """What `ColumnCurves` compute in exact arithmetic, from their weights as they are now.

    Attributes:
        curves: One for each numeric column.
        vectors: For each column of categories, the output of each code.
        size: No output is longer.
        rounding: No computed output is further from the exact one.
    """

    curves: list[Curve]
    vectors: list[np.ndarray]
    size: float
    rounding: float

    @classmethod
    def of(cls, layer: ColumnCurves) -> Geometry:
        scales = np.repeat(as_float64(layer.scale), layer.units, axis=1)
        curves, vectors, magnitudes = [], [], []
        weights = (layer.knots, layer.mean_ramps, layer.rises) if layer.numbers else ()
        by_column = zip(*map(as_float64, weights), scales[: layer.numbers], strict=True)
        for knots, means, rises, scale in by_column:
            widths, rises = np.diff(knots), rises.T * scale
            if not (((widths == 0) | (widths > NARROWEST)).all() and abs(knots).max() < FARTHEST):
                raise UnknownBoundError("knots that do not ascend within float32's range")
            steps = np.cumsum(rises[widths > 0], axis=0)
            points = np.vstack([np.zeros_like(scale), steps]) - means @ rises
            curves.append(Curve(np.unique(knots), points))
            magnitudes.append(np.linalg.norm((1 + np.abs(means)) @ np.abs(rises)))
        if layer.categories:
            trusted = as_float64(layer.vectors) * as_float64(layer.trust)
            parts = np.split(trusted, np.cumsum(layer.categories)[:-1])
            vectors = list(map(np.multiply, parts, scales[layer.numbers :], strict=True))
            magnitudes += map(_longest, vectors)
        size = math.hypot(*(_longest(curve.points) for curve in curves), *map(_longest, vectors))
        rounding = FLOAT32.after(layer.most_knots + _ROUNDINGS_A_RAMP) * math.hypot(*magnitudes)
        # Any of the terms may underflow, before the scale or after it.
        lost = 4 * layer.most_knots * (math.sqrt(scales.size) + np.linalg.norm(scales))
        return cls(
            curves, vectors, size, rounding + FLOAT32.underflow * (lost + math.hypot(*magnitudes))
        )


def _longest(rows: np.ndarray) -> float:
    return float(np.linalg.norm(rows, axis=1).max())


@register_bound(ColumnCurves)
def _column_curves(layer: ColumnCurves, x: Bound) -> Bound:
    """The steepest slope anywhere. `Prover` does better for a model that starts with the layer."""
    if layer.categories:
        raise UnknownBoundError("categories, between which it jumps")
    found, x = Geometry.of(layer), x.cast("float32")
    slope = max(curve.slopes.max(initial=0.0) for curve in found.curves)
    error = slope * x.error + (0.0, found.rounding)
    return Bound(x.shape, "float32", slope * x.gains, found.size, error, x.reach)


@register_bound(EnsembleDense)
def _ensemble_dense(layer: EnsembleDense, x: Bound) -> Bound:
    """Members read apart, so each norm of the whole is the largest of theirs."""
    kernels = kernel_of(layer)
    members, terms, units = kernels.shape
    norms = spectral_norm_bound(kernels).max(), np.linalg.norm(kernels, axis=(1, 2)).max()
    product = Product(terms, members * units, *norms, float(np.linalg.norm(as_float64(layer.bias))))
    x = replace(x.cast(layer.variable_dtype).multiplied(product), shape=(members, units))
    return contractive_activation(layer, x)

"""What a certificate knows of one tensor, and how each kind of arithmetic changes that.

docs/certificates.md proves these steps, and lists what they assume.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crn_keras.graph import Shape, UnknownBoundError
from crn_keras.numerics.precision import HALF_TYPES, PRECISIONS, Precision

# The outputs of one product may fall into this many groups that are each summed in their own
# order. Libraries treat the last few columns apart, which makes two.
SUMMATION_ORDERS = 4
# Enough for a few operations on each value, or for one of a library's elementary functions.
_FEW_ROUNDINGS = 16
# Each term of a product is rounded, as may be its weight: by a cast, or by a factor folded in.
_ROUNDINGS_A_TERM = 4
# No value within a step is more than this many times the norm of the step's input or output.
_HEADROOM = 4


class Product(NamedTuple):
    """A matrix that is applied to windows of a tensor, and the bias that is added.

    Attributes:
        terms: How many products are summed for one output.
        outputs: How many outputs there are in all.
        spectral: A bound on the matrix's largest singular value.
        frobenius: The Euclidean norm of its entries.
        bias: The norm of the bias over all outputs.
        overlap: The most windows that one input is in.
        precision: That of the sums, if it is not the tensor's.
    """

    terms: int
    outputs: int
    spectral: float
    frobenius: float
    bias: float = 0.0
    overlap: int = 1
    precision: Precision | None = None


@dataclass(frozen=True)
class Bound:
    """What is known of one row of a tensor, for any input at a distance `d` from a fixed centre.

    A rule gets one for each input of its layer, and returns one for the output, usually by
    `through`. All norms are L2 norms over a whole row.

    Attributes:
        shape: That of one row.
        dtype: The type in which the tensor is computed.
        gains: One for each of the model's inputs. In exact arithmetic, if those move by distances
            `t`, the tensor moves by at most `||gains * t||`.
        offset: A bound on the exact tensor's norm at the centre.
        error: `(a, b)`: the computed tensor is within `a * d + b` of the exact one.
        reach: Up to this `d` nothing has overflowed.
        centre: The flat tensor at the centre, while it is still a model's input.

    Example:

    ```python
    class Halving(keras.layers.Layer):
        def call(self, inputs):
            return inputs / 2

    @register_bound(Halving)
    def halving_bound(layer, inputs: Bound) -> Bound:
        return inputs.through(slope=0.5)
    ```
    """

    shape: Shape
    dtype: str
    gains: np.ndarray
    offset: float
    error: np.ndarray
    reach: float = math.inf
    centre: np.ndarray | None = None

    @property
    def lipschitz(self) -> float:
        return float(self.gains.max())

    @property
    def count(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape)

    @property
    def size(self) -> np.ndarray:
        """`(a, b)` such that the computed tensor's norm is at most `a * d + b`."""
        return np.array([self.lipschitz, self.offset]) + self.error

    @property
    def is_float(self) -> bool:
        return self.dtype in PRECISIONS

    @property
    def precision(self) -> Precision:
        if not self.is_float:
            raise UnknownBoundError(f"inputs of type {self.dtype}")
        return PRECISIONS[self.dtype]

    def through(
        self,
        slope: float,
        *,
        at_zero: float = 0.0,
        roundings: float = _FEW_ROUNDINGS,
        constants: float = 0.0,
    ) -> Bound:
        """Return the bound behind a map `f`.

        Args:
            slope: A bound on the Lipschitz constant of `f`.
            at_zero: A bound on `||f(0)||`.
            roundings: The computed `f(x)` is within this many roundoffs of `slope * ||x|| +
                at_zero + constants` from the exact one. Copying and comparing take none.
            constants: The norm of any larger terms that cancel in `f`.
        """
        if not (roundings or self.is_float):
            return replace(self._mapped(slope, at_zero), centre=None)
        precision = self.precision
        magnitude = slope * self.size + _flat(at_zero + constants)
        underflow = self.size + _flat((1 + slope) * math.sqrt(self.count))
        error = precision.after(roundings) * magnitude
        error += (1 + roundings) * precision.underflow * underflow
        return self._mapped(slope, at_zero, error)._within(precision, magnitude, slope)

    def multiplied(self, product: Product, slope: float | None = None) -> Bound:
        """Return the bound behind a matrix product, or a convolution whose norm is `slope`."""
        precision, terms = product.precision or self.precision, product.terms
        windows = math.sqrt(product.overlap) * self.size
        partial_sums = min(math.sqrt(SUMMATION_ORDERS) * product.spectral, product.frobenius)
        rounded = (terms * partial_sums + _ROUNDINGS_A_TERM * product.frobenius) * windows
        rounded += _flat((terms + _ROUNDINGS_A_TERM) * product.bias)
        # A sum, a term, a weight or an input can underflow.
        at_zero = 2 * math.sqrt(terms + 1) + product.frobenius
        lost = math.sqrt((terms + 1) * product.outputs) * (self.size + _flat(at_zero))
        error = precision.roundoff * rounded + precision.underflow * lost
        error *= 1 + precision.after(terms + _ROUNDINGS_A_TERM)
        result = self._mapped(product.spectral if slope is None else slope, product.bias, error)
        magnitude = product.spectral * self.size + _flat(product.bias) + error
        return result._within(precision, magnitude, product.spectral)

    def minus(self, values: np.ndarray) -> Bound:
        """Return the bound behind the subtraction of one constant from each value of a row.

        Where they are the centre, data far from the origin keep a small allowance from here on.
        """
        offset = self.offset + np.linalg.norm(values)
        if self.centre is not None:
            offset = np.linalg.norm(self.centre - np.ravel(values))
        return replace(self, offset=float(offset)).through(1.0, roundings=1)

    def cast(self, dtype: str) -> Bound:
        """Return the bound behind a conversion to a float type."""
        if dtype == self.dtype and dtype not in HALF_TYPES:
            return self
        if dtype not in PRECISIONS:
            raise UnknownBoundError(f"a conversion to {dtype}")
        return replace(replace(self, dtype=dtype).through(1.0, roundings=1), centre=self.centre)

    def truncated(self, dtype: str) -> Bound:
        """Return the bound behind a conversion to an integer type whose range holds the values."""
        return replace(self, dtype=dtype, error=self.error + _flat(math.sqrt(self.count)))

    def _mapped(self, slope: float, at_zero: float, error: np.ndarray | float = 0.0) -> Bound:
        gains, offset = slope * self.gains, float(slope * self.offset + at_zero)
        return Bound(self.shape, self.dtype, gains, offset, slope * self.error + error, self.reach)

    def _within(self, precision: Precision, magnitude: np.ndarray, factor: float) -> Bound:
        """Shorten the reach, so that neither the values in a step nor its `factor` overflow."""
        slope, floor = np.maximum(magnitude, self.size)
        room = precision.largest / _HEADROOM - floor
        fits = room > 0 and factor < precision.largest
        return replace(
            self, reach=min(self.reach, room / max(slope, 1e-200) if fits else -math.inf)
        )


def added(parts: Sequence[Bound]) -> Bound:
    """Return the bound of a sum of tensors, with any signs."""
    weights = np.array([part.lipschitz for part in parts])
    # Cauchy and Schwarz, weighted so that for one input the constants simply add up.
    shares = np.sqrt(weights.sum() / np.where(weights > 0, weights, np.inf))
    gains = np.linalg.norm([s * part.gains for s, part in zip(shares, parts, strict=True)], axis=0)
    offset, error = sum(part.offset for part in parts), np.sum([p.error for p in parts], axis=0)
    return _merged(parts, gains, offset, error).through(1.0, roundings=len(parts))


def joined(parts: Sequence[Bound]) -> Bound:
    """Return the bound of tensors laid side by side, or of any choice among their values."""
    gains = np.linalg.norm([part.gains for part in parts], axis=0)
    offset = math.hypot(*(part.offset for part in parts))
    return _merged(parts, gains, offset, np.linalg.norm([part.error for part in parts], axis=0))


def _merged(parts: Sequence[Bound], gains: np.ndarray, offset: float, error: np.ndarray) -> Bound:
    coarsest = max(parts, key=lambda part: part.precision.roundoff)
    reach = min(part.reach for part in parts)
    return Bound(parts[0].shape, coarsest.dtype, gains, offset, error, reach)


def _flat(value: float) -> np.ndarray:
    """Return `(a, b)` for a term that does not grow with `d`."""
    return np.array([0.0, value])

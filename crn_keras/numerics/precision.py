"""How each float type rounds."""

from typing import NamedTuple

import numpy as np


class Precision(NamedTuple):
    """A float type's largest relative rounding error, largest loss by underflow, and range."""

    roundoff: float
    underflow: float
    largest: float

    def after(self, roundings: float) -> float:
        """Return a bound on `(1 + roundoff) ** roundings - 1`."""
        return float(np.expm1(roundings * self.roundoff))


FLOAT32 = Precision(2.0**-24, 2.0**-126, 2.0**127)
# For sums that are really made in float64, of values that come from float32 and return to it.
WIDE_SUMS = FLOAT32._replace(roundoff=2.0**-53)
PRECISIONS = {
    "float32": FLOAT32,
    # JAX and much of `keras.ops` compute it as float32.
    "float64": FLOAT32,
    "float16": Precision(2.0**-11, 2.0**-24, 2.0**15),
    "bfloat16": Precision(2.0**-8, 2.0**-126, 2.0**127),
}
HALF_TYPES = ("float16", "bfloat16")

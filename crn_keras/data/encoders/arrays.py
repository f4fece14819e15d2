"""Preprocessing for arrays: images in memory, embeddings and unnamed columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from crn_keras.certification.certificates import INPUT_UNIT
from crn_keras.data.encoders.base import FEATURES, Encoder, Field
from crn_keras.feeding.sources import is_same_layout
from crn_keras.numerics.blocks import RowStore, as_rows, blocks_of, column_moments, is_constant
from crn_keras.numerics.boxes import Box, Column, box_for
from crn_keras.runtime.backend import Tensor, serializable

# Values this many times their spread from 0 would keep few digits of it in float32.
_FAR_FROM_ZERO = 2**8


@serializable
class ArrayEncoder(Encoder):
    """Computes `(inputs - shift) / divisor` on rows of one shape.

    Args:
        shape: The shape of one row.
        shift: A number, or one for each column.
        divisor: A number, or one for each column.
        radius_unit: What a distance between results means.
        names: Those of the columns, for tolerances. The default is their positions.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        shift: ArrayLike = 0.0,
        divisor: ArrayLike = 1.0,
        radius_unit: str = INPUT_UNIT,
        names: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(map(int, shape))
        self.shift, self.divisor = np.asarray(shift, np.float64), np.asarray(divisor, np.float64)
        self.radius_unit, self.names = radius_unit, tuple(names)
        self.batch_size = int(np.clip(2**21 // np.prod(self.shape), 1, 8192))
        self.built = True

    def fields(self) -> dict[str, Field]:
        return {FEATURES: Field(self.shape, self.centring_dtype if self.shift.any() else "float32")}

    def prepare(self, x: Any) -> np.ndarray:
        x = np.asarray(x)
        if x.dtype.kind not in "biuf":
            raise ValueError(f"Expected numeric features. Received: dtype={x.dtype}")
        if x.ndim < 2 or not is_same_layout(x.shape[1:], self.shape):
            raise ValueError(f"Expected rows of shape {self.shape}. Received: shape={x.shape[1:]}")
        return x.reshape(len(x), *self.shape)

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        uniform = np.random.default_rng(0).random((rows, *self.shape)).round(2)
        return {
            FEATURES: (self.shift + self.divisor * uniform).astype(self.fields()[FEATURES].dtype)
        }

    def relearned(self, x: RowStore, labels: np.ndarray, seed: int) -> ArrayEncoder:
        return _standardiser(as_rows(x)) if self.divisor.ndim else self

    def replaced(self, **options: Any) -> ArrayEncoder:
        return ArrayEncoder.from_config(self.get_config() | options)

    def column_scales(self) -> dict[str, float]:
        scales = self.divisor.tolist() if self.divisor.ndim else []
        return {f"column {position}": scale for position, scale in enumerate(scales)}

    def zeros(self) -> np.ndarray:
        return np.broadcast_to(-self.shift / self.divisor, self.shape).ravel()

    def _every_value(self) -> list[Column]:
        zeros, units = self.zeros().tolist(), np.broadcast_to(self.divisor, self.shape).ravel()
        places = range(len(zeros))
        names = self.names or map(str, places)
        return list(map(Column, names, places, units.tolist(), zeros, strict=True))

    def columns(self) -> list[Column]:
        return self._every_value() if self.divisor.ndim else []

    def column_values(self, x: Any) -> np.ndarray:
        return self.prepare(x).astype(np.float64)

    def box(self, tolerance: Any) -> Box:
        return box_for(tolerance, values := self._every_value(), len(values))

    def call(self, inputs: Tensor) -> Tensor:
        if self.shift.any():
            return self.standardised(inputs, self.shift, self.divisor)
        inputs = ops.cast(inputs, "float32")
        return inputs / self.divisor.astype(np.float32) if (self.divisor != 1).any() else inputs

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "shape": self.shape,
            "shift": self.shift.tolist(),
            "divisor": self.divisor.tolist(),
            "radius_unit": self.radius_unit,
            "names": list(self.names),
        }


def array_encoder_for(x: RowStore) -> ArrayEncoder:
    """Choose the units of an array: pixels/255, its own, or each column's standard deviations."""
    highest, lowest = np.full(x.size // len(x), -np.inf), np.inf
    for block in blocks_of(x):
        highest = np.maximum(highest, block.max(axis=0).ravel())
        lowest = min(lowest, float(block.min()))
    top = highest.max()
    # Flattened images show as many columns from near 0 that mostly reach the same maximum.
    is_from_zero = 0 <= lowest <= top * (1 - 1 / _FAR_FROM_ZERO)
    flattened = len(highest) >= 64 and is_from_zero and np.mean(highest >= 0.98 * top) >= 0.5
    if (x.ndim > 2 or flattened) and lowest >= 0 and 32 < top <= 255:
        return ArrayEncoder(x.shape[1:], divisor=255.0, radius_unit="pixels/255")
    if x.ndim > 2 or flattened:
        mean, deviation = column_moments(x)
        is_far = np.abs(mean) > _FAR_FROM_ZERO * deviation.max()
        return ArrayEncoder(x.shape[1:], shift=mean * is_far if is_far.any() else 0.0)
    return _standardiser(x)


def _standardiser(x: RowStore) -> ArrayEncoder:
    mean, deviation = column_moments(x)
    # A constant has no unit, and gets one in which its own rounding is nothing.
    unit = np.maximum(1.0, 2.0**-30 * np.abs(mean))
    return ArrayEncoder(
        x.shape[1:],
        shift=mean,
        divisor=np.where(is_constant(mean, deviation), unit, deviation),
        radius_unit="standard deviations of the columns",
    )

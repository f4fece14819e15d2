"""Preprocessing for arrays: images in memory, embeddings and unnamed columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from crn_keras._backend import Tensor, serializable
from crn_keras.certification.certificates import INPUT_UNIT
from crn_keras.data.encoders.base import FEATURES, Encoder, Field
from crn_keras.numerics.blocks import RowStore, blocks_of, column_moments


@serializable
class ArrayEncoder(Encoder):
    """Computes `(inputs - shift) / divisor` on rows of one shape.

    Args:
        shape: The shape of one row.
        shift: A number, or one for each column.
        divisor: A number, or one for each column.
        radius_unit: What a distance between results means.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        shift: ArrayLike = 0.0,
        divisor: ArrayLike = 1.0,
        radius_unit: str = INPUT_UNIT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(map(int, shape))
        self.shift, self.divisor = np.asarray(shift, np.float32), np.asarray(divisor, np.float32)
        self.radius_unit = radius_unit
        self.batch_size = int(np.clip(2**21 // np.prod(self.shape), 1, 8192))
        self.built = True

    def fields(self) -> dict[str, Field]:
        return {FEATURES: Field(self.shape, "float32")}

    def prepare(self, x: Any) -> np.ndarray:
        x = np.asarray(x)
        if x.dtype.kind not in "biuf":
            raise ValueError(f"Expected numeric features. Received: dtype={x.dtype}")
        flat = (int(np.prod(self.shape)),)
        squeezed = [[size for size in shape if size != 1] for shape in (x.shape[1:], self.shape)]
        same_layout = squeezed[0] == squeezed[1] or flat in (x.shape[1:], self.shape)
        if x.ndim < 2 or np.prod(x.shape[1:]) != flat[0] or not same_layout:
            raise ValueError(f"Expected rows of shape {self.shape}. Received: shape={x.shape[1:]}")
        return x.reshape(len(x), *self.shape)

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        uniform = np.random.default_rng(0).random((rows, *self.shape)).round(2)
        return {FEATURES: (self.shift + self.divisor * uniform).astype(np.float32)}

    def column_scales(self) -> dict[str, float]:
        scales = self.divisor.tolist() if self.divisor.ndim else []
        return {f"column {position}": scale for position, scale in enumerate(scales)}

    def call(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, "float32")
        if self.shift.any():
            inputs = inputs - self.shift
        return inputs / self.divisor if (self.divisor != 1).any() else inputs

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "shape": self.shape,
            "shift": self.shift.tolist(),
            "divisor": self.divisor.tolist(),
            "radius_unit": self.radius_unit,
        }


def array_encoder_for(x: RowStore) -> ArrayEncoder:
    """Choose the units of an array: pixels/255, its own, or each column's standard deviations."""
    highest, lowest = np.full(x.size // len(x), -np.inf), np.inf
    for block in blocks_of(x):
        highest = np.maximum(highest, block.max(axis=0).ravel())
        lowest = min(lowest, float(block.min()))
    top = highest.max()
    # Flattened images show as many non-negative columns that mostly reach the same maximum.
    flattened = len(highest) >= 64 and lowest >= 0 and np.mean(highest >= 0.98 * top) >= 0.5
    if x.ndim == 2 and not flattened:
        mean, deviation = column_moments(x)
        return ArrayEncoder(
            x.shape[1:],
            shift=mean,
            divisor=np.where(deviation > 1e-30, deviation, 1.0),
            radius_unit="standard deviations of the columns",
        )
    if lowest >= 0 and 32 < top <= 255:
        return ArrayEncoder(x.shape[1:], divisor=255.0, radius_unit="pixels/255")
    return ArrayEncoder(x.shape[1:])

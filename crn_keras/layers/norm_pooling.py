"""Pooling that can keep distances."""

from typing import Any

import keras
from keras import ops

from crn_keras.layers.rearranging import filled_up
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class NormPooling(keras.layers.Layer):
    """Replaces each channel's values in a square by their L2 norm.

    It is blind to where in the square a feature lies, and unlike a mean keeps the norm of every
    gradient. Sides that the square does not divide are first filled up with zeros.

    Args:
        size: The side of a square.

    Input shape:
        `(batch, height, width, channels)`.

    Output shape:
        `(batch, ceil(height / size), ceil(width / size), channels)`.

    Example:

    ```python
    keras.Sequential([keras.Input((8, 8, 3)), ContractiveConv2D(16, 3), NormPooling(2)])
    ```
    """

    # Added to each sum of squares, so that the root has a gradient at 0 and no square underflows.
    FLOOR = 1e-16

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = arguments.integer("size", size)
        self.autocast = False
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: Tensor) -> Tensor:
        squares = ops.square(filled_up(ops.cast(inputs, "float32"), self.size))
        means = ops.average_pool(squares, self.size, self.size, data_format="channels_last")
        return ops.sqrt(self.size**2 * means + self.FLOOR)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, channels = input_shape
        return (batch, *(-(-side // self.size) for side in sides), channels)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}

"""Centring and scaling that keep the geometry of the inputs."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from crn_keras.runtime.backend import Tensor, serializable


@serializable
class InputScaling(keras.layers.Layer):
    """Computes `(inputs - centre) * scale * emphasis`, with one scale for all features.

    The emphasis of each feature is 1 unless `adapt` is given others, and never above 1. So no
    distance grows by more than `scale`, and a radius behind the layer converts to the units of its
    input. Until `adapt` is called the layer changes nothing.

    Input and output shape:
        `(batch, features)`.

    Example:

    ```python
    scaling = InputScaling()
    scaling.adapt(x)
    scaled = scaling(x)
    ```
    """

    # The root-mean-square norm of adapted outputs, which learning rates for biases are tuned to.
    OUTPUT_NORM = 4.0

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.input_spec = keras.InputSpec(ndim=2)

    def build(self, input_shape: tuple) -> None:
        self.centre = self.add_weight(
            name="centre", shape=input_shape[1:], initializer="zeros", trainable=False
        )
        self.emphasis = self.add_weight(
            name="emphasis", shape=input_shape[1:], initializer="ones", trainable=False
        )
        self.scale = self.add_weight(name="scale", shape=(), initializer="ones", trainable=False)

    @property
    def is_adapted(self) -> bool:
        """Read from the weights, so that it also holds after `load_weights`."""
        return self.built and (float(self.scale.numpy()) != 1 or bool(self.centre.numpy().any()))

    def adapt(self, rows: np.ndarray, emphasis: ArrayLike = 1.0) -> None:
        """Take the centre and the scale from an array of inputs."""
        if not self.built:
            self.build(rows.shape)
        emphasis = np.broadcast_to(np.divide(emphasis, np.abs(emphasis).max()), rows.shape[1:])
        spread = np.linalg.norm(emphasis * rows.std(axis=0, dtype=np.float64))
        self.emphasis.assign(emphasis)
        self.centre.assign(rows.mean(axis=0, dtype=np.float64))
        self.scale.assign(self.OUTPUT_NORM / spread if spread > 0 else 1.0)

    def call(self, inputs: Tensor) -> Tensor:
        centred = ops.subtract(ops.cast(inputs, self.dtype), self.centre)
        return centred * ops.multiply(self.scale, self.emphasis)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

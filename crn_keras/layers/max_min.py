"""The norm-preserving rectifier."""

from typing import Any

import keras
from keras import ops

from crn_keras.runtime.backend import Tensor, serializable


def max_min(inputs: Tensor, axis: int = -1) -> Tensor:
    """Sort each pair of units (i, i + half). An odd last unit passes through."""
    half = inputs.shape[axis] // 2
    cuts = [half, 2 * half] if inputs.shape[axis] % 2 else 2
    first, second, *odd = ops.split(inputs, cuts, axis=axis)
    # One rectifier a pair; its gradient is far cheaper than those of maximum and minimum.
    excess = ops.relu(first - second)
    return ops.concatenate([second + excess, first - excess, *odd], axis=axis)


@serializable
class MaxMin(keras.layers.Layer):
    """Replaces each pair of units by its maximum and its minimum.

    It only permutes its inputs, so unlike ReLU it loses none of their norm or their gradient's.
    Unit `i` is paired with unit `i + units // 2`.

    Input and output shape:
        `(..., units)`.

    Example:

    ```python
    print(MaxMin()(np.array([[1.0, 4.0, 3.0, 2.0]])))
    ```

    Reference:
        Anil, Lucas and Grosse, "Sorting Out Lipschitz Function Approximation", ICML 2019.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False

    def call(self, inputs: Tensor) -> Tensor:
        return max_min(inputs)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

"""The linear SVM on top of a network."""

from typing import Any

import keras
from keras import ops

from crn_keras.numerics.orthogonality import flipped
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable
from crn_keras.runtime.watching import note_pass


@serializable
class SVMHead(keras.layers.Layer):
    """Linear class scores, with the SVM's penalty on their weights.

    The layer adds `||w||^2 / (2 C)` to the model's loss. With `crn_keras.losses.SVMLoss` the total
    is the soft-margin objective `||w||^2 / 2 + C * mean(slack)`, divided by `C`. The bias is not
    penalised. Two classes share one weight vector and get the scores `(-f, f)`.

    Args:
        num_classes: Number of classes, at least 2.
        C: Weight of the mean slack. `None` adds no penalty, which suits losses that do not
            depend on the length of `w` (`RadiusLoss`, `HardMarginLoss`).
        kernel_initializer: Initializer of the weights.

    Input shape:
        `(batch, features)`.

    Output shape:
        `(batch, num_classes)`.

    Example:

    ```python
    keras.Sequential([keras.Input((64,)), ContractiveDense(32), SVMHead(10, C=100.0)])
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, equation 21.
    """

    def __init__(
        self,
        num_classes: int,
        C: float | None = 1.0,
        *,
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Like any output layer, it stays out of mixed precision.
        self.dtype_policy = self.variable_dtype
        self.num_classes = arguments.integer("num_classes", num_classes, minimum=2)
        self.C = None if C is None else arguments.positive("C", C)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.input_spec = keras.InputSpec(ndim=2)

    def build(self, input_shape: tuple) -> None:
        machines = 1 if self.num_classes == 2 else self.num_classes
        self.kernel = self.add_weight(
            name="kernel",
            shape=(input_shape[-1], machines),
            initializer=self.kernel_initializer,
            regularizer=None if self.C is None else keras.regularizers.L2(0.5 / self.C),
        )
        self.bias = self.add_weight(name="bias", shape=(machines,), initializer="zeros")
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor) -> Tensor:
        note_pass(self)
        return one_column_a_class(ops.add(ops.matmul(inputs, self.kernel), self.bias))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.num_classes,
            "C": self.C,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


def one_column_a_class(values: Tensor) -> Tensor:
    """Turn the single column `f` of a binary machine, scores or weights, into `(-f, f)`."""
    values = ops.convert_to_tensor(values)
    return ops.concatenate([-values, values], axis=-1) if values.shape[-1] == 1 else values


def squared_gaps(hot: Tensor, weights: Tensor) -> Tensor:
    """Return `||w_y - w_j||^2` for each one-hot row `y` and class `j`, in each head of a stack."""
    squares = ops.sum(ops.square(weights), axis=-2, keepdims=True)
    products = ops.matmul(ops.matmul(hot, flipped(weights)), weights)
    return ops.sum(hot * squares, axis=-1, keepdims=True) + squares - 2.0 * products

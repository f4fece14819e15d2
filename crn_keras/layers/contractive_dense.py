"""The hidden layer of a Contractive Rectifier Network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import initializers, ops

from crn_keras.constraints import Contraction, Pause, restore_contraction
from crn_keras.layers.max_min import max_min
from crn_keras.numerics.clipping import clip_singular_values
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, affine_in_float64, serializable
from crn_keras.runtime.watching import note_pass


def half_abs(inputs: Tensor) -> Tensor:
    """Take the absolute value of every second unit.

    It is `max_min` in a basis that is turned by 45 degrees, and on a CPU four times as fast.
    """
    floors = np.where(np.arange(inputs.shape[-1]) % 2, -np.inf, 0)
    is_flipped = inputs < ops.convert_to_tensor(floors, inputs.dtype)
    return inputs * (1 - 2 * ops.cast(is_flipped, inputs.dtype))


ACTIVATIONS = {
    "relu": ops.relu,
    "maxmin": max_min,
    "half_abs": half_abs,
    "linear": lambda inputs: inputs,
}


@serializable
class ContractiveDense(keras.layers.Layer):
    """A dense layer that never increases the L2 distance between two inputs.

    The kernel is projected when it is initialised, set, saved or loaded, and after every optimizer
    step. Pass `crn_keras.callbacks.SVDProjection` to `fit` to project less often and train faster.

    Under mixed precision it rounds only in training. Predictions are in float32, whose rounding
    costs a certificate next to nothing.

    Args:
        units: Width of the output.
        activation: `"relu"`; `"maxmin"` (see `MaxMin`); `"half_abs"`, the absolute value of every
            second unit, which keeps norms too and is faster; or `"linear"` or `None`.
        use_bias: Whether to add a bias.
        kernel_initializer: Initializer of the kernel, before its projection.
        sum_dtype: With `"float64"`, predictions take twice as long and round only once. The
            allowance for float32 sums grows with width, depth and the inputs' norm, and would take
            a tenth or more off the radii of a network for photographs. Training is unchanged.

    Input shape:
        `(..., features)`.

    Output shape:
        `(..., units)`.

    Example:

    ```python
    keras.Sequential([keras.Input((784,)), ContractiveDense(512, "maxmin"), SVMHead(10)])
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, section 3.
    """

    _CONTRACTION = Contraction

    def __init__(
        self,
        units: int,
        activation: str | None = "relu",
        *,
        use_bias: bool = True,
        kernel_initializer: Any = "orthogonal",
        sum_dtype: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = arguments.integer("units", units)
        self.activation = arguments.one_of("activation", activation or "linear", ACTIVATIONS)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.sum_dtype = arguments.one_of("sum_dtype", sum_dtype, ("float32", "float64"))
        self.contraction = self._CONTRACTION()
        self.pause = self.contraction.pause = Pause()
        self.autocast = False
        self.input_spec = keras.InputSpec(min_ndim=2)

    def build(self, input_shape: tuple) -> None:
        stack = input_shape[1 : self.contraction.rank - 1]
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*stack, input_shape[-1], self.units),
            initializer=self._initial_kernel,
            constraint=self.contraction,
            autocast=False,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias", shape=(*stack, self.units), initializer="zeros", autocast=False
            )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def _initial_kernel(self, shape: tuple, dtype: str) -> Tensor:
        kernel = self.kernel_initializer(shape, dtype)
        initializer = self.kernel_initializer
        is_orthonormal = isinstance(initializer, initializers.Orthogonal | initializers.Identity)
        if is_orthonormal and abs(initializer.gain) <= 1:
            return kernel
        return clip_singular_values(kernel)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        note_pass(self)
        dtype = self.compute_dtype if training else self.variable_dtype
        inputs, kernel = ops.cast(inputs, dtype), ops.cast(self.kernel, dtype)
        if self.sum_dtype == "float64" and not training:
            outputs = affine_in_float64(inputs, kernel, self.bias)
        else:
            outputs = ops.matmul(inputs, kernel)
            if self.bias is not None:
                outputs = ops.add(outputs, ops.cast(self.bias, dtype))
        return ACTIVATIONS[self.activation](outputs)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], self.units)

    def restore_contraction(self) -> None:
        if self.built:
            restore_contraction(self.kernel)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        self.restore_contraction()

    def save_own_variables(self, store: Any) -> None:
        # A checkpoint can fall between two of `SVDProjection`'s projections.
        self.restore_contraction()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.restore_contraction()

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": self.activation,
            "use_bias": self.use_bias,
            "sum_dtype": self.sum_dtype,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
        }

"""The contraction constraint."""

from typing import Any

import keras

from crn_keras._backend import Tensor, as_tensor, serializable
from crn_keras._callers import calling_object
from crn_keras.numerics.clipping import clip_singular_values


@serializable
class Contraction(keras.constraints.Constraint):
    """Projects a kernel onto the matrices whose singular values are at most 1.

    Keras applies a constraint after every optimizer step and at no other time. This one then
    also projects the kernel's moving average, if the optimizer keeps one.
    `crn_keras.layers.ContractiveDense` also covers initial and loaded weights, and lets
    `crn_keras.callbacks.SVDProjection` project less often.

    Example:

    ```python
    keras.layers.Dense(64, kernel_constraint=Contraction())
    contractive_kernel = Contraction()(kernel)
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, equation 23.
    """

    def __init__(self) -> None:
        # True only within a training step whose projection `SVDProjection` has taken over.
        self.deferred = False

    def __call__(self, kernel: Tensor) -> Tensor:
        variable, kernel = kernel, as_tensor(kernel)
        if len(kernel.shape) != 2 or not keras.backend.is_float_dtype(kernel.dtype):
            raise ValueError(
                "`Contraction` expects a dense kernel: a matrix of floats. "
                f"Received: shape={tuple(kernel.shape)}, dtype={kernel.dtype}"
            )
        if self.deferred:
            return kernel
        # Keras averages before it constrains, and ends `fit` by copying the average in unchecked.
        if optimizer := calling_object(keras.optimizers.Optimizer, ["apply"]):
            for average in moving_averages(optimizer, [variable]):
                average.assign(clip_singular_values(average))
        return clip_singular_values(kernel)


def moving_averages(optimizer: Any, variables: list[keras.Variable]) -> list[keras.Variable]:
    """Return the averages that `use_ema` keeps of the variables, or none."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not (optimizer.use_ema and optimizer.built):
        return []
    averages = optimizer._model_variables_moving_average
    return [averages[optimizer._get_variable_index(variable)] for variable in variables]

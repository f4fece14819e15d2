"""The contraction constraint."""

import keras

from crn_keras._backend import Tensor, as_tensor, serializable
from crn_keras.numerics.clipping import clip_singular_values


@serializable
class Contraction(keras.constraints.Constraint):
    """Projects a kernel onto the matrices whose singular values are at most 1.

    Keras applies a constraint after every optimizer step and at no other time.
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
        kernel = as_tensor(kernel)
        if len(kernel.shape) != 2 or not keras.backend.is_float_dtype(kernel.dtype):
            raise ValueError(
                "`Contraction` expects a dense kernel: a matrix of floats. "
                f"Received: shape={tuple(kernel.shape)}, dtype={kernel.dtype}"
            )
        return kernel if self.deferred else clip_singular_values(kernel)

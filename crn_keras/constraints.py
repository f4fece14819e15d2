"""The contraction constraint."""

from collections.abc import Callable
from typing import Any

import keras

from crn_keras.numerics.clipping import clip_singular_values
from crn_keras.numerics.norms import is_contraction
from crn_keras.runtime.backend import StepFlag, Tensor, as_tensor, serializable
from crn_keras.runtime.internals import moving_averages, running

__all__ = ["Contraction", "EachContraction"]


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
    print(Contraction()(np.diag([3.0, 0.5])))  # singular values 1 and 0.5
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, equation 23.
    """

    pause: Pause | None = None
    rank = 2

    def __call__(self, kernel: Tensor) -> Tensor:
        variable, kernel = kernel, as_tensor(kernel)
        if len(kernel.shape) != self.rank or not keras.backend.is_float_dtype(kernel.dtype):
            raise ValueError(
                "`Contraction` expects a dense kernel: a matrix of floats. "
                f"Received: shape={tuple(kernel.shape)}, dtype={kernel.dtype}"
            )
        # Keras averages before it constrains, and ends `fit` by copying the average in unchecked.
        for optimizer in running(keras.optimizers.Optimizer)[-1:]:
            for average in moving_averages(optimizer, [variable]):
                average.assign(self._project(as_tensor(average)))
        return self._project(kernel)

    def _project(self, kernel: Tensor) -> Tensor:
        if self.pause is None:
            return clip_singular_values(kernel)
        self.pause.was_asked = True
        if self.pause.is_certain:
            return kernel
        return self.pause.flag.choose(lambda: kernel, lambda: clip_singular_values(kernel))


@serializable
class EachContraction(Contraction):
    """`Contraction` for each kernel in a stack of shape `(members, inputs, units)`.

    Example:

    ```python
    kernels = EachContraction()(np.ones((5, 8, 4), "float32"))
    ```
    """

    rank = 3


def restore_contraction(kernel: keras.Variable) -> None:
    """Project a kernel or a stack, unless it is contractive already: then it keeps every bit."""
    if not all(map(is_contraction, kernel.numpy().reshape(-1, *kernel.shape[-2:]))):
        kernel.assign(clip_singular_values(kernel))


def contractive_kernels(model: keras.Layer) -> list[keras.Variable]:
    """Return the model's weights that carry `Contraction`."""
    return [weight for weight in model.weights if isinstance(weight.constraint, Contraction)]


def pauses_of(model: keras.Model) -> list[Pause]:
    """Return one for each `ContractiveDense` in the model, at any depth, built or not."""
    return list(dict.fromkeys(part for part in model.metrics if isinstance(part, Pause)))


class Pause(keras.Metric):
    """Lets `SVDProjection` take over the projection of one layer's kernel.

    It is a metric that reports nothing, because a layer's metrics are Keras's only public hook
    between an epoch's last step and its validation: that is when `fit` reads them.

    Attributes:
        flag: While it is raised, the constraint leaves the kernel as it is.
        is_certain: Set while a step is traced that will only ever run paused. Leaving the
            projection out of it makes the tracing a fifth shorter.
        was_asked: Set whenever the constraint's Python runs.
        on_read: Called when Keras reads its metrics.
        on_reset: Called when Keras resets them, as each `fit` and `evaluate` does first.
    """

    def __init__(self, name: str = "projection", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.flag, self.is_certain, self.was_asked = StepFlag(), False, False
        self.listen()

    def listen(self, on_read: Callable = lambda: None, on_reset: Callable = lambda: None) -> None:
        self.on_read, self.on_reset = on_read, on_reset

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        pass

    def reset_state(self) -> None:
        self.on_reset()

    def result(self) -> dict:
        self.on_read()
        return {}

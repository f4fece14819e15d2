"""The schedule of the projection."""

import contextlib
import math
from typing import Any

import keras

from crn_keras.constraints import contractive_kernels, pauses_of, restore_contraction
from crn_keras.numerics.clipping import clip_singular_values
from crn_keras.plumbing import arguments
from crn_keras.runtime.internals import moving_averages

__all__ = ["SVDProjection"]


class SVDProjection(keras.callbacks.Callback):
    """Projects the kernels of `ContractiveDense` layers on a schedule, in place of every step.

    The kernels and their moving averages (`use_ema`) are also projected when an epoch's last step
    is done, before validation and before any callback sees the epoch end. The place of this
    callback in the list therefore does not matter.

    Args:
        every: `"epoch"`, as in the paper; a number of steps; or `"auto"`, a number of steps at
            which projecting costs about a fifth of training, judged from the layers' sizes.

    Example:

    ```python
    from crn_keras import layers, losses

    own = keras.Sequential([layers.ContractiveDense(32), layers.SVMHead(10)])
    own.compile("sgd", losses.SVMLoss())
    own.fit(x, y, callbacks=[SVDProjection(every="epoch")])
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015, section 4.4.
    """

    def __init__(self, every: int | str = "auto") -> None:
        super().__init__()
        self.every = checked_schedule(every)
        self._steps_behind = 0
        self._averages_behind = False
        self._step = contextlib.ExitStack()

    @property
    def interval(self) -> float:
        """The number of steps between projections within an epoch."""
        if self.every == "auto":
            return _affordable_interval(self._kernels)
        return math.inf if self.every == "epoch" else self.every

    @property
    def _kernels(self) -> list[keras.Variable]:
        # Not stored, because a model may get its weights only in the first step.
        kernels = contractive_kernels(self._trained)
        return [kernel for kernel in kernels if kernel.trainable and kernel.constraint.pause]

    def on_train_begin(self, logs: Any = None) -> None:
        # Kept, because each reading of `model` makes the JAX backend write its weights back.
        self._trained = self.model
        self._pauses = pauses_of(self.model)
        if self.model.built and not contractive_kernels(self.model):
            raise ValueError(
                f"`SVDProjection` found no `ContractiveDense` layer in model '{self.model.name}'."
            )
        for kernel in contractive_kernels(self.model):
            restore_contraction(kernel)
        self._steps_behind = 0
        for pause in self._pauses:
            # A fit that dies in a step leaves the constraint paused, so the next reset ends that.
            pause.listen(on_read=self._catch_up_between_steps, on_reset=self.catch_up)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._steps_behind += self._trained.steps_per_execution
        self._averages_behind = True
        for pause in self._pauses:
            pause.was_asked = False
            self._step.enter_context(pause.flag.raised())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step.close()
        if self._steps_behind >= self.interval:
            self._project(self._kernels)
            self._steps_behind = 0

    def on_train_end(self, logs: Any = None) -> None:
        for pause in self._pauses:
            pause.listen()

    def _catch_up_between_steps(self) -> None:
        # A step reads the metrics too, after its constraints. One that finds no more data does not
        # get as far as those, and never ends.
        if not any(pause.flag.is_raised and pause.was_asked for pause in self._pauses):
            self.catch_up()

    def catch_up(self) -> None:
        """Project whatever has been trained since its last projection."""
        self._step.close()
        if self._steps_behind:
            self._project(self._kernels)
            self._steps_behind = 0
        if self._averages_behind:
            self._project(moving_averages(self._trained.optimizer, self._kernels))
            self._averages_behind = False

    def _project(self, variables: list[keras.Variable]) -> None:
        # Reading `model` makes the JAX backend write its weights back to the variables.
        if variables and self.model:
            for variable in variables:
                variable.assign(clip_singular_values(variable))


def checked_schedule(every: int | str) -> Any:
    if isinstance(every, str):
        return arguments.one_of("every", every, ("auto", "epoch"))
    return arguments.integer("every", every)


def _affordable_interval(kernels: list[keras.Variable]) -> int:
    # Both costs are in the time of one floating-point operation of a large product, for batches
    # of 256. The constants are fixed overheads and the slowness of an eigendecomposition.
    sizes = [sorted(k.shape[-2:]) for k in kernels for _ in range(math.prod(k.shape[:-2]))]
    projection = sum(4 * long * short**2 + 8000 * short**2 + 10 * short**3 for short, long in sizes)
    step = 2e8 + sum(2000 * long * short for short, long in sizes)
    return max(10, math.ceil(5 * (projection + 3e8 * len(sizes)) / step))

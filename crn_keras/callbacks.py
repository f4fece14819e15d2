"""The schedule of the projection."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras

from crn_keras import _arguments
from crn_keras.constraints import Contraction, moving_averages
from crn_keras.layers import ContractiveDense
from crn_keras.numerics.clipping import clip_singular_values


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
    model.fit(x, y, callbacks=[SVDProjection(every="epoch")])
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
        self._in_step = False

    @property
    def interval(self) -> float:
        """The number of steps between projections within an epoch."""
        if self.every == "auto":
            return _affordable_interval(self._kernels)
        return math.inf if self.every == "epoch" else self.every

    @property
    def _kernels(self) -> list[keras.Variable]:
        # Not stored, because a model may get its weights only in the first step.
        return [layer.kernel for layer in self._layers if layer.built and layer.kernel.trainable]

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        self._layers = [
            part for part in model._flatten_layers() if isinstance(part, ContractiveDense)
        ]
        constraints = (getattr(part, "kernel_constraint", None) for part in model._flatten_layers())
        if not (self._layers or any(isinstance(each, Contraction) for each in constraints)):
            raise ValueError(
                f"`SVDProjection` found no `ContractiveDense` layer in model '{model.name}'."
            )
        for layer in self._layers:
            layer.restore_contraction()
        self._steps_behind = 0
        self._constrained_step = model.train_function
        self._deferring_step = _second_train_function(model)
        # Keras has no hook between an epoch's last step and its validation, but reads the metrics.
        model.__dict__["get_metrics_result"] = self._project_and_get_metrics

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Swapped in for one step at a time, so a fit that dies leaves the constraint in force.
        self._model.__dict__["train_function"] = self._step

    def _step(self, *args: Any) -> Any:
        self._defer(True)
        self._steps_behind += self._model.steps_per_execution
        self._averages_behind = True
        try:
            return self._deferring_step(*args)
        finally:
            self._defer(False)
            self._model.__dict__["train_function"] = self._constrained_step

    def _defer(self, deferred: bool) -> None:
        self._in_step = deferred
        for layer in self._layers:
            layer.contraction.deferred = deferred

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._steps_behind >= self.interval:
            self._project(self._kernels)
            self._steps_behind = 0

    def _project_and_get_metrics(self) -> dict[str, Any]:
        if not self._in_step:
            self.catch_up()
        return type(self._model).get_metrics_result(self._model)

    def on_train_end(self, logs: Any = None) -> None:
        self._model.__dict__.pop("get_metrics_result", None)

    def catch_up(self) -> None:
        """Project whatever has been trained since its last projection."""
        if self._steps_behind:
            self._project(self._kernels)
            self._steps_behind = 0
        if self._averages_behind:
            self._project(moving_averages(self._model.optimizer, self._kernels))
            self._averages_behind = False

    def _project(self, variables: list[keras.Variable]) -> None:
        # Reading `model` makes the JAX backend write its weights back to the variables.
        if self.model:
            for variable in variables:
                variable.assign(clip_singular_values(variable))


def checked_schedule(every: int | str) -> Any:
    if isinstance(every, str):
        return _arguments.one_of("every", every, ("auto", "epoch"))
    return _arguments.integer("every", every)


def _affordable_interval(kernels: list[keras.Variable]) -> int:
    # Both costs are in the time of one floating-point operation of a large product, for batches
    # of 256. The constants are fixed overheads and the slowness of an eigendecomposition.
    sizes = [sorted(kernel.shape) for kernel in kernels]
    projection = sum(4 * long * short**2 + 8000 * short**2 + 10 * short**3 for short, long in sizes)
    step = 2e8 + sum(2000 * long * short for short, long in sizes)
    return max(10, math.ceil(5 * (projection + 3e8 * len(sizes)) / step))


def _second_train_function(model: keras.Model) -> Callable:
    """Return a train function to trace without the constraint, kept until the next `compile`."""
    first = model.train_function
    if not hasattr(first, "deferring_twin"):
        # JAX would reuse its trace of an equal method.
        model.__dict__["train_step"] = functools.partial(model.train_step)
        model.make_train_function(force=True)
        del model.__dict__["train_step"]
        first.deferring_twin, model.train_function = model.train_function, first
    return first.deferring_twin

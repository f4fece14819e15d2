"""An optimizer that follows the contraction constraint instead of pushing against it."""

import math
from typing import Any

import keras
from keras import ops

from crn_keras import _arguments
from crn_keras._backend import Tensor, as_tensor, cond, serializable
from crn_keras._internals import slot_of
from crn_keras.constraints import Contraction
from crn_keras.numerics.orthogonality import normal_part, retract

# The share of the momentum's normal part that each refresh adds to the running estimate.
_FORCE_GAIN = 0.3


@serializable
class TangentAdam(keras.optimizers.Optimizer):
    """Adam for networks whose kernels carry `Contraction`.

    Most of a margin loss's gradient asks for larger singular values, and the next projection
    undoes that part. This optimizer keeps a running estimate of it and subtracts it from each
    gradient. Every few steps it refreshes the estimate and pulls the kernel back towards an
    orthonormal one, with four matrix products. A constrained kernel has one second moment for
    each input, and its step is scaled to the size of its entries. Other variables get plain Adam.

    It does not replace the projection: only that makes a kernel exactly contractive.

    Args:
        learning_rate: A float or a schedule.
        refresh_every: Steps between refreshes.
        beta_1: Decay of the momentum.
        beta_2: Decay of the second moment.
    """

    def __init__(
        self,
        learning_rate: Any = 5e-3,
        *,
        refresh_every: int = 5,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.refresh_every = _arguments.integer("refresh_every", refresh_every)
        self.beta_1, self.beta_2 = beta_1, beta_2
        self._decay_span = self.add_variable((2,), aggregation="only_first_replica", name="span")

    def anneal(self, steps_done: int, steps_in_all: int) -> None:
        """Scale the learning rate by a cosine that is now at `steps_done` and ends at 0."""
        self._decay_span.assign(
            [float(ops.convert_to_numpy(self.iterations)) - steps_done, 1 / steps_in_all]
        )

    def stop_annealing(self) -> None:
        self._decay_span.assign([0.0, 0.0])

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums = self.add_optimizer_variables(variables, "momentum")
        self._moments, self._forces = [], []
        for variable in variables:
            constrained = isinstance(variable.constraint, Contraction)
            shape = (variable.shape[0], 1) if constrained else variable.shape
            name = variable.path.replace("/", "_")
            self._moments.append(
                self.add_variable(shape, dtype=variable.dtype, name=f"{name}_moment")
            )
            force = self.add_variable_from_reference(variable, "force") if constrained else None
            self._forces.append(force)

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        # The scalars are the same for every variable, and small operations are not free.
        step = ops.cast(self.iterations + 1, "float32")
        progress = ops.minimum((step - 1 - self._decay_span[0]) * self._decay_span[1], 1.0)
        debiasing = ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        self._rate_factor = (
            (0.5 + 0.5 * ops.cos(math.pi * progress)) * debiasing * (1 - self.beta_1)
        )
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = slot_of(self, variable)
        momentum, moment, force = self._momentums[index], self._moments[index], self._forces[index]
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        rate = ops.cast(ops.multiply(learning_rate, self._rate_factor), variable.dtype)
        if force is None:
            squares = ops.square(gradient)
        else:
            old_force = as_tensor(force)
            gradient = gradient - old_force
            squares = ops.mean(ops.square(gradient), axis=1, keepdims=True)
        # The momentum is kept as a plain sum, which saves a pass over the kernel.
        summed = ops.multiply(momentum, self.beta_1) + gradient
        squares = ops.multiply(moment, self.beta_2) + (1 - self.beta_2) * squares
        self.assign(momentum, summed)
        self.assign(moment, squares)
        if force is None:
            self.assign_sub(variable, summed * rate * ops.rsqrt(squares + 1e-20))
            return
        # The floor keeps an input that is nearly always zero from taking full steps on noise.
        rates = ops.rsqrt(squares + 0.05 * ops.mean(squares) + 1e-30)
        rates = rates * (rate * math.sqrt(640 / max(variable.shape)))
        kernel = ops.subtract(variable, summed * rates)
        kernel, new_force = cond(
            ops.equal((self.iterations + 1) % self.refresh_every, 0),
            lambda: _refresh(kernel, old_force + _FORCE_GAIN * (1 - self.beta_1) * summed),
            lambda: (kernel, old_force),
        )
        self.assign(variable, kernel)
        self.assign(force, new_force)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "refresh_every": self.refresh_every,
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
        }


def _refresh(kernel: Tensor, force: Tensor) -> tuple[Tensor, Tensor]:
    if kernel.shape[0] < kernel.shape[1]:
        kernel, force = _refresh(ops.transpose(kernel), ops.transpose(force))
        return ops.transpose(kernel), ops.transpose(force)
    kernel = retract(kernel)
    return kernel, normal_part(kernel, force)

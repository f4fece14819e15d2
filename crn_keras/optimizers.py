"""Optimizers that follow the contraction constraint instead of pushing against it."""

import math
from typing import Any

import keras
from keras import ops

from crn_keras.constraints import Contraction
from crn_keras.numerics.orthogonality import flattened_spectrum, flipped, normal_part, retract
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, as_tensor, cond, serializable
from crn_keras.runtime.internals import slot_of

__all__ = ["TangentAdam", "TangentMuon"]

# The share of the momentum's normal part that each refresh adds to the running estimate.
_FORCE_GAIN = 0.3
# A step of `TangentMuon` turns a kernel by this many times the learning rate, in radians.
_TURN_A_RATE = 12.0


class TangentOptimizer(keras.optimizers.Optimizer):
    """Adam with a cosine decay. A subclass says how the kernels that carry `Contraction` move."""

    def __init__(self, learning_rate: Any, beta_1: float, beta_2: float, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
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
        self._is_kernel = [isinstance(variable.constraint, Contraction) for variable in variables]
        self._slots, self._paces = [], []
        for variable, is_kernel in zip(variables, self._is_kernel, strict=True):
            self._slots.append(
                self._kernel_slots(variable) if is_kernel else [self._moment(variable)]
            )
            self._paces.append(1.0 if is_kernel else self._pace_of(variable))

    def _moment(self, variable: keras.Variable) -> keras.Variable:
        """Return Adam's second moment. A scalar one is shared by all of the variable's entries."""
        return self.add_variable_from_reference(variable, "moment")

    def _pace_of(self, variable: keras.Variable) -> float:
        """Return the factor on the learning rate of a variable that is no contractive kernel."""
        return 1.0

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        # The scalars are the same for every variable, and small operations are not free.
        step = ops.cast(self.iterations + 1, "float32")
        progress = ops.minimum((step - 1 - self._decay_span[0]) * self._decay_span[1], 1.0)
        debiasing = ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        self._decay = 0.5 + 0.5 * ops.cos(math.pi * progress)
        self._adam_factor = self._decay * debiasing * (1 - self.beta_1)
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = slot_of(self, variable)
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        if None in gradient.shape:
            # In a graph it may be unknown, and a kernel's side of 1 would then broadcast.
            gradient = ops.reshape(gradient, variable.shape)
        move = self._move_kernel if self._is_kernel[index] else self._move_freely
        rate = ops.multiply(learning_rate, self._paces[index])
        move(variable, gradient, rate, self._momentums[index], *self._slots[index])

    def _move_freely(
        self, variable: Tensor, gradient: Tensor, rate: Tensor, momentum: Tensor, *slots: Tensor
    ) -> None:
        rate = ops.cast(ops.multiply(rate, self._adam_factor), variable.dtype)
        squares = ops.square(gradient)
        squares = self._averaged(slots[0], squares if len(slots[0].shape) else ops.mean(squares))
        summed = self._summed(momentum, gradient)
        self.assign_sub(variable, summed * rate * ops.rsqrt(squares + 1e-20))

    def _kernel_slots(self, kernel: keras.Variable) -> list[keras.Variable]:
        """Return what `_move_kernel` keeps beside the momentum."""
        return []

    def _move_kernel(
        self, variable: Tensor, gradient: Tensor, rate: Tensor, momentum: Tensor, *slots: Tensor
    ) -> None:
        raise NotImplementedError

    def _summed(self, momentum: Tensor, gradient: Tensor) -> Tensor:
        # The momentum is kept as a plain sum, which saves a pass over the kernel.
        summed = ops.multiply(momentum, self.beta_1) + gradient
        self.assign(momentum, summed)
        return summed

    def _averaged(self, moment: Tensor, squares: Tensor) -> Tensor:
        squares = ops.multiply(moment, self.beta_2) + (1 - self.beta_2) * squares
        self.assign(moment, squares)
        return squares

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "beta_1": self.beta_1, "beta_2": self.beta_2}


@serializable
class TangentAdam(TangentOptimizer):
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

    Example:

    ```python
    crn_keras.models.CRN(10).compile(TangentAdam(7e-3, refresh_every=3))
    ```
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
        super().__init__(learning_rate, beta_1, beta_2, **kwargs)
        self.refresh_every = arguments.integer("refresh_every", refresh_every)

    def _kernel_slots(self, kernel: keras.Variable) -> list[keras.Variable]:
        name = f"{kernel.path.replace('/', '_')}_moment"
        moment = self.add_variable((*kernel.shape[:-1], 1), dtype=kernel.dtype, name=name)
        return [moment, self.add_variable_from_reference(kernel, "force")]

    def _move_kernel(
        self, variable: Tensor, gradient: Tensor, rate: Tensor, momentum: Tensor, *slots: Tensor
    ) -> None:
        moment, force = slots
        rate = ops.cast(ops.multiply(rate, self._adam_factor), variable.dtype)
        old_force = as_tensor(force)
        gradient = gradient - old_force
        squares = self._averaged(moment, ops.mean(ops.square(gradient), axis=-1, keepdims=True))
        summed = self._summed(momentum, gradient)
        # The floor keeps an input that is nearly always zero from taking full steps on noise.
        rates = ops.rsqrt(squares + 0.05 * ops.mean(squares) + 1e-30)
        rates = rates * (rate * math.sqrt(640 / max(variable.shape[-2:])))
        kernel = ops.subtract(variable, summed * rates)
        kernel, new_force = cond(
            ops.equal((self.iterations + 1) % self.refresh_every, 0),
            lambda: _refresh(kernel, old_force + _FORCE_GAIN * (1 - self.beta_1) * summed),
            lambda: (kernel, old_force),
        )
        self.assign(variable, kernel)
        self.assign(force, new_force)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "refresh_every": self.refresh_every}


@serializable
class TangentMuon(TangentOptimizer):
    """Orthogonalised momentum for the kernels that carry `Contraction`, and Adam for the rest.

    A step keeps the part of a kernel's gradient that turns it, gives every direction of the
    momentum about the same length, and pulls the kernel back towards an orthonormal one. That takes
    some fifteen products of the kernel's size. It pays where a kernel is used far more often than
    that in a step, as at each place of an image.

    It does not replace the projection: only that makes a kernel exactly contractive.

    Args:
        learning_rate: A float or a schedule. Kernels turn by up to 12 times as many radians a step.
        beta_1: Decay of the momentum.
        beta_2: Decay of Adam's second moment.

    Example:

    ```python
    crn_keras.models.CRN(10).compile(TangentMuon(3e-3))
    ```

    Reference:
        Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.
    """

    def __init__(
        self, learning_rate: Any = 3e-3, *, beta_1: float = 0.9, beta_2: float = 0.99, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, **kwargs)

    def _move_kernel(
        self, variable: Tensor, gradient: Tensor, rate: Tensor, momentum: Tensor, *slots: Tensor
    ) -> None:
        turn = ops.cast(ops.multiply(rate, _TURN_A_RATE * self._decay), variable.dtype)
        upright = flipped if variable.shape[-2] < variable.shape[-1] else as_tensor
        kernel, gradient = upright(as_tensor(variable)), upright(gradient)
        tangent = upright(gradient - normal_part(kernel, gradient))
        ahead = self.beta_1 * self._summed(momentum, tangent) + tangent
        self.assign(variable, upright(retract(kernel - turn * flattened_spectrum(upright(ahead)))))


def _refresh(kernel: Tensor, force: Tensor) -> tuple[Tensor, Tensor]:
    if kernel.shape[-2] < kernel.shape[-1]:
        kernel, force = _refresh(flipped(kernel), flipped(force))
        return flipped(kernel), flipped(force)
    kernel = retract(kernel)
    return kernel, normal_part(kernel, force)

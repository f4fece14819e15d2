"""How a `CRN` keeps its kernels contractive outside of its compiled training step."""

from typing import Any

from crn_keras.constraints import contractive_kernels, pauses_of, restore_contraction
from crn_keras.runtime.internals import moving_averages


class ProjectsBetweenSteps:
    """Mixin for a model whose `fit` always has an `SVDProjection`, so its steps need none."""

    def train_step(self: Any, *args: Any) -> Any:
        pauses = pauses_of(self)
        try:
            for pause in pauses:
                pause.is_certain = True
            return super().train_step(*args)  # type: ignore[misc]
        finally:
            for pause in pauses:
                pause.is_certain = False

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        logs = super().train_on_batch(*args, **kwargs)  # type: ignore[misc]
        self.restore_contraction()
        return logs

    def restore_contraction(self: Any) -> None:
        """Project the kernels and their moving averages, where they are not contractive."""
        for pause in pauses_of(self):
            pause.reset_state()
        kernels = [kernel for kernel in contractive_kernels(self) if kernel.trainable]
        for variable in (*kernels, *moving_averages(self.optimizer, kernels)):
            restore_contraction(variable)

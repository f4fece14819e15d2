"""How the learning rate falls over a fit."""

from typing import Any

import keras


class StepDecay(keras.callbacks.Callback):
    """The paper's schedule: a tenth of the learning rate after every 20 epochs."""

    def __init__(self, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Set only where it steps, so that the user's own callbacks can change it in between.
        if epoch and epoch % 20 == 0:
            self.model.optimizer.learning_rate = self.learning_rate / 10 ** (epoch // 20)


class CosineDecay(keras.callbacks.Callback):
    """Tells a `TangentOptimizer` how far the fit has come."""

    def __init__(self, batches: int | None) -> None:
        super().__init__()
        self.batches = batches

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        batches = self.params["steps"] or self.batches
        if batches:
            steps = batches / (self._optimizer.gradient_accumulation_steps or 1)
            self._optimizer.anneal(epoch * steps, self.params["epochs"] * steps)

    def on_train_end(self, logs: Any = None) -> None:
        getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer).stop_annealing()

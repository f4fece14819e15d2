"""The ways to train a `CRN`, as plain data, and the Keras objects that they name."""

from typing import Any

import keras

from crn_keras import losses
from crn_keras.optimizers import TangentAdam

_DEFAULT = {
    "activation": "maxmin",
    "objective": "radius",
    "softness": 0.25,
    "C": 1000.0,
    "contractive": True,
    "projection": "auto",
    "scale_inputs": True,
    "method": "tangent_adam",
    "learning_rate": 5e-3,
    "refresh_every": 5,
}
_PAPER = {
    **_DEFAULT,
    "activation": "relu",
    "objective": "hinge",
    "C": 1.0,
    "projection": "epoch",
    "scale_inputs": False,
    "method": "sgd",
    "learning_rate": 1e-2,
}

RECIPES: dict[str, dict[str, Any]] = {
    "default": _DEFAULT,
    "paper": _PAPER,
    "unconstrained_svm": {**_PAPER, "contractive": False},
    "unconstrained_softmax": {**_PAPER, "contractive": False, "objective": "softmax"},
}

SVM_OBJECTIVES: dict[str, dict[str, Any]] = {
    "hinge": {},
    "squared_hinge": {"squared": True},
    "crammer_singer": {"multi_class": "crammer_singer"},
}
OBJECTIVES = ("radius", *SVM_OBJECTIVES, "hard_margin", "softmax")
METHODS = ("tangent_adam", "sgd")


def make_loss(objective: str, radius: float | None, **radius_options: Any) -> keras.losses.Loss:
    if objective == "radius":
        return losses.RadiusLoss(radius or 1.0, **radius_options)
    if objective == "hard_margin":
        return losses.HardMarginLoss()
    if objective == "softmax":
        return losses.SoftmaxLoss()
    return losses.SVMLoss(**SVM_OBJECTIVES[objective])


def make_optimizer(
    method: str, learning_rate: float, refresh_every: Any
) -> keras.optimizers.Optimizer:
    if method == "sgd":
        return keras.optimizers.SGD(learning_rate, momentum=0.9)
    return TangentAdam(learning_rate, refresh_every=refresh_every)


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
    """Tells a `TangentAdam` how far the fit has come."""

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

"""The ways to train a `CRN`, as plain data, and the Keras objects that they name."""

from typing import Any

import keras

from crn_keras import losses
from crn_keras.layers.contractive_dense import ACTIVATIONS
from crn_keras.optimizers import TangentAdam, TangentMuon
from crn_keras.plumbing import arguments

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
METHODS = ("tangent_adam", "tangent_muon", "sgd")
HIDDEN_UNITS, RADIUS_SHARE = (512, 256), 0.2


def chosen(recipe: str, name: str, value: Any) -> Any:
    return RECIPES[recipe][name] if value is None else value


def body_options(
    recipe: str, body: Any, hidden_units: Any, activation: Any, contractive: Any, scale_inputs: Any
) -> tuple:
    """Return the last four arguments, checked and filled in. Beside a `body` all are None."""
    if body is None:
        widths = HIDDEN_UNITS if hidden_units is None else hidden_units
        return (
            tuple(arguments.integer("hidden_units", width) for width in widths),
            arguments.one_of("activation", chosen(recipe, "activation", activation), ACTIVATIONS),
            chosen(recipe, "contractive", contractive),
            chosen(recipe, "scale_inputs", scale_inputs),
        )
    ends = (getattr(body, name, None) or () for name in ("inputs", "outputs"))
    if not isinstance(body, keras.Model) or max(map(len, ends)) > 1:
        raise ValueError(
            f"`body` must be a Keras model with one input and one output. Received: {body!r}. "
            "For several inputs, end a functional model in an `SVMHead`."
        )
    arguments.all_unused("`body`", hidden_units=hidden_units, activation=activation)
    arguments.all_unused("`body`", contractive=contractive, scale_inputs=scale_inputs)
    return None, None, None, None


def loss_options(
    recipe: str, objective: Any, C: Any, radius: Any, share: Any, softness: Any, saturation: Any
) -> tuple:
    """Return the arguments after `recipe`, checked and filled in where the objective has them."""
    objective = arguments.one_of("objective", chosen(recipe, "objective", objective), OBJECTIVES)
    reason = f"objective={objective!r}"
    arguments.unused("C", C, objective not in SVM_OBJECTIVES, reason)
    arguments.unused("radius_share", share, radius is not None, "`radius`")
    if objective in SVM_OBJECTIVES:
        C = arguments.positive("C", chosen(recipe, "C", C))
    if objective == "radius":
        softness = arguments.positive("softness", chosen(recipe, "softness", softness))
    else:
        arguments.all_unused(reason, radius=radius, radius_share=share)
        arguments.all_unused(reason, softness=softness, saturation=saturation)
    radius = None if radius is None else arguments.positive("radius", radius)
    share = arguments.positive("radius_share", RADIUS_SHARE if share is None else share)
    return objective, C, radius, share, softness, saturation


def optimizer_options(recipe: str, method: Any, learning_rate: Any, refresh_every: Any) -> tuple:
    """Return the arguments after `recipe`, checked and filled in where the method has them."""
    method = arguments.one_of("method", chosen(recipe, "method", method), METHODS)
    rate = arguments.positive("learning_rate", chosen(recipe, "learning_rate", learning_rate))
    refreshes = method == "tangent_adam"
    arguments.unused("refresh_every", refresh_every, not refreshes, f"method={method!r}")
    return method, rate, chosen(recipe, "refresh_every", refresh_every) if refreshes else None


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
    if method == "tangent_muon":
        return TangentMuon(learning_rate)
    return TangentAdam(learning_rate, refresh_every=refresh_every)

"""The ways to train a `CRN`, as plain data, and the Keras objects that they name."""

from collections.abc import Callable
from typing import Any

import keras

from crn_keras import losses
from crn_keras.callbacks import checked_schedule
from crn_keras.optimizers import TangentAdam, TangentMuon
from crn_keras.plumbing import arguments

_DEFAULT = {
    "hidden_units": (512, 256),
    "radius": None,
    "radius_share": 0.2,
    "saturation": None,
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


def resolved(recipe: str, has_body: bool, **given: Any) -> dict[str, Any]:
    """Return every option of a `CRN`: as given, or the recipe's, or None where it has no use."""
    options = RECIPES[arguments.one_of("recipe", recipe, RECIPES)]
    options = options | {name: value for name, value in given.items() if value is not None}
    objective = arguments.one_of("objective", options["objective"], OBJECTIVES)
    method = arguments.one_of("method", options["method"], METHODS)
    arguments.one_of("activation", options["activation"], ("relu", "maxmin", "linear"))
    of_the_radius = ("radius", "radius_share", "softness", "saturation")
    for is_unused, reason, names in (
        (has_body, "`body`", ("hidden_units", "activation", "contractive", "scale_inputs")),
        (objective not in SVM_OBJECTIVES, f"objective={objective!r}", ("C",)),
        (objective != "radius", f"objective={objective!r}", of_the_radius),
        (given["radius"] is not None, "`radius`", ("radius_share",)),
        (method != "tangent_adam", f"method={method!r}", ("refresh_every",)),
        (not (has_body or options["contractive"]), "contractive=False", ("projection",)),
    ):
        for name in names if is_unused else ():
            arguments.unused(name, given[name], True, reason)
            options[name] = None
    checks: dict[str, Callable] = {
        **dict.fromkeys(("C", "learning_rate", *of_the_radius), arguments.positive),
        "hidden_units": lambda name, widths: tuple(arguments.integer(name, n) for n in widths),
        "projection": lambda name, every: checked_schedule(every),
    }
    return options | {
        n: check(n, options[n]) for n, check in checks.items() if options[n] is not None
    }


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

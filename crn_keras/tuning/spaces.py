"""The search spaces. Each function declares its hyperparameters and returns model options.

No range is in the data's units: a radius is a share of the gap between the classes, and `C` applies
to inputs that the models scale themselves. Options in `fixed` are not searched.
"""

from collections.abc import Collection
from typing import Any

from keras_tuner import HyperParameters

from crn_keras.descent.recipes import RECIPES

_SHARE, _UNITS = (RECIPES["default"][name] for name in ("radius_share", "hidden_units"))
_WIDTHS = [64, 96, 128, 256, 512]
STACK_WIDTHS = [0, 256, 512, 1024]


def crn_options(hp: HyperParameters, objective: str, fixed: Collection[str] = ()) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if objective == "radius" and not {"radius", "radius_share"} & set(fixed):
        options["radius_share"] = hp.Float(
            "radius_share", 0.03, 1.0, sampling="log", default=_SHARE
        )
    if objective.endswith(("hinge", "singer")) and "C" not in fixed:
        options["C"] = hp.Float("C", 1.0, 1e5, sampling="log", default=1e3)
    if "hidden_units" not in fixed:
        depth = hp.Int("depth", 1, 6, default=len(_UNITS))
        first = hp.Choice("first_units", _WIDTHS, default=_UNITS[0])
        later = hp.Choice("later_units", _WIDTHS[:-1], default=_UNITS[1])
        options["hidden_units"] = (first, *[later] * (depth - 1))
    if "activation" not in fixed:
        options["activation"] = hp.Choice("activation", ["maxmin", "relu"])
    if "learning_rate" not in fixed:
        options["learning_rate"] = hp.Float(
            "learning_rate", 1e-3, 2e-2, sampling="log", default=3e-3
        )
    return options


def convolutional_options(hp: HyperParameters, fixed: Collection[str] = ()) -> dict[str, Any]:
    """For a `CRN` on a `convolutional_body`, whose own options are in the next function."""
    options = crn_options(hp, "radius", [*fixed, "hidden_units", "activation"])
    return options | {"softness": hp.Float("softness", 0.1, 4.0, sampling="log")}


def convolutional_body_options(hp: HyperParameters) -> dict[str, Any]:
    return {
        "width": hp.Choice("width", [64, 96, 128, 192, 256]),
        "depth": hp.Int("depth", 1, 8),
        "jitter": hp.Float("jitter", 0.0, 1.0, step=0.1),
    }


def table_options(hp: HyperParameters, fixed: Collection[str] = ()) -> dict[str, Any]:
    options: dict[str, Any] = {
        "learning_rate": hp.Float("learning_rate", 7e-4, 6e-3, sampling="log"),
        "curve_units": hp.Choice("curve_units", [2, 3, 4, 8]),
        "knots": hp.Int("knots", 9, 65, sampling="log"),
    }
    if "hidden_units" not in fixed:
        units = hp.Choice("first_units", [32, 48, 64, 96, 128])
        options["hidden_units"] = (units,) * hp.Int("depth", 1, 4)
    if "robustness" not in fixed:
        options["robustness"] = hp.Float("robustness", 0.02, 3.0, sampling="log")
    return options


def r2svm_options(
    hp: HyperParameters, fixed: Collection[str] = (), width: int | None = None
) -> dict[str, Any]:
    """`depth` is the greatest depth: one fit scores every smaller one."""
    options: dict[str, Any] = {}
    if "C" not in fixed:
        options["C"] = hp.Float("C", 1e-3, 30.0, sampling="log", default=0.1)
    if "beta" not in fixed:
        options["beta"] = hp.Float("beta", 0.01, 0.5, sampling="log", default=0.1)
    if "depth" not in fixed:
        options["depth"] = hp.Fixed("depth", 20)
    if "width" not in fixed:
        options["width"] = width = hp.Choice("width", STACK_WIDTHS, default=0)
    if "gain" not in fixed and (width or "width" not in fixed):
        gain = hp.Float("gain", 0.5, 16.0, sampling="log", default=2.0)
        options["gain"] = gain if width else None
    return options

"""Maximum-margin classifiers for Keras whose predictions come with a certified L2 radius.

Importing the package loads neither Keras nor TensorFlow; its modules load on first use.
"""

import importlib
from typing import Any

import wrapt

from crn_keras import _saving

__version__ = "0.1.0"

_MODULES = (
    "callbacks",
    "certification",
    "constraints",
    "data",
    "export",
    "layers",
    "losses",
    "metrics",
    "models",
    "numerics",
    "optimizers",
    "reproduce",
    "sklearn",
    "tuning",
    "workflow",
    "zoo",
)

wrapt.register_post_import_hook(_saving.announce_classes, "keras")


def __getattr__(name: str) -> Any:
    if name == "certify":
        return importlib.import_module("crn_keras.certification").certify
    if name in _MODULES:
        return importlib.import_module(f"crn_keras.{name}")
    raise AttributeError(f"module 'crn_keras' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULES, "certify"]

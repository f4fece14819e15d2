"""Maximum-margin classifiers for Keras whose predictions come with a certified L2 radius.

Importing the package loads Keras and registers our classes, so that `keras.saving.load_model` opens
files that hold them. Its other modules load on first use.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

_FUNCTIONS = ("certify", "headroom")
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


def register_classes() -> None:
    """Import every module that has a class which can be saved."""
    for name in ("models", "data.encoders"):
        importlib.import_module(f"crn_keras.{name}")


def _is_the_command() -> bool:
    is_script = Path(sys.argv[0]).name in ("crn", "crn.exe")
    return is_script or " ".join(sys.orig_argv[1:3]).startswith("-m crn_keras")


def __getattr__(name: str) -> Any:
    if name in _FUNCTIONS:
        return getattr(importlib.import_module("crn_keras.certification"), name)
    if name in _MODULES:
        return importlib.import_module(f"crn_keras.{name}")
    raise AttributeError(f"module 'crn_keras' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULES, *_FUNCTIONS]


# `crn` chooses the backend itself, and prints help or refuses bad input without waiting for it.
if not _is_the_command():
    register_classes()

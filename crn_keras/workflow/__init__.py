"""From data to a run folder, and from a run folder to predictions.

The command line and the estimators are thin fronts on these functions.
"""

import importlib
from typing import Any

from crn_keras.workflow.settings import Search, Settings

# Loaded on first use, so that settings and data can be refused before Keras has loaded.
_HOMES = {
    "evaluate": "evaluation",
    "fit_predictor": "training",
    "open_run": "run_folder",
    "predict": "evaluation",
    "train": "training",
    "tune": "training",
}

__all__ = ["Search", "Settings", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

"""From data to a run folder, and from a run folder to predictions.

The command line and the estimators are thin fronts on these functions.
"""

from typing import TYPE_CHECKING

from crn_keras.plumbing.lazy import attributes_from
from crn_keras.workflow.settings import Search, Settings

if TYPE_CHECKING:
    from crn_keras.workflow.evaluation import evaluate, predict
    from crn_keras.workflow.run_folder import open_run
    from crn_keras.workflow.training import fit_predictor, train, tune

__all__ = [
    "Search",
    "Settings",
    "evaluate",
    "fit_predictor",
    "open_run",
    "predict",
    "train",
    "tune",
]

__getattr__ = attributes_from(
    __name__,
    {
        **dict.fromkeys(("evaluate", "predict"), "evaluation"),
        **dict.fromkeys(("fit_predictor", "train", "tune"), "training"),
        "open_run": "run_folder",
    },
)

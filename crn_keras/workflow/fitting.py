"""Training a calibrated classifier on features, with every open choice made on held-out rows."""

from typing import Any

import numpy as np

from crn_keras.numerics.blocks import RowStore
from crn_keras.workflow.crn_fitter import CRNFitter
from crn_keras.workflow.crn_schedules import MANY_ROWS
from crn_keras.workflow.fitter import Fitted
from crn_keras.workflow.layerwise_fitter import LayerwiseFitter
from crn_keras.workflow.preset_fitter import CRNPresetFitter
from crn_keras.workflow.settings import Settings


def fitter_for(
    x: RowStore, labels: np.ndarray, num_classes: int, settings: Settings, **options: Any
) -> Any:
    kind: Any = LayerwiseFitter
    if settings.model == "crn":
        kind = CRNPresetFitter if settings.preset else CRNFitter
    return kind(x, labels, num_classes, settings, **options)


def fit_classifier(
    x: RowStore, labels: np.ndarray, num_classes: int, settings: Settings, **options: Any
) -> Fitted:
    """Train with the default choice. A large set is trained on once, without its held-out rows.

    `options` are those of `Fitter`.
    """
    fitter = fitter_for(x, labels, num_classes, settings, **options)
    choice, validation = fitter.choose()
    return fitter.finish(choice, validation, validation.model if len(x) > MANY_ROWS else None)

"""Predictions and figures from a trained model."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from crn_keras.certification import forward
from crn_keras.certification.certificates import rule_for
from crn_keras.data import Examples
from crn_keras.graph import UnknownBoundError
from crn_keras.models import Predictor
from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.calibration import calibration_error


class Predictions(NamedTuple):
    """One entry a row.

    Attributes:
        class_id: The index of the predicted class; -1 where the features are not finite.
        probability: The calibrated probability of that class.
        radius: The certified radius, or None for a model without a certificate.
    """

    class_id: np.ndarray
    probability: np.ndarray
    radius: np.ndarray | None


def predict_features(model: Predictor, batches: Iterable[np.ndarray]) -> Iterator[Predictions]:
    """Yield predictions for batches of features."""
    try:
        rule = rule_for(model)
    except UnknownBoundError:
        rule = None
    pieces = (x[rows] for x in batches for rows in row_blocks(len(x), 1, model.batch_size))
    for features in pieces:
        scores = forward.predict(model.classifier, [features])
        valid = np.isfinite(scores).all(axis=1) & np.isfinite(features).reshape(
            len(scores), -1
        ).all(axis=1)
        scores = np.where(valid[:, None], scores, 0)
        probability = scipy.special.softmax(scores * model.sharpness, axis=1).max(axis=1)
        radius = rule.radii([features], scores) if rule else None
        yield Predictions(np.where(valid, scores.argmax(axis=1), -1), probability * valid, radius)


def predict(model: Predictor, x: Any) -> Predictions:
    """Return the class, its probability and the certified radius for each row of raw inputs."""
    return joined(predict_features(model, model.feature_batches(x)))


def joined(parts: Iterable[Predictions]) -> Predictions:
    ids, probabilities, radii = zip(*parts, strict=True)
    radius = None if radii[0] is None else np.concatenate(radii)
    return Predictions(np.concatenate(ids), np.concatenate(probabilities), radius)


def evaluate(model: Predictor, examples: Examples) -> dict[str, Any]:
    """Return accuracy, calibration and certified accuracy on labelled raw inputs."""
    return summarise(model, predict(model, examples.x), examples.labels)


def summarise(model: Predictor, predictions: Predictions, labels: Any) -> dict[str, Any]:
    truth = model.class_ids(labels)
    if (truth < 0).all():
        raise ValueError(
            f"No label is one of the model's classes. Expected {list(model.class_names[:10])}; "
            f"received {sorted(set(labels))[:10]}."
        )
    right = (predictions.class_id == truth) & (truth >= 0)
    counts = np.bincount(truth[truth >= 0])
    recalls = np.bincount(truth[truth >= 0], right[truth >= 0])[counts > 0] / counts[counts > 0]
    metrics: dict[str, Any] = {
        "rows": len(truth),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "calibration_error": calibration_error(predictions.probability, right),
        "rows_of_unknown_classes": int((truth < 0).sum()),
    }
    if predictions.radius is not None:
        median = float(np.median(predictions.radius))
        target = getattr(model.classifier, "radius", None) or median
        radii = sorted({float(f"{share * target:.3g}") for share in (0.25, 0.5, 1, 2)})
        metrics["radius_unit"] = model.radius_unit
        metrics["median_radius"] = median
        metrics["certified_accuracy"] = {
            f"{radius:g}": float(np.mean(right & (predictions.radius > radius))) for radius in radii
        }
    return metrics

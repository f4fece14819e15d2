"""Predictions and figures from a trained model."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from crn_keras.certification import forward, within_tolerance_attack
from crn_keras.certification.certificates import prover_for
from crn_keras.certification.columns import box_of, tolerance_of
from crn_keras.data import Examples
from crn_keras.graph import UnknownBoundError
from crn_keras.models import Predictor
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.numerics.calibration import calibration_error

_MOST_ROWS_ATTACKED = 2000


class _Columns(NamedTuple):
    class_id: np.ndarray
    probability: np.ndarray
    radius: np.ndarray | None


class Predictions(_Columns):
    """One entry a row. It unpacks as `class_id, probability, radius`.

    Attributes:
        class_id: The index of the predicted class; -1 where the features are not finite.
        probability: The calibrated probability of that class.
        radius: The certified radius, or None for a model without a certificate.
        headroom: How many tolerances the class is proven to withstand, or None without one.
    """

    headroom: np.ndarray | None = None

    @classmethod
    def of(
        cls, class_id: np.ndarray, probability: np.ndarray, radius: Any = None, headroom: Any = None
    ) -> Predictions:
        predictions = cls(class_id, probability, radius)
        predictions.headroom = headroom
        return predictions


def predict_features(
    model: Predictor, batches: Iterable[np.ndarray], tolerance: Any = None
) -> Iterator[Predictions]:
    """Yield predictions for batches of features."""
    box = box_of(model, tolerance)
    try:
        prover = prover_for(model, box=box)
    except UnknownBoundError:
        if box:
            raise
        prover = None
    for features in forward.feature_pieces(model, batches):
        scores = forward.predict(model.classifier, [features])
        valid = np.isfinite(scores).all(axis=1) & np.isfinite(features).reshape(
            len(scores), -1
        ).all(axis=1)
        scores = np.where(valid[:, None], scores, 0)
        probability = scipy.special.softmax(scores * model.sharpness, axis=1).max(axis=1)
        proven = prover.prove([features], scores) if prover else {}
        yield Predictions.of(
            np.where(valid, scores.argmax(axis=1), -1), probability * valid, **proven
        )


def predict(model: Predictor, x: Any, tolerance: Any = None) -> Predictions:
    """Return the class, its probability and its proofs for each row of raw inputs.

    The default `tolerance` is the model's own.
    """
    return joined(predict_features(model, model.feature_batches(x), tolerance))


def joined(parts: Iterable[Predictions]) -> Predictions:
    columns = zip(*((*part, part.headroom) for part in parts), strict=True)
    whole: list = [None if column[0] is None else np.concatenate(column) for column in columns]
    return Predictions.of(*whole)


def evaluate(model: Predictor, examples: Examples, tolerance: Any = None) -> dict[str, Any]:
    """Return accuracy, calibration and what is proven, on labelled raw inputs."""
    if box_of(model, tolerance) is None:
        return summarise(model, predict(model, examples.x), examples.labels, None)
    features = model.encoder.stored_features(examples.x)
    predictions = joined(predict_features(model, blocks_of(features, 2**22), tolerance))
    return summarise(model, predictions, examples.labels, features, tolerance)


def summarise(
    model: Predictor,
    predictions: Predictions,
    labels: Any,
    features: RowStore,
    tolerance: Any = None,
) -> dict[str, Any]:
    """Return the figures of predictions. With headroom, their `features` are attacked."""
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
    if predictions.headroom is not None:
        is_proven = predictions.headroom >= 1
        doubtful = np.flatnonzero(right & ~is_proven)
        metrics["tolerance"] = tolerance_of(model, tolerance)
        metrics["accuracy_within_tolerance"] = float(np.mean(right & is_proven))
        standing = _standing(model, features, doubtful, tolerance) / len(right)
        metrics["accuracy_under_attack"] = metrics["accuracy_within_tolerance"] + standing
    return metrics


def _standing(model: Predictor, features: RowStore, rows: np.ndarray, tolerance: Any) -> float:
    """Return how many of the rows an attack cannot flip, judged from a sample if they are many."""
    if not len(rows):
        return 0.0
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS_ATTACKED])
    flipped = within_tolerance_attack(model.classifier, features[sample], box_of(model, tolerance))
    return len(rows) * float(1 - flipped.mean())

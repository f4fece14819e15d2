"""Predictions and figures from a trained model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crn_keras.certification import forward, within_tolerance_attack
from crn_keras.certification.certificates import prover_for
from crn_keras.certification.columns import box_of, tolerance_of
from crn_keras.data import Examples
from crn_keras.data.drift import Drift
from crn_keras.graph import UnknownBoundError
from crn_keras.models import Predictor
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.numerics.calibration import calibration_error
from crn_keras.numerics.intervals import Blocks
from crn_keras.workflow import scoring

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
        probabilities: Those of every class, as a matrix.
        unfamiliar: Whether the row lies far outside the training range, or has an unseen category.
    """

    headroom: np.ndarray | None = None
    probabilities: np.ndarray
    unfamiliar: np.ndarray

    @classmethod
    def of(cls, class_id: Any, probability: Any, radius: Any = None, **others: Any) -> Predictions:
        predictions = cls(class_id, probability, radius)
        vars(predictions).update(others)
        return predictions


def predictor_of(model: Predictor, tolerance: Any = None) -> Callable[[Iterable], Iterator]:
    """Return a function from batches of features to smaller ones, each with its predictions."""
    box = box_of(model, tolerance)
    try:
        prover = prover_for(model, box=box)
    except UnknownBoundError:
        if box:
            raise
        prover = None

    def predicted(features: np.ndarray) -> Predictions:
        scores = forward.predict(model.classifier, [features])
        valid = np.isfinite(scores).all(axis=1)
        valid &= np.isfinite(features).reshape(len(scores), -1).all(axis=1)
        scores = np.where(valid[:, None], scores, 0)
        labels, probabilities = scores.argmax(axis=1), model.probabilities_of(scores)
        probabilities *= valid[:, None]
        return Predictions.of(
            np.where(valid, labels, -1),
            probabilities[np.arange(len(labels)), labels],
            probabilities=probabilities,
            unfamiliar=model.encoder.unfamiliar(features) | ~valid,
            **prover.prove([features], scores) if prover else {},
        )

    return lambda batches: ((x, predicted(x)) for x in forward.feature_pieces(model, batches))


def predict_features(
    model: Predictor, batches: Iterable[np.ndarray], tolerance: Any = None
) -> Predictions:
    """Return the predictions for batches of features."""
    parts = [part._asdict() | vars(part) for _, part in predictor_of(model, tolerance)(batches)]
    names = [name for name, values in parts[0].items() if values is not None]
    return Predictions.of(
        **{name: np.concatenate([part[name] for part in parts]) for name in names}
    )


def predict(model: Predictor, x: Any, tolerance: Any = None) -> Predictions:
    """Return the class, its probability and its proofs for each row of raw inputs.

    The default `tolerance` is the model's own.

    Example:

    ```python
    print(predict(open_run("mnist-radius-1.0").model, np.zeros((2, 28, 28))).radius)
    ```
    """
    return predict_features(model, model.feature_batches(x), tolerance)


def evaluate(model: Predictor, examples: Examples, tolerance: Any = None) -> dict[str, Any]:
    """Return accuracy, calibration and what is proven, with intervals, on labelled raw inputs.

    Example:

    ```python
    blank = crn_keras.data.Examples(np.zeros((3, 28, 28)), np.array(["0", "1", "2"], object))
    print(evaluate(open_run("mnist-radius-1.0").model, blank)["accuracy"])
    ```
    """
    if box_of(model, tolerance) is None:
        return summarise(model, predict(model, examples.x), examples, None)
    features = model.encoder.stored_features(examples.x)
    predictions = predict_features(model, blocks_of(features, 2**22), tolerance)
    return summarise(model, predictions, examples, features, tolerance)


class Exam:
    """Labelled rows on which to score any answers for a model's classes.

    Attributes:
        truth: Their class indices.
        positive: The class whose ranking is scored: that of the goal, or the rarer of two.
    """

    def __init__(self, model: Predictor, examples: Examples) -> None:
        self.names, self.truth = model.class_names, model.class_ids(examples.labels)
        if (self.truth < 0).all():
            raise ValueError(
                f"No label is one of the model's classes. Expected {list(self.names[:10])}; "
                f"received {sorted(set(examples.labels))[:10]}."
            )
        self.blocks = Blocks(len(self.truth), examples.bonds)
        self.positive = None if model.positive is None else self.names.index(model.positive)
        if self.positive is None and len(self.names) == 2:
            self.positive = int(np.sum(self.truth == 1) <= np.sum(self.truth == 0))

    def scores(self, predicted: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        given = self.truth, predicted, probabilities, self.names, self.blocks, self.positive
        return scoring.scores(*given)

    def interval(self, passes: np.ndarray) -> list[float] | None:
        return self.blocks.around_share(self.blocks.means(passes), len(passes), is_count=True)


def summarise(
    model: Predictor,
    predictions: Predictions,
    examples: Examples,
    features: RowStore,
    tolerance: Any = None,
) -> dict[str, Any]:
    """Return the figures of predictions. With headroom, their `features` are attacked."""
    exam = Exam(model, examples)
    right = (predictions.class_id == exam.truth) & (exam.truth >= 0)
    metrics: dict[str, Any] = {
        "rows": len(right),
        **exam.scores(predictions.class_id, predictions.probabilities),
        "positive": None if exam.positive is None else exam.names[exam.positive],
        "calibration_error": calibration_error(predictions.probability, right),
        "rows_of_unknown_classes": int((exam.truth < 0).sum()),
        "unfamiliar_rows": int(predictions.unfamiliar.sum()),
        "moved_columns": Drift(model.encoder).count(examples.x).moved_columns(),
    }
    if predictions.radius is not None:
        median = float(np.median(predictions.radius))
        target = getattr(model.classifier, "radius", None) or median
        radii = sorted({float(f"{share * target:.3g}") for share in (0.25, 0.5, 1, 2)})
        passes = {f"{radius:g}": right & (predictions.radius > radius) for radius in radii}
        metrics["radius_unit"] = model.radius_unit
        metrics["median_radius"] = median
        metrics["certified_accuracy"] = {key: float(each.mean()) for key, each in passes.items()}
        intervals = {key: exam.interval(each) for key, each in passes.items()}
        metrics["intervals"]["certified_accuracy"] = intervals
    if predictions.headroom is not None:
        is_proven = predictions.headroom >= 1
        doubtful = np.flatnonzero(right & ~is_proven)
        metrics["tolerance"] = tolerance_of(model, tolerance)
        metrics["accuracy_within_tolerance"] = float(np.mean(right & is_proven))
        metrics["intervals"]["accuracy_within_tolerance"] = exam.interval(right & is_proven)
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

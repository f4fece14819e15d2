"""Certificates for predictions, and the margin of a training set."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras.certification import forward
from crn_keras.certification.columns import categories_of, needed_box
from crn_keras.certification.fold import EXACT_INPUTS
from crn_keras.certification.head import Head, lipschitz_bound
from crn_keras.certification.prover import Prover
from crn_keras.feeding.labels import one_hot_labels, positions_of
from crn_keras.graph import Graph, declared_inputs
from crn_keras.losses import functional_margins
from crn_keras.numerics.boxes import Box

INPUT_UNIT = "units of the model's input"


class _Columns(NamedTuple):
    label: np.ndarray
    radius: np.ndarray
    unit: str = INPUT_UNIT


class Certificate(_Columns):
    """Predictions with their proofs. It unpacks as `label, radius, unit`.

    Attributes:
        label: The predicted class index of each row; from an estimator, the label itself.
        radius: No change to a row with an L2 norm below its radius changes its label.
        unit: What the radius is measured in.

    Example:

    ```python
    certificate = certify(model, x)
    print(certificate.accuracy(y), certificate.accuracy(y, radius=2.0))
    ```
    """

    class_names: tuple[str, ...] = ()

    def accuracy(self, y: Any, radius: float | None = None) -> float:
        """Return the share of rows that are right and, if given, certified beyond `radius`.

        `y` holds labels in any form that the model was trained on: class indices, one-hot rows,
        -1/+1, or the class names of a run.
        """
        if len(y) != len(self.label):
            raise ValueError(f"Expected {len(self.label)} labels, one a row. Received: {len(y)}")
        right = self.label == self.as_labels(np.asarray(y))
        return float(np.mean(right if radius is None else right & (self.radius > radius)))

    def as_labels(self, y: np.ndarray) -> np.ndarray:
        """Return `y` in the form of `label`."""
        if y.ndim == 2 and y.shape[1] > 1:
            return y.argmax(axis=1)
        y = y.ravel()
        if self.class_names:
            named = positions_of(y, self.class_names)
            if (named >= 0).all() or not np.isin(y, range(len(self.class_names))).all():
                return named
        return np.maximum(y, 0) if np.isin(y, (-1, 1)).all() else y


class Margin(NamedTuple):
    """Lower bounds on the distance from a training set to the decision boundary.

    Attributes:
        certified: The smallest certified radius; 0 if a row is misclassified.
        svm_bound: `1 / ||w||` of equation 20 for the longest one-vs-rest `w`, in input units.
        functional: The smallest `y f(x)`. Equation 20 assumes that it is at least 1; in general
            the bound that holds is `functional * svm_bound`.

    Example:

    ```python
    certified, svm_bound, functional = training_margin(model, x, y)
    ```
    """

    certified: float
    svm_bound: float
    functional: float


class Certified(NamedTuple):
    """One batch's labels, scores from before any softmax, radii and, if asked for, headroom."""

    label: np.ndarray
    scores: np.ndarray
    radius: np.ndarray
    headroom: np.ndarray | None = None


def certify(model: keras.Model, x: Any) -> Certificate:
    """Predict a label for each row, with a radius within which the label cannot change.

    For top class `c` the radius is the smallest `(score_c - score_j) / (L * ||w_c - w_j||)`, less
    a worst-case allowance for rounding. `w` are the head's columns, and `L` bounds the Lipschitz
    constant of the layers before it, computed in float64 from the weights as they are now. Tied or
    non-finite scores get radius 0. Leading `ColumnCurves` are bounded near each row instead.

    Args:
        model: A classifier whose layers have known bounds: a `Sequential` or functional model, a
            `CRN`, a `LinearSVM` or the model of a run.
        x: An array of rows; a list or dict of them for several inputs, over all of which the norm
            is then taken; or a `tf.data.Dataset` of batches.

    Raises:
        ValueError: A layer has no known bound, or the model is a regression.

    Example:

    ```python
    labels, radii, unit = certify(model, x)
    ```
    """
    return _joined(model, certified_batches(model, forward.input_batches(model, x)))


def headroom(model: keras.Model, x: Any, tolerance: Any = None) -> np.ndarray:
    """Return, for each row, how many times its tolerance the prediction is proven to withstand.

    No change that moves every column by less than the headroom times its tolerance, all at once,
    changes the label. Columns without a tolerance stay fixed. Any headroom above 0 covers every
    category of an `"any"` column. It is at most a million.

    Args:
        model: A classifier with one input, as for `certify`.
        x: Rows, as for `certify`.
        tolerance: By column, an amount in the column's own unit, a percentage of the row's value
            such as `"5%"`, or `"any"` for categories. Columns without names go by position. One
            amount or percentage is for every numeric column. The default is the model's own.

    Raises:
        ValueError: A column is unknown, or its tolerance makes no sense. The message names it.

    Example:

    ```python
    is_safe = headroom(model, x, {20: 2, 21: "5%"}) >= 1
    ```
    """
    box = needed_box(model, tolerance)
    parts = certified_batches(model, forward.input_batches(model, x), box)
    return np.concatenate([np.zeros(0), *(part.headroom for part in parts)])


def prover_for(model: keras.Model, shapes: Any = None, box: Box | None = None) -> Prover:
    """Return the prover of a classifier, or of a run's with the rounding of its encoder counted."""
    classifier = forward.classifier_of(model)
    error = EXACT_INPUTS if classifier is model else model.encoder.feature_error()
    return Prover.of(classifier, shapes, error, box)


def certified_batches(
    model: keras.Model, batches: Iterable[list[np.ndarray]], box: Box | None = None
) -> Iterator[Certified]:
    """Certify batches of the inputs of `forward.classifier_of(model)`."""
    classifier, decide, provers = forward.classifier_of(model), None, {}
    for inputs in batches:
        shapes = tuple(rows.shape[1:] for rows in inputs)
        if shapes not in provers:
            provers[shapes] = prover_for(model, shapes, box)
        _check_range(classifier, inputs)
        decide = decide or forward.Decider(classifier, provers[shapes].rule.is_squashed)
        scores, labels = decide(inputs)
        yield Certified(labels, scores, **provers[shapes].prove(inputs, scores))


def training_margin(model: keras.Model, x: Any, y: Any) -> Margin:
    """Return the certified margin of a training set beside the SVM's bound on it (equation 20).

    Example:

    ```python
    print(training_margin(model, x, y).certified)
    ```
    """
    parts = list(certified_batches(model, forward.input_batches(model, x)))
    certificate, scores = _joined(model, parts), np.concatenate([part.scores for part in parts])
    truth = certificate.as_labels(np.asarray(y))
    margins = functional_margins(
        one_hot_labels(truth, scores.shape[1]), ops.cast(scores, "float32")
    )
    classifier = forward.classifier_of(model)
    shapes = [rows.shape[1:] for rows in next(forward.input_batches(model, x))]
    weights = Head.of(Graph(classifier, shapes)).kernel
    if weights.shape[1] == 2:
        weights = np.diff(weights) / 2
    steepest = lipschitz_bound(classifier, shapes) * np.linalg.norm(weights, axis=0).max()
    return Margin(
        certified=float(np.where(certificate.label == truth, certificate.radius, 0.0).min()),
        svm_bound=float(1 / steepest) if steepest else np.inf,
        functional=float(ops.min(margins)),
    )


def _joined(model: keras.Model, parts: Iterable[Certified]) -> Certificate:
    labels, radii = [np.zeros(0, np.int64)], [np.zeros(0)]
    for part in parts:
        labels.append(part.label)
        radii.append(part.radius)
    if forward.classifier_of(model) is model:
        return Certificate(np.concatenate(labels), np.concatenate(radii), unit_of(model))
    certificate = Certificate(np.concatenate(labels), np.concatenate(radii), model.radius_unit)
    certificate.class_names = model.class_names
    return certificate


def unit_of(model: keras.Model) -> str:
    """Return the unit of a bare model's radius."""
    return INPUT_UNIT + ", with categories fixed" * bool(categories_of(model))


def _check_range(model: keras.Model, inputs: list[np.ndarray]) -> None:
    """An integer `Input` wraps what it cannot hold, and no radius reaches across that."""
    for declared, rows in zip(keras.tree.flatten(declared_inputs(model)), inputs, strict=True):
        limits = np.iinfo(declared.dtype) if "int" in declared.dtype else None
        if limits and not limits.min <= rows.min() <= rows.max() <= limits.max:
            raise ValueError(
                f"Expected values that the {declared.dtype} input '{declared.name}' can hold. "
                f"Received: {rows.min()} to {rows.max()}"
            )

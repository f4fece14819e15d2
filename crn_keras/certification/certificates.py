"""Certificates for predictions, and the margin of a training set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras._backend import full_float32
from crn_keras._labels import class_ids, one_hot_labels
from crn_keras._sources import as_array, is_batched, numpy_batches
from crn_keras.certification import bounds
from crn_keras.certification.radius_rule import RadiusRule, linear_scores
from crn_keras.losses import functional_margins

INPUT_UNIT = "units of the model's input"
_VALUES_A_BATCH = 2**21


class Certificate(NamedTuple):
    """Predictions with their proofs.

    Attributes:
        label: The predicted class index of each row.
        radius: No change to a row with an L2 norm below its radius changes its label.
        unit: What the radius is measured in.
    """

    label: np.ndarray
    radius: np.ndarray
    unit: str = INPUT_UNIT

    def accuracy(self, y: Any, radius: float | None = None) -> float:
        """Return the share of rows that are right and, if given, certified beyond `radius`."""
        y = np.asarray(y)
        num_classes = y.shape[1] if y.ndim == 2 and y.shape[1] > 1 else None
        truth = y.argmax(axis=1) if num_classes else np.where(y == -1, 0, y).reshape(-1)
        right = self.label == truth
        return float(np.mean(right if radius is None else right & (self.radius > radius)))


class Margin(NamedTuple):
    """Lower bounds on the distance from a training set to the decision boundary.

    Attributes:
        certified: The smallest certified radius; 0 if a row is misclassified.
        svm_bound: `1 / ||w||` of equation 20 for the longest one-vs-rest `w`, in input units.
        functional: The smallest `y f(x)`. Equation 20 assumes that it is at least 1; in general
            the bound that holds is `functional * svm_bound`.
    """

    certified: float
    svm_bound: float
    functional: float


def certify(model: keras.Model, x: Any) -> Certificate:
    """Predict a label for each row, with a radius within which the label cannot change.

    For top class `c` the radius is the smallest `(score_c - score_j) / (L * ||w_c - w_j||)`, less
    an allowance for float32 rounding. `w` are the head's columns, and `L` bounds the Lipschitz
    constant of the layers before it, computed in float64 from the weights as they are now. Tied or
    non-finite scores get radius 0.

    Args:
        model: A chain of layers with known bounds that ends in a linear head.
        x: An array of rows, or a `tf.data.Dataset` of batches.

    Raises:
        ValueError: A layer has no known bound. The message names it.
    """
    labels, radii = [np.zeros(0, np.int64)], [np.zeros(0)]
    rule = None
    for features, scores in scored_batches(model, x):
        rule = rule or RadiusRule.of(certified_part(model), features.shape[1:])
        labels.append(scores.argmax(axis=1))
        radii.append(rule.radii(features, scores))
    unit = getattr(model, "radius_unit", INPUT_UNIT)
    return Certificate(np.concatenate(labels), np.concatenate(radii), unit)


def training_margin(model: keras.Model, x: Any, y: Any) -> Margin:
    """Return the certified margin of a training set beside the SVM's bound on it (equation 20)."""
    certificate = certify(model, x)
    scores = np.concatenate([scores for _, scores in scored_batches(model, x)])
    right = certificate.label == ops.convert_to_numpy(class_ids(y, scores.shape[1]))
    margins = functional_margins(one_hot_labels(y, scores.shape[1]), ops.cast(scores, "float32"))
    head = bounds.split_head(certified_part(model))[1]
    weights = bounds.as_float64(head.kernel)
    if weights.shape[1] == 2:
        weights = np.diff(weights) / 2
    steepest = bounds.lipschitz_bound(certified_part(model)) * np.linalg.norm(weights, axis=0).max()
    return Margin(
        certified=float(np.where(right, certificate.radius, 0.0).min()),
        svm_bound=float(1 / steepest) if steepest else np.inf,
        functional=float(ops.min(margins)),
    )


def certified_part(model: keras.Model) -> keras.Model:
    """Return what the radius is about: a run's classifier, without the encoder of raw inputs."""
    return model.classifier if hasattr(model, "radius_unit") else model


def feature_batches(model: keras.Model, x: Any) -> Iterator[np.ndarray]:
    """Yield the inputs of `certified_part(model)` in batches of bounded size."""
    if hasattr(model, "radius_unit"):
        yield from model.feature_batches(x)
        return
    if is_batched(x):
        batches = (as_array(batch[0]) for batch in numpy_batches(x))
    else:
        x = as_array(x)
        if x.ndim < 2:
            raise ValueError(f"Expected a batch of rows. Received: shape={x.shape}")
        rows = int(np.clip(_VALUES_A_BATCH // max(1, np.prod(x.shape[1:])), 1, 4096))
        batches = (x[start : start + rows] for start in range(0, len(x), rows))
    for batch in batches:
        yield batch.astype(np.float32, copy=False)


def scored_batches(model: keras.Model, x: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    classifier = certified_part(model)
    bounds.split_head(classifier)
    for features in feature_batches(model, x):
        with full_float32():
            scores = linear_scores(classifier, ops.convert_to_tensor(features))
        if len(scores.shape) != 2:
            raise ValueError(
                f"Expected scores of shape (rows, classes). Received: shape={tuple(scores.shape)}"
            )
        yield features, ops.convert_to_numpy(scores)

"""The constants that turn a model's scores into certified radii."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras._backend import Tensor
from crn_keras._chain import layer_chain
from crn_keras.certification import bounds
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.numerics.norms import column_distance_bounds


@dataclass(frozen=True)
class RadiusRule:
    """`radius = min over j != c of (score_c - score_j - allowance) / slopes[c, j]`.

    Attributes:
        lipschitz: `L`, the bound on the layers before the head.
        slopes: For each pair of classes, a bound on how fast their scores' difference can change
            with the input: `L * ||w_c - w_j||` plus the growth of the rounding error.
        allowance: `(a, b)`. For an input at distance `d` from `centre`, rounding at the input and
            at a perturbed one together move a difference of scores by at most `a * d + b`.
        centre: A flat input, or None for the origin.
    """

    lipschitz: float
    slopes: np.ndarray
    allowance: np.ndarray
    centre: np.ndarray | None

    @classmethod
    def of(cls, model: Any, input_shape: tuple[int, ...] | None) -> "RadiusRule":
        """Derive the rule from the model's weights as they are now, for rows of `input_shape`."""
        body, head = bounds.split_head(model)
        with np.errstate(invalid="ignore", over="ignore"):
            bound, centre = bounds.bound_of_layers(body, input_shape)
            weights = bounds.as_float64(one_column_a_class(head.kernel))
            distances = column_distance_bounds(weights)
            longest = float(np.linalg.norm(weights, axis=0).max())
            largest_bias = float(np.abs(bounds.as_float64(head.bias)).max())
            error = distances.max() * bound.error
            error += 2 * bounds.product_rounding(bound, head, longest, largest_bias, 1)
            if ends_in_probabilities(model):
                # Scores closer than this can come out of a softmax or sigmoid as a tie.
                error[1] += 16 * np.finfo(np.float32).eps if _is_float32(head) else 0.1
            slopes = bound.lipschitz * distances + error[0]
        if not (np.isfinite(slopes).all() and np.isfinite(error).all()):
            return cls(np.inf, np.ones_like(distances), np.array([0.0, np.inf]), None)
        return cls(
            bound.lipschitz, np.maximum(slopes, np.finfo(np.float64).tiny), 2 * error, centre
        )

    def radii(self, inputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the radius of each row's top class, in float64."""
        centre = 0.0 if self.centre is None else self.centre
        flat = inputs.reshape(len(inputs), -1) - np.asarray(centre, np.float64)
        scores = scores.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.sqrt(np.einsum("ij,ij->i", flat, flat, dtype=np.float64))[:, None]
            radii = _smallest_ratio(np, scores, distance, self.allowance, self._reciprocals())
        return np.where(np.isfinite(scores).all(axis=1) & (radii > 0), radii, 0.0)

    def float32_radii(self, inputs: Tensor, scores: Tensor) -> Tensor:
        """Return radii as a tensor, for graphs. They never exceed those of `radii`."""
        flat = ops.reshape(ops.cast(inputs, "float32"), (-1, int(np.prod(inputs.shape[1:]))))
        if self.centre is not None:
            flat = flat - self.centre.astype(np.float32)
        distance = ops.sqrt(ops.sum(ops.square(flat), axis=1, keepdims=True))
        # Twice the allowance covers this computation's own rounding and that of other scores;
        # the floor covers squares that underflow.
        slope, floor = 2 * self.allowance
        with np.errstate(over="ignore"):
            allowance = (
                np.array([slope, floor + 1e-15 * slope], np.float32) + np.finfo(np.float32).tiny
            )
        reciprocals = np.minimum(self._reciprocals() * (1 - 1e-6), 1e30).astype(np.float32)
        radii = _smallest_ratio(ops, ops.cast(scores, "float32"), distance, allowance, reciprocals)
        return ops.where(radii > 0, radii, 0.0)

    def _reciprocals(self) -> np.ndarray:
        # A class's lead over itself is minus the allowance. This turns its ratio into infinity,
        # which takes it out of the minimum with no mask to compute for each row.
        reciprocals = 1 / self.slopes
        np.fill_diagonal(reciprocals, -np.inf)
        return reciprocals


def _smallest_ratio(
    xp: Any, scores: Tensor, distance: Tensor, allowance: np.ndarray, reciprocals: np.ndarray
) -> Tensor:
    leads = xp.max(scores, axis=1, keepdims=True) - scores
    leads = leads - (distance * float(allowance[0]) + float(allowance[1]))
    return xp.min(leads * xp.take(reciprocals, xp.argmax(scores, axis=1), axis=0), axis=1)


def ends_in_probabilities(model: Any) -> bool:
    last = layer_chain(model)[-1]
    squashing = (keras.activations.softmax, keras.activations.sigmoid)
    return isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in squashing


def _has_activation(head: keras.Layer) -> bool:
    return getattr(head, "activation", keras.activations.linear) is not keras.activations.linear


def _is_float32(head: keras.Layer) -> bool:
    return head.compute_dtype in ("float32", "float64")


def linear_scores(model: Any, inputs: Tensor) -> Tensor:
    """Return the head's scores before any softmax or sigmoid, one column a class."""
    body, head = bounds.split_head(model)
    for layer in body:
        inputs = layer(inputs, training=False)
    if not _has_activation(head):
        return one_column_a_class(head(inputs))
    scores = ops.matmul(ops.cast(inputs, head.variable_dtype), head.kernel)
    return one_column_a_class(scores if head.bias is None else ops.add(scores, head.bias))

"""The constants that turn a model's scores into certified radii."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.certification.bound import Bound
from crn_keras.certification.fold import EXACT_INPUTS, InputError, bound_of, centres_of
from crn_keras.certification.head import Head
from crn_keras.certification.regression import refuse_regression
from crn_keras.certification.rules.affine import matrix_product
from crn_keras.graph import Graph, Shape, Step
from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.norms import column_distance_bounds
from crn_keras.numerics.precision import FLOAT32
from crn_keras.runtime.backend import Tensor, first_largest, rows_at

# Scores closer than this many roundoffs can come out of a softmax or a sigmoid as a tie, or
# be read back from it as apart.
_TIE_ROUNDINGS = 64
# Covers the rounding of the bound's own float64 arithmetic.
_FLOAT64_MARGIN = 1 + 1e-9
_FLOAT32_MARGIN = 1 + 1e-6


@dataclass(frozen=True)
class RadiusRule:
    """`radius = min over j != c of (score_c - score_j - allowance) / slopes[c, j] - setback`.

    The allowance and the setback cover rounding both at an input and at a perturbed one. Each is
    a pair `(a, b)`, and comes to `a * d + b` for an input at distance `d` from the centre.

    Attributes:
        slopes: For each pair of classes, a bound on how fast their scores' difference can change
            with the input: `L * ||w_c - w_j||` plus the growth of the rounding error.
        allowance: For the rounding in the head, in the unit of the scores.
        setback: For the rounding before the head, in the unit of the input.
        reach: No radius extends further from the centre, since a value might overflow there.
        centres: The centre, as a flat float32 array for each input.
        is_squashed: Whether the model ends in a softmax or a sigmoid.
    """

    slopes: np.ndarray
    allowance: np.ndarray
    setback: np.ndarray
    reach: float
    centres: list[np.ndarray]
    is_squashed: bool

    @classmethod
    def of(
        cls,
        model: keras.Model,
        shapes: Sequence[Shape] | None = None,
        input_error: InputError = EXACT_INPUTS,
    ) -> RadiusRule:
        """Derive the rule from the model's weights as they are now, for rows of these shapes."""
        return cls.of_graph(model, Graph(model, shapes), input_error)

    @classmethod
    def of_graph(
        cls,
        model: keras.Model,
        graph: Graph,
        input_error: InputError,
        start: tuple[Step, Bound] | None = None,
    ) -> RadiusRule:
        """Like `of`. With the `start` of `bound_of`, radii are about that step's output."""
        head = Head.of(graph)
        refuse_regression(model, graph.output.shape[1], head.is_squashed)
        features = bound_of(graph, head.features, input_error, start).cast(head.dtypes[0])
        centres = [centre.astype(np.float32) for centre in centres_of(graph)]
        with np.errstate(all="ignore"):
            kernel = head.kernel * [-1, 1] if head.kernel.shape[1] == 1 else head.kernel
            distances, score = column_distance_bounds(kernel), _any_score(features, head)
            in_head = 2 * score.error
            in_head[1] += head.is_squashed * _TIE_ROUNDINGS * score.precision.roundoff
            slopes = (distances * features.size[0] + in_head[0]) * _FLOAT64_MARGIN
            in_body = (distances / slopes).max() * features.error
            stretch, slack = _distance_error(centres)
            at_both_points = 2 * _FLOAT64_MARGIN * np.array([[stretch, 0], [slack, 1]])
            allowance, setback = at_both_points @ in_head, at_both_points @ in_body
            reach = (score.reach - slack) / stretch
        if not all(np.isfinite(part).all() for part in (slopes, allowance, setback)):
            slopes, allowance, setback = np.ones_like(distances), np.ones(2), np.ones(2)
            reach = -math.inf
        return cls(slopes, allowance, setback, reach, centres, head.is_squashed)

    def radii(self, inputs: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
        """Return the radius of each row's top class, in float64."""
        squares = np.zeros(len(scores))
        with np.errstate(all="ignore"):
            for rows, centre in zip(inputs, self.centres, strict=True):
                for block in row_blocks(len(rows), len(centre), 2**16):
                    moved = rows[block].reshape(-1, len(centre)).astype(np.float32) - centre
                    squares[block] += np.einsum("ij,ij->i", moved, moved)
        return self.radii_at(np.sqrt(squares), scores)

    def radii_at(self, distance: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the radii of rows that lie at most so far from the centre."""
        with np.errstate(all="ignore"):
            radii = self._radii(np, scores.astype(np.float64), distance, 1 / self.slopes)
        return np.where(np.isfinite(scores).all(axis=1) & (radii > 0), radii, 0.0)

    def float32_radii(self, inputs: Sequence[Tensor], scores: Tensor) -> Tensor:
        """Return radii as a tensor, for graphs. They never exceed those of `radii`."""
        moved = (
            ops.reshape(ops.cast(rows, "float32"), (-1, len(centre))) - centre
            for rows, centre in zip(inputs, self.centres, strict=True)
        )
        squares = functools.reduce(ops.add, (ops.sum(ops.square(m), axis=1) for m in moved))
        return self.float32_radii_at(ops.sqrt(squares), scores)

    def float32_radii_at(self, distance: Tensor, scores: Tensor) -> Tensor:
        with np.errstate(over="ignore"):
            # Twice as much covers the scores that `radii` may be given for the same rows.
            allowance, setback = (
                (2 * _FLOAT32_MARGIN * part + FLOAT32.underflow).astype(np.float32)
                for part in (self.allowance, self.setback)
            )
            reciprocals = np.minimum(1 / (self.slopes * _FLOAT32_MARGIN), 1e30).astype(np.float32)
        reach = float(min(self.reach, FLOAT32.largest) / 2)
        cautious = replace(self, allowance=allowance, setback=setback, reach=reach)
        radii = cautious._radii(ops, scores, distance, reciprocals)
        return ops.where(radii > 0, radii, 0.0)

    def _radii(self, xp: Any, scores: Tensor, distance: Tensor, reciprocals: np.ndarray) -> Tensor:
        # A class's lead over itself is minus the allowance. This turns its ratio into infinity,
        # which takes it out of the minimum with no mask to compute for each row.
        np.fill_diagonal(reciprocals, -np.inf)
        allowance, setback = (
            distance * float(slope) + float(floor)
            for slope, floor in (self.allowance, self.setback)
        )
        leads = xp.max(scores, axis=1, keepdims=True) - scores - allowance[:, None]
        ratios = leads * rows_at(reciprocals, first_largest(scores))
        return xp.minimum(xp.min(ratios, axis=1) - setback, self.reach - distance)


def _any_score(features: Bound, head: Head) -> Bound:
    """Return a bound that holds for each score, with only the error that the head adds."""
    slope, floor = features.size
    computed = replace(features, gains=np.array([slope]), offset=floor, error=np.zeros(2))
    longest = np.linalg.norm(head.kernel, axis=0).argmax()
    score = matrix_product(computed, head.kernel[:, [longest]], np.abs(head.bias).max())
    return functools.reduce(Bound.cast, head.dtypes[1:], score)


def _distance_error(centres: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return `(a, b)`: where float32 measures a distance `m`, the true one is below `a m + b`."""
    count = sum(map(len, centres))
    stretch = 1 + FLOAT32.after(count + 4)
    norm = np.linalg.norm(np.concatenate(centres, dtype=np.float64))
    return stretch, float(
        stretch * (FLOAT32.after(4) * norm + math.sqrt(count * FLOAT32.underflow))
    )

"""From a row's scores to its radius and its headroom, in NumPy or in a served graph."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.certification.bound import Bound
from crn_keras.certification.cells import BAND_FLOORS, BAND_TOPS, MOST_HEADROOM, Cells
from crn_keras.certification.columns import leading_curves
from crn_keras.certification.fold import EXACT_INPUTS, InputError, unknown
from crn_keras.certification.radius_rule import RadiusRule
from crn_keras.certification.rules.tables import Geometry
from crn_keras.graph import Graph, Shape, Step, UnknownBoundError
from crn_keras.numerics.boxes import Box
from crn_keras.numerics.precision import FLOAT32
from crn_keras.runtime.backend import Tensor, rows_at

# Squares stay in float32's range between these.
_LEAST_SQUARE, _LARGEST_MARGIN = 1e-30, 1e15


class Prover:
    """Proves from one bound on how the model stretches distances, which holds for every row.

    Attributes:
        rule: Gives each row's margin: how far its input may move.
        box: The tolerance, if headroom is wanted.
    """

    def __init__(self, rule: RadiusRule, box: Box | None) -> None:
        self.rule, self.box = rule, box

    @staticmethod
    def of(
        model: keras.Model,
        shapes: Sequence[Shape] | None = None,
        input_error: InputError = EXACT_INPUTS,
        box: Box | None = None,
    ) -> Prover:
        """Derive a prover from the model's weights as they are now, for rows of these shapes."""
        graph = Graph(model, shapes)
        if step := leading_curves(graph):
            return _CurveProver(model, graph, step, input_error, box)
        return Prover(RadiusRule.of_graph(model, graph, input_error), box)

    def prove(self, inputs: Sequence[np.ndarray], scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return `radius` and, with a box, `headroom`, for each row's top class."""
        with np.errstate(all="ignore"):
            rows = inputs[0].reshape(len(scores), -1).astype(np.float32, copy=False)
            found = self._within(np, rows, self._margins(inputs, scores), 1)
        return {name: values.astype(np.float64) for name, values in found.items()}

    def prove_in_float32(self, inputs: Sequence[Tensor], scores: Tensor) -> dict[str, Tensor]:
        """Return the same as tensors, for graphs. They never exceed those of `prove`."""
        rows = ops.reshape(ops.cast(inputs[0], "float32"), (-1, math.prod(inputs[0].shape[1:])))
        return self._within(ops, rows, self._float32_margins(inputs, scores), 3)

    def _margins(self, inputs: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
        return self.rule.radii(inputs, scores)

    def _float32_margins(self, inputs: Sequence[Tensor], scores: Tensor) -> Tensor:
        return self.rule.float32_radii(inputs, scores)

    def _within(self, xp: Any, rows: Tensor, margins: Tensor, caution: int) -> dict[str, Tensor]:
        if self.box is None:
            return {"radius": margins}
        # A category is one 1 among 0s, or a code that the model takes as a number.
        jumps = sum(2 if c.is_one_hot else (c.categories - 1) ** 2 for c in self.box.free)
        left = _squared(xp, margins, rows, caution) - jumps
        widths = xp.sum(xp.square(self.box.widths(rows, xp=xp)), axis=1) + _LEAST_SQUARE
        return {"radius": margins, "headroom": xp.minimum(_root(xp, left / widths), MOST_HEADROOM)}


class _CurveProver(Prover):
    """For a model that starts with `ColumnCurves`. A margin is how far their output may move."""

    def __init__(
        self, model: keras.Model, graph: Graph, step: Step, input_error: InputError, box: Box | None
    ) -> None:
        self.layer, self.input_error = step.operation, input_error
        with np.errstate(all="ignore"):
            try:
                geometry = Geometry.of(self.layer)
                _check_kinds(box, len(geometry.curves))
            except UnknownBoundError as error:
                raise unknown(self.layer, str(error)) from None
            error_bound = np.array([0.0, geometry.rounding + _misreading(geometry, input_error)])
            self.cells, self.size = Cells(geometry, box), geometry.size
        start = Bound(step.output.shape[1:], "float32", np.ones(1), 0.0, error_bound)
        super().__init__(RadiusRule.of_graph(model, graph, EXACT_INPUTS, (step, start)), box)

    def _margins(self, inputs: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
        return self.rule.radii_at(np.array([self.size]), scores)

    def _float32_margins(self, inputs: Sequence[Tensor], scores: Tensor) -> Tensor:
        return self.rule.float32_radii_at(np.array([self.size * (1 + 1e-6)], np.float32), scores)

    def _readings(self, xp: Any, rows: Tensor) -> list[Tensor]:
        """A value on a cell's edge gets the worse of two cells, if float64 might take the other."""
        relative, absolute, is_coarse = self.input_error
        if not is_coarse:
            return [rows]
        blur = xp.abs(rows) * (2 * relative) + np.array(2 * absolute, np.float32)[None]
        return [rows - blur, rows + blur]

    def _within(self, xp: Any, rows: Tensor, margins: Tensor, caution: int) -> dict[str, Tensor]:
        cells, left = self.cells, _squared(xp, margins, rows, caution)[:, None]
        places = [cells.places(xp, each) for each in self._readings(xp, rows) if cells.numbers]

        def summed(table: np.ndarray) -> Tensor:
            entries = [rows_at(table, each) for each in places]
            found = xp.sum(functools.reduce(xp.maximum, entries), axis=1) if places else 0.0
            return found + np.full(table.shape[1], _LEAST_SQUARE, np.float32)

        radii = _root(xp, (left - summed(cells.excesses)) / cells.prices)
        found = {"radius": xp.max(xp.minimum(radii, cells.caps), axis=1)}
        if self.box:
            if self.box.free:
                codes = self.layer.places(rows)
                jumps = xp.take(cells.jumps, ops.convert_to_numpy(codes) if xp is np else codes)
                left = left - xp.sum(jumps, axis=1, keepdims=True)
            headroom = xp.minimum(_root(xp, left / summed(cells.rates)), BAND_TOPS)
            found["headroom"] = xp.max(xp.where(headroom >= BAND_FLOORS, headroom, 0.0), axis=1)
        return found


def _check_kinds(box: Box | None, numbers: int) -> None:
    if box and (
        any(box.absolute[numbers:] + box.relative[numbers:])
        or any(column.is_one_hot or column.start < numbers for column in box.free)
    ):
        raise UnknownBoundError("other kinds of column than the tolerance has")


def _misreading(geometry: Geometry, input_error: InputError) -> float:
    """Return how far the curves' output can be from that of the numbers as the user holds them."""
    relative = input_error.relative + FLOAT32.after(2)
    absolutes = np.resize(input_error.absolute, len(geometry.curves)) + FLOAT32.underflow
    errors = []
    for curve, absolute in zip(geometry.curves, absolutes, strict=True):
        sizes = np.maximum(np.abs(curve.knots[1:]), np.abs(curve.knots[:-1]))
        errors.append((curve.slopes * (relative * sizes + absolute)).max(initial=0.0))
    # With room for the errors of these errors.
    return 2 * math.hypot(*errors)


def _squared(xp: Any, margins: Tensor, rows: Tensor, caution: int) -> Tensor:
    """Return squares that are low enough to cover float32 sums over a row, and the last steps."""
    shrink = 1 - caution * FLOAT32.after(rows.shape[1] + 16)
    return xp.square(xp.minimum(margins, _LARGEST_MARGIN)) * shrink


def _root(xp: Any, squares: Tensor) -> Tensor:
    """NaN and negative values give 0."""
    return xp.sqrt(xp.where(squares > 0, squares, 0.0))

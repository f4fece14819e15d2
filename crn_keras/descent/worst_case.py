"""Training a `TableCRN` against the worst that its bounds allow. No certificate rests on this."""

from typing import NamedTuple

from keras import ops

from crn_keras.layers.column_curves import ColumnCurves, Reading, Tables
from crn_keras.layers.svm_head import squared_gaps
from crn_keras.numerics.boxes import Box
from crn_keras.numerics.orthogonality import flipped
from crn_keras.runtime.backend import Tensor

# Beyond about this loss a row pulls less and less. Those that cannot be proven then cost little.
_SATURATION = 1.0


class Moves(NamedTuple):
    """Estimates of how far each member's curves can move, squared, as `(members, rows)`."""

    curves: ColumnCurves
    reading: Reading
    tables: Tables

    def by_radius(self, radii: Tensor) -> Tensor:
        """For an L2 move, whose length may differ by column.

        It lies between the largest column's, which straight curves would give, and the sum of all,
        which steps would.
        """
        squares = self._at_knots(radii[: self.curves.numbers])
        return ops.sqrt(self._summed_at_rows(ops.square(squares)) + 1e-20)

    def in_box(self, box: Box) -> Tensor:
        parts = [self._of_any_category(column.start - self.curves.numbers) for column in box.free]
        if numbers := self.curves.numbers:
            widths = box.widths(ops.transpose(self.curves.knots), slice(numbers), ops)
            parts.append(self._summed_at_rows(self._at_knots(widths)))
        return sum(parts)

    def _at_knots(self, widths: Tensor) -> Tensor:
        """Return the larger move of the two ways from each knot, as `(columns, members, knots)`."""
        knots = ops.transpose(self.curves.knots)
        here, *ends = ops.split(
            self.curves.ramps(ops.concatenate([knots, knots - widths, knots + widths])), 3, axis=2
        )
        moves = (ops.matmul(self.tables.rises, end - here) for end in ends)
        shape = self.curves.numbers, self.curves.members, self.curves.units, -1
        return ops.maximum(*(ops.sum(ops.reshape(ops.square(m), shape), axis=2) for m in moves))

    def _summed_at_rows(self, at_knots: Tensor) -> Tensor:
        """Interpolate between the knots, and add up the columns."""
        rises = ops.reshape(ops.transpose(ops.diff(at_knots), (1, 0, 2)), (self.curves.members, -1))
        means = ops.matmul(rises, ops.reshape(self.curves.mean_ramps, (-1, 1)))
        ramps = ops.reshape(self.reading.ramps, (rises.shape[1], -1))
        return ops.relu(ops.matmul(rises, ramps) + (means + ops.sum(at_knots[..., :1], axis=0)))

    def _of_any_category(self, position: int) -> Tensor:
        counts, shape = self.curves.categories, (-1, self.curves.members, self.curves.units)
        start = sum(counts[:position])
        vectors = ops.reshape(self.tables.vectors[start : start + counts[position]], shape)
        lengths = ops.sqrt(ops.sum(ops.square(vectors), axis=2) + 1e-12)
        own = ops.take(lengths, self.reading.places[position] - start, axis=0)
        return flipped(ops.square(own + ops.max(lengths, axis=0)))


def worst_case_loss(scores: Tensor, hot: Tensor, heads: Tensor, squared_moves: Tensor) -> Tensor:
    """Return the softened cross-entropy, as `(members, rows)`, if every rival gains all it can.

    Args:
        scores: `(members, rows, classes)`.
        hot: The labels, as `(rows, classes)`.
        heads: The members' weights, as `(members, features, classes)`.
        squared_moves: How far each member's features can move.
    """
    squares = ops.relu(squared_gaps(hot, heads)) * ops.expand_dims(squared_moves, 2)
    gains = ops.sqrt(squares + hot + 1e-12) - hot
    leads = ops.sum(hot * scores, axis=2, keepdims=True) - scores
    return _SATURATION * ops.log1p(ops.logsumexp(gains - leads, axis=2) / _SATURATION)

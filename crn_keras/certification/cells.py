"""How far `ColumnCurves` can move near each row, as tables that a server only has to look up.

Each segment of a curve is cut into cells. For a point in one cell and a point in another, both the
distance between their outputs and its ratio to that between the points are largest at the cells'
ends. docs/tables.md proves this, and how the tables follow from it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial

from crn_keras.certification.rules.tables import Curve, Geometry
from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.boxes import Box
from crn_keras.numerics.knots import FARTHEST
from crn_keras.runtime.backend import Tensor, rows_at

MOST_HEADROOM = 1e6
_CELLS_A_CURVE, _MOST_CELLS_A_SEGMENT = 192, 16
# Many rows lie right on a knot, so each segment starts with a cell of only this share.
_FIRST_CELL = 2.0**-10
# Beyond the knots, in units of their range. A relative tolerance grows from cell to cell there.
_OUTER_EDGES = 4.0 ** np.arange(-3, 3)
# Covers how much the rounding of the features can lengthen a move.
_STRETCH = 1 + 1e-5
_ROUND_UP = 1 + 1e-6

_STEPS = 2.0 ** (np.arange(-21, 28) / 3)
# The ranges of headroom that each have a bound. One holds just 1, where the verdict turns.
BAND_FLOORS = np.array([1.0, 0.0, *_STEPS], np.float32)
BAND_TOPS = np.array([1.0, *_STEPS, MOST_HEADROOM], np.float32)

# A bound is tightest at its cap, so these lie just above the round radii that people ask about.
_ROUND_RADII = 1.001 * np.array([1.0, 2.0, 5.0])
_CAP_STEPS, _PRICES_A_CAP = np.arange(-5, 2), 8


class Pairs(NamedTuple):
    """Squared bounds for a point in the cell of each row, and one in the cell of each column.

    Attributes:
        move: On the distance between their outputs.
        slope: On its ratio to the distance between the points.
        apart: The distances between the cells' edges, rounded down.
    """

    edges: np.ndarray
    move: np.ndarray
    slope: np.ndarray
    apart: np.ndarray

    @classmethod
    def of(cls, curve: Curve) -> Pairs:
        edges = _edges_of(curve.knots)
        points = np.column_stack([np.interp(edges, curve.knots, path) for path in curve.points.T])
        moves = scipy.spatial.distance.cdist(points, points, "sqeuclidean")
        apart = np.square((edges[:, None] - edges) / _STRETCH)
        slopes = moves / (apart + np.eye(len(edges)))
        return cls(edges, _at_ends(np.maximum, moves), _at_ends(np.maximum, slopes), apart)

    def excesses(self, caps: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """Return each cell's largest `move - price * distance`, both squared, within each cap."""
        gaps, found = _at_ends(np.minimum, self.apart), np.zeros((len(self.move), len(caps)))
        # Up to this distance the slope is the lower of the two bounds.
        knees = self.move / np.maximum(self.slope, 1e-300)
        for cap in np.unique(caps):
            distances = np.minimum(knees, cap**2) * (gaps <= cap**2)
            for level in np.flatnonzero(caps == cap):
                found[:, level] = (distances * (self.slope - prices[level])).max(axis=1, initial=0)
        return found

    def rates(self, widths: np.ndarray) -> np.ndarray:
        """Return each cell's largest `move / headroom`, squared, in each band.

        Args:
            widths: The tolerance at each edge. It is convex in between.
        """
        widths = np.square(widths) + 1e-200
        needed = _at_ends(np.minimum, self.apart / widths[:, None])
        steepest = self.slope * np.maximum(widths[1:], widths[:-1])[:, None]
        bounds = np.minimum(steepest, self.move / np.maximum(needed, 1e-200))
        found = np.zeros((len(self.move), len(BAND_TOPS)))
        for band, (floor, top) in enumerate(np.square(np.c_[BAND_FLOORS, BAND_TOPS], dtype=float)):
            rates = np.minimum(bounds, self.move / floor) if floor else bounds
            found[:, band] = np.where(needed <= top, rates, 0.0).max(axis=1)
        return found


def _edges_of(knots: np.ndarray) -> np.ndarray:
    cells = np.clip(_CELLS_A_CURVE // len(knots), 2, _MOST_CELLS_A_SEGMENT)
    places = np.add.outer(range(len(knots)), [_FIRST_CELL, *np.arange(cells) / cells]).ravel()
    outer = np.ptp(knots) * _OUTER_EDGES
    parts = np.interp(places, np.arange(len(knots)), knots), knots[0] - outer, knots[-1] + outer
    edges = np.concatenate([*parts, [-FARTHEST, FARTHEST]]).clip(-FARTHEST, FARTHEST)
    return np.unique(edges.astype(np.float32)).astype(np.float64)


def _at_ends(extreme: Callable, values: np.ndarray) -> np.ndarray:
    """Turn values for pairs of edges into their extreme for pairs of cells."""
    values = extreme(values[1:], values[:-1])
    return extreme(values[:, 1:], values[:, :-1])


class Cells:
    """The tables of all columns. A row's squared move is at most the sum of its cells' entries.

    Attributes:
        caps: For each level, the largest radius that it speaks of.
        prices: Within that, a move of `r` in the input moves the output, squared, by at most
            `price * r**2` plus the level's entry of `excesses`.
        rates: In each band of headroom `h`, it moves by at most `h**2` times the entry, plus the
            `jumps` of the categories.
    """

    def __init__(self, geometry: Geometry, box: Box | None) -> None:
        curves, self.numbers = geometry.curves, len(geometry.curves)
        self.caps, self.prices = _levels(curves)
        edges = [_edges_of(curve.knots) for curve in curves]
        # A square, so that a value's cell is found by two short searches.
        self.side = math.isqrt(max(map(len, edges), default=0)) + 1
        size = self.side**2
        self.edges = np.full((self.numbers, size), np.inf, np.float32)
        # Past the outermost edges nothing is known.
        self.excesses = np.full((self.numbers * size, len(self.caps)), np.inf, np.float32)
        self.rates = np.full((self.numbers * size, len(BAND_TOPS) * bool(box)), np.inf, np.float32)
        for column, pairs in enumerate(map(Pairs.of, curves)):
            self.edges[column, : len(pairs.edges)] = pairs.edges
            rows = slice(column * size + 1, column * size + len(pairs.edges))
            self.excesses[rows] = _ROUND_UP * pairs.excesses(self.caps.astype(float), self.prices)
            if box:
                self.rates[rows] = _ROUND_UP * pairs.rates(box.widths(pairs.edges, column))
        free = [column.start - self.numbers for column in box.free] if box else []
        self.jumps = np.concatenate(
            [np.zeros(0), *_jumps(geometry.vectors, free)], dtype=np.float32
        )

    def places(self, xp: Any, rows: Tensor) -> Tensor:
        """Return, for each number in float32 rows, its cell's row in the tables."""
        values, blocks = rows[:, : self.numbers, None], self.edges.reshape(-1, self.side)
        lasts = self.edges[:, self.side - 1 : -1 : self.side]
        firsts = self.side * np.arange(self.numbers, dtype=np.int32)
        block = xp.sum(values >= lasts, axis=2) + firsts
        return self.side * block + xp.sum(values >= rows_at(blocks[:, :-1], block), axis=2)


def _levels(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Return caps and prices. Any are sound; these lie around the slopes that matter."""
    steepest = _STRETCH**2 * max([1e-10, *(curve.slopes.max(initial=0.0) for curve in curves)])
    longest = max([1e-10, *(np.linalg.norm(np.ptp(curve.points, axis=0)) for curve in curves)])
    spans = [np.ptp(curve.knots) for curve in curves if len(curve.knots) > 1]
    powers, digits = np.divmod(_CAP_STEPS + round(3 * math.log10(min(spans, default=4.0) / 4)), 3)
    caps = np.r_[_ROUND_RADII[digits] * 10.0**powers, MOST_HEADROOM * 10.0 ** powers[-1]]
    # That of a curve which makes its whole way within the cap.
    slopes = np.r_[longest / caps[:-1], steepest]
    lows, highs = np.minimum(slopes, steepest) / 8, np.minimum(4 * slopes, steepest)
    lows[-1] = min(lows[-2], steepest / 1000)
    prices = np.geomspace(lows, highs, _PRICES_A_CAP, axis=1).ravel() ** 2
    return caps.repeat(_PRICES_A_CAP).astype(np.float32), prices.astype(np.float32)


def _jumps(vectors: list[np.ndarray], free: list[int]) -> Iterator[np.ndarray]:
    """Yield, for each code of each column, the squared distance to the furthest it may become."""
    for position, own in enumerate(vectors):
        squares = np.square(own).sum(axis=1)
        for rows in row_blocks(len(own), len(own)):
            if position in free:
                furthest = (squares - 2 * own[rows] @ own.T).max(axis=1) + squares[rows]
                yield _ROUND_UP * furthest + 1e-12 * squares.max()
            else:
                yield np.zeros_like(squares[rows])

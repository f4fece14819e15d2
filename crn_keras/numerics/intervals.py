"""Intervals for figures on test rows that need not be independent.

A figure is computed on all rows, and then without each of a few blocks in turn: the jackknife.
Arrays of such values have that on their first axis, with the figure of all rows first.
"""

import numpy as np
import scipy.special

from crn_keras.numerics.validation import Bonds

LEVEL = 0.95
# Few periods, since neighbouring ones are alike. Their spread then holds the drift.
_BLOCKS, _PERIODS = 20, 5
_NORMAL = scipy.special.ndtri((1 + LEVEL) / 2)


class Blocks:
    """The test rows, dealt into blocks that are about independent: whole groups, or periods."""

    def __init__(self, rows: int, bonds: Bonds) -> None:
        units = bonds.units(rows)
        if bonds.times is None:
            blocks = np.random.default_rng(0).permutation(units.max() + 1)[units] % _BLOCKS
        else:
            blocks = np.searchsorted(np.sort(bonds.times), bonds.times) * _PERIODS // rows
        self.of_rows = np.unique(blocks, return_inverse=True)[1]
        self.count = int(self.of_rows.max()) + 1
        self._are_independent = units.max() + 1 == rows and bonds.times is None
        self._are_periods = bonds.times is not None
        self._units_a_row = (units.max() + 1) / rows

    def counts(
        self, bins: np.ndarray, size: int, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return how many of these rows are in each bin. `bins` has one entry for each of them."""
        cells = np.bincount(self.of_rows[rows] * size + bins, minlength=self.count * size)
        return self._totals(cells.reshape(self.count, size))

    def means(self, values: np.ndarray) -> np.ndarray:
        sums, sizes = (self._totals(np.bincount(self.of_rows, part)) for part in (values, None))
        with np.errstate(invalid="ignore"):
            return sums / sizes

    def _totals(self, by_block: np.ndarray) -> np.ndarray:
        total = by_block.sum(axis=0, keepdims=True)
        return np.concatenate([total, total - by_block])

    def around(self, values: np.ndarray) -> list[float] | None:
        """Return the interval of a mean that cannot be negative."""
        if self.count < 2:
            return None
        reach = _NORMAL * np.sqrt(self._variance(values))
        return self._with_trend(values[0] + np.array([-reach, reach]), values).clip(0).tolist()

    def around_share(self, values: np.ndarray, rows: float, is_count: bool) -> list[float] | None:
        """Return Wilson's interval, for as many independent rows as would vary as much.

        Args:
            values: A figure from 0 to 1.
            rows: How many it rests on.
            is_count: Whether it is the share of those rows that pass some test.
        """
        share = values[0]
        if np.isnan(share):
            return None
        if not (is_count and self._are_independent):
            if variance := self._variance(values):
                rows = min(share * (1 - share) / variance, rows if is_count else np.inf)
            else:
                rows *= self._units_a_row
        weight = _NORMAL**2 / max(rows, 1e-9)
        reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
        ends = (share + weight / 2 + np.array([-reach, reach])) / (1 + weight)
        low, high = self._with_trend(ends, values).clip(0, 1)
        return [float(min(low, share)), float(max(high, share))]

    def _with_trend(self, ends: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Stretch an interval to where the periods' trend leads in the next one."""
        if not self._are_periods or self.count < 3:
            return ends
        others = np.where(np.isnan(values[1:]), values[0], values[1:])
        slope = -(self.count - 1) * np.polyfit(range(self.count), others, 1)[0]
        return ends + np.sort([0, slope * (self.count + 1) / 2])

    def _variance(self, values: np.ndarray) -> float:
        """Widened by Student's factor, since it is itself known from few blocks."""
        others = np.where(np.isnan(values[1:]), values[0], values[1:])
        student = scipy.special.stdtrit(max(self.count - 1, 1), (1 + LEVEL) / 2) / _NORMAL
        return float((self.count - 1) * others.var() * student**2) * bool(np.ptp(others))

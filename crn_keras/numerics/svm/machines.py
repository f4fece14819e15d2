"""A group of binary SVMs on the same rows, advanced together by Newton's method.

Both losses are handled through their multipliers, `alpha = costs * gain * clip(slack + shift, 0,
width)`. The squared hinge has gain 2, no shift and no width. The hinge is solved by the augmented
Lagrangian method: a sequence of such problems with gain `1 / width`, in which the width shrinks and
the shift carries the last multipliers.
"""

import numpy as np

from crn_keras.numerics.blocks import RowStore, blocks_of, row_blocks
from crn_keras.numerics.svm.design import Design
from crn_keras.numerics.svm.newton_step import NewtonSteps, ratio, row_dots

_NARROWING = 0.4
_NARROWEST = 1e-3
_WORTH_A_COPY = 4096
_CACHED_VALUES = 2**16


class Machines:
    """The state of the machines that have not converged. Arrays have one row a machine.

    Args:
        design: The training rows.
        signs: +1 for the rows of a machine's class and -1 for the rest.
        costs: `C` times each row's weight.
        coordinates: The starting point.
        hinge: Whether the loss is the hinge, and not its square.
    """

    def __init__(
        self,
        design: Design,
        signs: np.ndarray,
        costs: np.ndarray,
        coordinates: np.ndarray,
        hinge: bool,
    ) -> None:
        self.design, self.hinge, self._total = design, hinge, design.placement.total
        self.ids = np.arange(len(signs))
        self.signs, self.coordinates = signs, coordinates
        self._exact_costs = costs
        self._width = np.ones((len(signs), 1))
        self._shift = np.zeros(signs.shape if hinge else (len(signs), 1))
        self._decrease = np.full(len(signs), np.inf)
        self.restart()

    def restart(self) -> None:
        """Compute the slack afresh, in the design's present precision."""
        x = self.design.products
        self.signs, self.costs = self.signs.astype(x.dtype), self._exact_costs.astype(x.dtype)
        self._width, self._shift = self._width.astype(x.dtype), self._shift.astype(x.dtype)
        self.slack = 1 - self.signs * x.scores(self.coordinates)
        self._steps = NewtonSteps(self.design)
        self.stalls = np.zeros(len(self.ids), int)

    def keep(self, chosen: np.ndarray) -> None:
        for name in _PER_MACHINE:
            setattr(self, name, getattr(self, name)[chosen])

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each objective, and a bound on how far it is above the optimum.

        The bound is the duality gap at the present multipliers, plus the slope in the intercept.
        """
        penalty = self.design.penalty
        alpha, self._curvature = self._multipliers(self.slack)
        owed = self._total(row_dots(alpha, self.slack))
        if self.hinge:
            loss = self._total((np.maximum(self.slack, 0) @ self.costs).astype(np.float64))
            mismatch = np.maximum(loss - owed, 0)
            if self._tighten(self._decrease <= 0.05 * mismatch):
                return self.measure()
        else:
            loss, mismatch = owed / 2, 0.0
        alpha *= self.signs
        self._gradient = self.coordinates * penalty - self.design.products.pull(alpha)
        self.objective = self.coordinates**2 @ penalty / 2 + loss
        distance = self._gradient[:, :-1] ** 2 @ (0.5 / penalty[:-1]) + np.abs(
            self._gradient[:, -1]
        )
        return self.objective, distance + mismatch

    def _tighten(self, solved: np.ndarray) -> bool:
        """Move the hinge machines whose inner problem is solved on to the next one."""
        if not solved.any():
            return False
        width = np.maximum(self._width[solved] * _NARROWING, _NARROWEST)
        shift = np.clip(self.slack[solved] + self._shift[solved], 0, self._width[solved])
        self._shift[solved], self._width[solved] = shift * (width / self._width[solved]), width
        self._decrease[solved], self.stalls[solved] = np.inf, 0
        return True

    def _multipliers(
        self, slack: np.ndarray, rows: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `alpha` for the slack of some rows, and its derivative in the slack."""
        if not self.hinge:
            curvature = (slack > 0) * (2 * self.costs[rows])
            return curvature * slack, curvature
        shifted, gain = slack + self._shift[:, rows], self.costs[rows] / self._width
        inside = np.clip(shifted, 0, self._width)
        return gain * inside, gain * (inside == shifted)

    def aim(self, scores: RowStore, columns: np.ndarray) -> None:
        """Move to the squared hinge's optimum if the margin held the same rows as in `scores`.

        Finding those rows takes most of a solve's steps. A rough move would do harm, so machines
        for which the exact one is costly stay where they are.

        Args:
            scores: Those of another classifier, with one column a class.
            columns: The column of each machine.
        """
        if self.hinge or not self._steps.may_be_exact:
            return
        x, own = self.design.products, np.vstack([part[:, columns] for part in blocks_of(scores)])
        curvature = (self.signs * own.T < 1) * (2 * self.costs)
        pull = x.pull(curvature * self.slack * self.signs)
        step, _ = self._steps.exact_steps(
            x, curvature, self.coordinates * self.design.penalty - pull
        )
        self.coordinates = self.coordinates + step
        self.slack -= self.signs * x.scores(step)

    def step(self) -> None:
        x, curvature = self.design.products, self._curvature
        if self.design.matrix.size > _WORTH_A_COPY:
            x, curvature = x.on_margin(curvature)
        direction = self._steps.solve(x, curvature, self._gradient, self.ids)
        if self.hinge:
            # A machine with no row on the margin has no curvature in its intercept.
            flat = self._total(np.count_nonzero(curvature, axis=1)) == 0
            direction[flat] = -self._gradient[flat] / np.append(
                self.design.penalty[:-1], self._total(self.costs.sum())
            )
        fall = self.design.products.scores(direction)
        fall *= self.signs
        slope = row_dots(self._gradient, direction)
        length = self._line_search(direction, fall, slope)
        self.coordinates = self.coordinates + length[:, None] * direction
        fall *= length[:, None].astype(fall.dtype)
        self.slack -= fall
        self._decrease = -slope * np.maximum(length, 1) / 2
        stalled = -slope * length <= np.finfo(fall.dtype).eps ** 1.5 * self.objective
        self.stalls = np.where(stalled, self.stalls + 1, 0)

    def _line_search(
        self, direction: np.ndarray, fall: np.ndarray, slope: np.ndarray
    ) -> np.ndarray:
        """Find where the slope along each direction is nearly 0, by bracketed Newton steps."""
        stiff = direction * self.design.penalty
        offset, stiffness = row_dots(stiff, self.coordinates), row_dots(stiff, direction)
        low, high = np.zeros(len(slope)), np.full(len(slope), np.inf)
        length = np.where(slope < 0, 1.0, 0.0)
        for _ in range(30):
            pull, bend = self._loss_along(fall, length[:, None].astype(fall.dtype))
            first = offset + length * stiffness - pull
            done = (np.abs(first) <= -0.05 * slope) | (slope >= 0) | (high - low <= 1e-3 * low)
            if done.all():
                return length
            low, high = np.where(first < 0, length, low), np.where(first < 0, high, length)
            guess = length - ratio(first, stiffness + bend)
            fallback = np.where(high < np.inf, (low + high) / 2, 2 * length)
            length = np.where(
                done, length, np.where((low < guess) & (guess < high), guess, fallback)
            )
        return np.where(done, length, low)

    def _loss_along(self, fall: np.ndarray, length: np.ndarray) -> np.ndarray:
        """Return minus the slope, and the curvature, of the loss this far along each direction."""
        sums = np.zeros((2, len(fall)))
        for rows in row_blocks(fall.shape[1], len(fall), _CACHED_VALUES):
            part = fall[:, rows]
            alpha, curvature = self._multipliers(self.slack[:, rows] - length * part, rows)
            sums[0] += np.vecdot(alpha, part)
            sums[1] += np.vecdot(curvature * part, part)
        return self._total(sums)


_PER_MACHINE = (
    *("ids", "signs", "coordinates", "slack", "objective", "stalls"),
    *("_width", "_shift", "_decrease", "_curvature", "_gradient"),
)

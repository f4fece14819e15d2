"""The Newton systems of all machines, solved together by preconditioned conjugate gradients.

Machine `k` has the Hessian `diag(penalty) + X' diag(curvature[k]) X`.
"""

import contextlib

import numpy as np
from scipy.linalg import cho_solve, get_blas_funcs

from crn_keras.numerics.svm.design import Design
from crn_keras.numerics.svm.few_rows import step_through_rows
from crn_keras.numerics.svm.products import Products
from crn_keras.plumbing.threads import map_on_cores

# A factor is built from at most this many rows a feature, which leaves a condition number near 5.
_ROWS_A_FEATURE = 6
_FEWEST_ROWS = 1500
_MOST_FACTOR_BYTES = 2**29
_MOST_STEPS = 50
# An exact step is worth this many of the conjugate gradients, with the factors that they need.
_STEPS_WORTH_AN_EXACT_ONE = 32
# Below this width a step of all machines together is quicker than Python's calls for each.
_WIDE = 512
# Up to this many operations, forming every Hessian is quicker than Python's calls around it.
_TINY = 1e6
# A product with few columns is bound by memory: it takes as long as one with this many.
_MEMORY_BOUND_COLUMNS = 24
# From this many operations on, a solve with a factor lasts long enough to be worth threads.
_LONG_SOLVE = 2**27


class NewtonSteps:
    """Keeps Cholesky factors that approximate the Hessians, and renews them when that pays.

    At first one factor serves all machines. Whenever the conjugate gradients have cost as much as
    new factors would, each machine gets its own, if they fit in memory. So neither kind of work
    can be much more than the other, whatever the shape of the data. Costs are counted in
    operations, not seconds, so results do not depend on the clock.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.penalty = design, design.penalty
        self.may_be_exact = len(self.penalty) >= _WIDE and design.placement.workers == 1
        self._factors: dict[int, np.ndarray] = {}
        self._spent = 0.0
        self._random = np.random.default_rng(0)

    def solve(
        self, x: Products, curvature: np.ndarray, gradient: np.ndarray, machines: np.ndarray
    ) -> np.ndarray:
        """Return directions that leave about a tenth of each residual `H d + gradient`."""
        size = x.total(x.x.size)
        if len(machines) * size * x.width <= _TINY and x.dtype == np.float64:
            return self._solve_directly(x, curvature, gradient)
        direction, left = self.exact_steps(x, curvature, gradient)
        if left.all():
            return self._iterate(x, curvature, gradient, machines)
        if left.any():
            x, curvature = x.on_margin(curvature[left])
            direction[left] = self._iterate(x, curvature, gradient[left], machines[left])
        return direction

    def exact_steps(
        self, x: Products, curvature: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the directions of the machines with few rows on the margin, and which are left."""
        direction, left = np.zeros_like(gradient), np.ones(len(gradient), bool)
        if not self.may_be_exact:
            return direction, left
        worth = _STEPS_WORTH_AN_EXACT_ONE * _step_cost(x.x.size, len(left)) / len(left)
        counts = np.count_nonzero(curvature, axis=1)
        are_few = (counts > 0) & (counts < x.width) & (counts**2.0 * (x.width + counts) < worth)
        places = np.flatnonzero(are_few).tolist()

        def step_of(place: int) -> np.ndarray | None:
            rows = np.flatnonzero(curvature[place])
            block = x.x[rows]
            return step_through_rows(block, curvature[place, rows], self.penalty, gradient[place])

        for place, step in zip(places, map_on_cores(step_of, places), strict=True):
            if step is not None:
                direction[place], left[place] = step, False
        return direction, left

    def _iterate(
        self, x: Products, curvature: np.ndarray, gradient: np.ndarray, machines: np.ndarray
    ) -> np.ndarray:
        step_cost = _step_cost(x.total(x.x.size), len(machines))
        self._renew(x, curvature, machines, step_cost)
        times = x.hessians_times(curvature)
        direction, residual = np.zeros_like(gradient), -gradient
        search = self._precondition(residual, machines)
        size = row_dots(residual, search)
        goal = 0.01 * size
        for _ in range(min(_MOST_STEPS, 2 * x.width)):
            product = times(search) + self.penalty * search
            length = ratio(size, row_dots(search, product))[:, None]
            direction += length * search
            residual -= length * product
            self._spent += step_cost
            preconditioned = self._precondition(residual, machines)
            size, previous = row_dots(residual, preconditioned), size
            if (size <= goal).all():
                break
            search = preconditioned + ratio(size, previous)[:, None] * search
        return direction

    def _solve_directly(
        self, x: Products, curvature: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        rows = x.x[:]
        hessians = x.total((curvature[:, None] * rows.T) @ rows)
        diagonals = hessians.reshape(len(hessians), -1)[:, :: x.width + 1]
        diagonals *= 1 + 1e-13
        diagonals += self.penalty + 1e-100
        return np.linalg.solve(hessians, -gradient[..., None])[..., 0]

    def _renew(
        self, x: Products, curvature: np.ndarray, machines: np.ndarray, step_cost: float
    ) -> None:
        width = x.width
        most_rows = max(_FEWEST_ROWS, _ROWS_A_FEATURE * width)
        fit_apart = separately = len(machines) * width**2 * x.dtype.itemsize <= _MOST_FACTOR_BYTES
        if not self._factors.keys() >= set(machines):
            self._factors = {}
        if not (self._factors or fit_apart) and self.design.factor is not None:
            self._factors = dict.fromkeys(machines, self.design.factor)
        factors = len(machines) if separately else 1
        rows = min(most_rows, x.total(np.count_nonzero(curvature)) / factors)
        cost = factors * (rows * width * (width + 200) + width**3)
        if not self._factors:
            separately = separately and cost <= step_cost
        elif cost > self._spent + step_cost:
            return
        self._spent, self._factors = 0.0, {}
        if separately:
            for machine, weights in zip(machines, curvature, strict=True):
                self._factors[machine] = self._factor(x, weights, most_rows)
        else:
            self.design.factor = None
            shared = self._factor(x, curvature.mean(axis=0), 2 * most_rows)
            self._factors = dict.fromkeys(machines, shared)
            self.design.factor = None if fit_apart else shared

    def _factor(self, x: Products, weights: np.ndarray, most_rows: int) -> np.ndarray:
        rows = np.flatnonzero(weights > 0)
        share = min(1.0, most_rows / max(1, int(x.total(len(rows)))))
        if share < 1 and len(rows):
            places = np.arange(round(share * len(rows))) / share + self._random.random()
            rows = rows[places.astype(int) % len(rows)]
        hessian = x.gram(rows, np.sqrt(weights[rows] / share))
        diagonal = np.einsum("ii->i", hessian)
        # A sample can miss the few rows in which a column is large; this floor stands in for them.
        floor = (1 - share) * diagonal[-1] / most_rows
        # With no row on the margin nothing else holds the intercept.
        diagonal[-1] = diagonal[-1] or 1.0
        diagonal += np.minimum(self.penalty, 1e30) + floor
        jitter = 8 * np.finfo(x.dtype).eps
        while True:
            diagonal *= 1 + jitter
            with contextlib.suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(hessian).T
            jitter *= 10

    def _precondition(self, residual: np.ndarray, machines: np.ndarray) -> np.ndarray:
        first = self._factors[machines[0]]
        if first is self.design.factor and len(machines) * first.size >= _LONG_SOLVE:
            solved = cho_solve((first, False), residual.T.astype(first.dtype), check_finite=False)
            return solved.T.astype(np.float64)
        # SciPy has a BLAS of its own, whose idle threads would fight NumPy's. This call uses none.
        (solve,) = get_blas_funcs(("trsv",), (first,))
        factors = map(self._factors.get, machines)
        rows = [solve(f, solve(f, row, trans=1)) for f, row in zip(factors, residual, strict=True)]
        return np.array(rows, np.float64)


def _step_cost(values: int, machines: int) -> int:
    return 4 * values * max(machines, _MEMORY_BOUND_COLUMNS)


def row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.vecdot(left, right).astype(np.float64, copy=False)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)

"""Linear SVMs and their closed-form relative, ridge regression on -1/+1 targets."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg

from crn_keras.numerics.blocks import RowStore, as_rows, row_blocks
from crn_keras.numerics.svm.design import Design
from crn_keras.numerics.svm.machines import Machines
from crn_keras.plumbing import arguments

LOSSES = ("squared_hinge", "hinge")
# Machines are solved in groups whose working arrays have at most this many values each.
_GROUP_VALUES = 2**26


class ConvergenceWarning(UserWarning):
    """A solve ended before it passed its optimality test."""


class Solution(NamedTuple):
    """One machine a class; two classes share the machine of the second.

    Attributes:
        weights: Of shape `(features, machines)`.
        intercepts: One a machine.
        objective: The sum of the machines' objectives.
        gap: The largest bound on a machine's distance from its optimum, relative to its objective.
        iterations: The most Newton steps that a machine took.
        converged: Whether every machine passed the optimality test.
    """

    weights: np.ndarray
    intercepts: np.ndarray
    objective: float
    gap: float = 0.0
    iterations: int = 0
    converged: bool = True


def solve_svm(
    x: RowStore | Design,
    labels: np.ndarray,
    num_classes: int,
    *,
    C: float = 1.0,
    loss: str = "squared_hinge",
    sample_weight: np.ndarray | None = None,
    start: Solution | None = None,
    similar_scores: RowStore | None = None,
    tolerance: float = 1e-3,
    max_iterations: int = 500,
) -> Solution:
    """Minimise `||w||^2 / 2 + C * sum_i weight_i * loss(1 - y_i (w x_i + b))` for every class.

    A machine stops when its duality gap plus the objective's slope in `b` is at most `tolerance`
    times its objective. Badly scaled columns can put that below what float64 resolves, so a
    machine also stops, as converged, when Newton steps in float64 no longer change its objective.

    Args:
        x: The rows, perhaps memory-mapped, or a `Design` of them to share between solves.
        labels: The class index of each row.
        num_classes: Number of classes.
        C: Weight of the summed loss, as in liblinear. The intercept is not penalised.
        loss: `"squared_hinge"` or `"hinge"`.
        sample_weight: One non-negative weight a row.
        start: A solution to a similar problem, to start from.
        similar_scores: A similar classifier's scores of the same rows, one column a class. They
            shorten the solve even if that classifier saw other features.
        tolerance: The relative gap at which to stop.
        max_iterations: The most Newton steps.

    Warns:
        ConvergenceWarning: `max_iterations` was reached.
    """
    hinge = arguments.one_of("loss", loss, LOSSES) == "hinge"
    design, costs, classes = _problem(x, labels, num_classes, C, sample_weight)
    if start is None:
        coordinates = np.zeros((len(classes), design.matrix.shape[1]))
    else:
        coordinates = design.to_coordinates(start.weights, start.intercepts)
    objectives, gaps = np.zeros((2, len(classes)))
    iterations, converged = 0, True
    # With one sign only the optimum is 0, which no relative gap can confirm.
    counts = design.placement.total(np.bincount(labels, costs > 0, num_classes))
    members, rows = counts[classes], counts.sum()
    one_sided = (members == 0) | (members == rows)
    coordinates[one_sided] = 0
    coordinates[one_sided, -1] = np.where(members[one_sided], 1, -1)
    two_sided = np.flatnonzero(~one_sided)
    values = len(two_sided) * design.placement.total(len(labels)) // design.placement.workers
    groups = min(len(two_sided), 1 + values // _GROUP_VALUES)
    for places in np.array_split(two_sided, groups) if groups > 1 else [two_sided] * groups:
        signs = _signs(labels, classes[places])
        machines = Machines(design, signs, costs, coordinates[places], hinge)
        if similar_scores is not None:
            machines.aim(similar_scores, classes[places])
        for iteration in range(max_iterations + 1):
            objective, gap = machines.measure()
            going = gap > tolerance * objective
            if (machines.stalls[going] >= 2).any() and design.widen_precision():
                machines.restart()
                objective, gap = machines.measure()
            going &= machines.stalls < 3
            where = places[machines.ids]
            coordinates[where], objectives[where] = machines.coordinates, objective
            gaps[where], iterations = gap / objective, max(iterations, iteration)
            if not going.any() or iteration == max_iterations:
                break
            if not going.all():
                machines.keep(going)
            machines.step()
        converged = converged and not going.any()
        del machines
    if not converged:
        warnings.warn(
            f"The SVM solver stopped after {max_iterations} iterations with a relative gap of "
            f"{gaps.max():.2g}, above the tolerance of {tolerance:g}. Lower `C`, standardise the "
            "features or raise `max_iterations`.",
            ConvergenceWarning,
            stacklevel=2,
        )
    weights, intercepts = design.to_weights(coordinates)
    return Solution(weights, intercepts, objectives.sum(), gaps.max(), iterations, converged)


def solve_least_squares(
    x: RowStore | Design,
    labels: np.ndarray,
    num_classes: int,
    *,
    C: float = 1.0,
    sample_weight: np.ndarray | None = None,
    start: Solution | None = None,
    similar_scores: RowStore | None = None,
) -> Solution:
    """Minimise `||w||^2 / 2 + C * sum_i weight_i * (y_i - w x_i - b)^2` for every class.

    It is called like `solve_svm`; the solution is exact, so no hint can change it.
    """
    design, costs, classes = _problem(x, labels, num_classes, C, sample_weight)
    rows = np.flatnonzero(costs)
    hessian = np.diag(design.penalty) + design.products.gram(rows, np.sqrt(2 * costs[rows]))
    pull = np.zeros((len(classes), len(hessian)))
    for block in row_blocks(*design.matrix.shape):
        pull += (_signs(labels[block], classes) * 2 * costs[block]) @ design.matrix[block]
    pull = design.placement.total(pull)
    coordinates = scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), pull.T).T
    objective = len(classes) * design.placement.total(costs.sum()) - np.sum(coordinates * pull) / 2
    return Solution(*design.to_weights(coordinates), objective)


def _problem(
    x: RowStore | Design,
    labels: np.ndarray,
    num_classes: int,
    C: float,
    sample_weight: np.ndarray | None,
) -> tuple[Design, np.ndarray, np.ndarray]:
    """Return the design, the cost of each row's loss, and the class of each machine."""
    design = x if isinstance(x, Design) else Design.of(as_rows(x))
    rows = len(design.matrix)
    if (
        labels.shape != (rows,)
        or labels.dtype.kind not in "iu"
        or not 0 <= labels.min() <= labels.max() < num_classes
    ):
        raise ValueError(f"Expected {rows} integer labels from 0 to {num_classes - 1}.")
    weights = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    weight = design.placement.total(weights.sum())
    if weights.shape != (rows,) or not (weights.min() >= 0 and 0 < weight < np.inf):
        raise ValueError(f"Expected {rows} finite, non-negative sample weights, not all zero.")
    classes = np.arange(1 if num_classes == 2 else 0, num_classes)
    return design, arguments.positive("C", C) * weights, classes


def _signs(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return (classes[:, None] == labels).astype(np.int8) * 2 - 1

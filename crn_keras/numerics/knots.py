"""Where a column's curve may bend."""

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

# Nearer than this share of their size, float32 could hardly tell where a value lies between two.
_LEAST_SPACING = 2.0**-16
NARROWEST, FARTHEST = 1e-30, 1e30
_SPANS_TO_A_WILD_VALUE = 30
# A step costs its neighbours some of their proof, so only a jump beyond doubt gets one.
_CHANCE_OF_A_FALSE_STEP = 1e-8
_MOST_ROWS_BESIDE_A_STEP = 400
# More classes share counts, which bounds the time.
_MOST_COUNTS = 16


def tame_values(values: np.ndarray) -> np.ndarray:
    """Return the values without those far from all the rest, such as a sentinel 999999."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return values
    span = len(distinct) * np.quantile(np.diff(distinct), 0.5, method="lower")
    return values[np.abs(values - distinct[len(distinct) // 2]) <= _SPANS_TO_A_WILD_VALUE * span]


def step_knots(values: np.ndarray, labels: np.ndarray, most: int) -> np.ndarray:
    """Return the two values around each threshold at which the classes' shares jump.

    A likelihood-ratio test compares the rows just below each value with those just above. The
    strongest jumps get fewer than half of a curve's `most` knots.
    """
    order, reach = np.argsort(values), min(2 * len(values) // most + 1, _MOST_ROWS_BESIDE_A_STEP)
    values, classes = values[order], np.clip(labels.max() + 1, 2, _MOST_COUNTS)
    seen = np.pad(np.eye(classes)[labels[order] % classes], [(reach + 1, reach), (0, 0)]).cumsum(0)
    cuts = 1 + np.flatnonzero(values[1:] > values[:-1])
    below, above = seen[cuts + reach] - seen[cuts], seen[cuts + 2 * reach] - seen[cuts + reach]
    evidence = 2 * (_entropy(below + above) - _entropy(below) - _entropy(above))
    needed = scipy.special.chdtri(classes - 1, _CHANCE_OF_A_FALSE_STEP)
    steps: list[np.ndarray] = []
    while len(steps) < (most - 2) // 4 and evidence.max(initial=0) > needed:
        cut = cuts[evidence.argmax()]
        steps.append(values[cut - 1 : cut + 1])
        evidence[np.abs(cuts - cut) < reach] = 0
    return np.ravel(steps)


def _entropy(counts: np.ndarray) -> np.ndarray:
    """Return that of each row of counts, times its total."""
    return scipy.special.entr(counts).sum(axis=1) - scipy.special.entr(counts.sum(axis=1))


def quantile_knots(values: np.ndarray, most: int, wanted: ArrayLike = ()) -> np.ndarray:
    """Return up to `most` ascending values: `wanted`, and quantiles of `values`.

    The ends of the tame values are among them, so wild ones flatten no part of the usual range.
    """
    values = np.clip(values, -FARTHEST / 2, FARTHEST / 2).astype(np.float32)
    tame = tame_values(values)
    knots = np.union1d([values.min(), tame.min(), tame.max(), values.max()], wanted)
    knots = knots.clip(values.min(), values.max()).astype(np.float32)
    # Where a common value has taken several knots, the spare ones go to the distinct values.
    for among in (values, np.unique(values)):
        levels = np.linspace(0, 1, most - len(knots) + 2)
        knots = np.union1d(knots, np.quantile(among, levels, method="nearest"))
    is_apart = np.diff(knots, prepend=-np.inf) > _LEAST_SPACING * np.abs(knots) + 2 * NARROWEST
    return knots[is_apart]

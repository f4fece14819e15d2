"""Where a column's curve may bend."""

import numpy as np

# Nearer than this share of their size, float32 could hardly tell where a value lies between two.
_LEAST_SPACING = 2.0**-16
NARROWEST, FARTHEST = 1e-30, 1e30
_SPANS_TO_A_WILD_VALUE = 30


def tame_values(values: np.ndarray) -> np.ndarray:
    """Return the values without those far from all the rest, such as a sentinel 999999."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return values
    span = len(distinct) * np.quantile(np.diff(distinct), 0.5, method="lower")
    return values[np.abs(values - distinct[len(distinct) // 2]) <= _SPANS_TO_A_WILD_VALUE * span]


def quantile_knots(values: np.ndarray, most: int) -> np.ndarray:
    """Return up to `most` ascending values, with about equally many of `values` between each two.

    The ends of the tame values are among them, so wild ones flatten no part of the usual range.
    """
    values = np.clip(values, -FARTHEST / 2, FARTHEST / 2).astype(np.float32)
    tame = tame_values(values)
    knots = np.unique([values.min(), tame.min(), tame.max(), values.max()])
    # Where a common value has taken several knots, the spare ones go to the distinct values.
    for among in (values, np.unique(values)):
        levels = np.linspace(0, 1, most - len(knots) + 2)
        knots = np.union1d(knots, np.quantile(among, levels, method="nearest"))
    is_apart = np.diff(knots, prepend=-np.inf) > _LEAST_SPACING * np.abs(knots) + 2 * NARROWEST
    return knots[is_apart]

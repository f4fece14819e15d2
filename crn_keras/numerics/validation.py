"""Splitting rows, and scoring a classifier on those held out."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

_ENOUGH_ROWS = 1500
# A threshold on a rare class needs about this many of its rows, and is worth up to so many in all.
_ENOUGH_OF_A_CLASS, _MOST_ROWS_FOR_A_CLASS, _FEW_CLASSES = 150, 50_000, 10
_LATEST_SHARE_DEALT = 0.3


class Bonds(NamedTuple):
    """What keeps rows from being split at random.

    Attributes:
        groups: Rows with the same value stay on one side.
        times: Only the rows with the highest values are held out. A group's rows have the same.
    """

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def of(self, rows: Any) -> Bonds:
        return Bonds(*(None if part is None else part[rows] for part in self))

    def units(self, rows: int) -> np.ndarray:
        """Return each row's group, numbered from 0. Without groups each row is its own."""
        if self.groups is None:
            return np.arange(rows)
        return np.unique(self.groups, return_inverse=True)[1]

    def one_of_each(self, rows: int) -> np.ndarray:
        """Return the first row of each group."""
        return np.unique(self.units(rows), return_index=True)[1]


UNBOUND = Bonds()


def stratified_folds(
    labels: np.ndarray, count: int, seed: int, bonds: Bonds = UNBOUND
) -> np.ndarray:
    """Deal the groups of each class in random order into `count` folds; return each row's fold."""
    units = bonds.units(len(labels))
    kinds = _labels_of_units(labels, units)
    shuffled = np.random.default_rng(seed).permutation(len(kinds))
    folds = np.empty(len(kinds), int)
    folds[shuffled[np.argsort(kinds[shuffled], kind="stable")]] = np.arange(len(kinds)) % count
    return folds[units]


def held_out_masks(
    labels: np.ndarray,
    seed: int,
    folds: int | None = None,
    most_rows: int = 2000,
    bonds: Bonds = UNBOUND,
) -> list[np.ndarray]:
    """Return the validation rows of each fold. Every class keeps some rows to train on.

    Unless `folds` is given, as many fifths are used as hold about 1,500 rows; a large set gives one
    tenth, or about `most_rows` if that is less. With times there is one fold, of the latest rows.
    """
    rows, most_rows = len(labels), _with_rare_classes(most_rows, labels)
    count = folds or (5 if rows < 10 * _ENOUGH_ROWS else max(10, rows // most_rows))
    if bonds.times is not None:
        late = _latest_of_known_classes(labels, bonds.times, 1 / count)
        return [late] if late.any() else []
    dealt = stratified_folds(labels, count, seed, bonds)
    dealt[_is_needed_to_train(labels, bonds)] = -1
    needed = folds or round(max(1, _ENOUGH_ROWS * count / rows))
    return [dealt == fold for fold in np.unique(dealt[dealt >= 0])[:needed]]


def latest(times: np.ndarray, share: float) -> np.ndarray:
    """Return which rows are in about the last `share`. Rows of one time stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        return np.zeros(len(times), bool)
    later = len(times) - np.cumsum(counts[:-1])
    return times > distinct[np.abs(later - share * len(times)).argmin()]


def rows_to_deal(
    labels: np.ndarray, seed: int, most_rows: int, bonds: Bonds = UNBOUND
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows for an ensemble to hold out, and each one's turn. A group has one turn.

    Dealing in turn spreads each class evenly. With times, the turns count the earlier rows.
    """
    most_rows = _with_rare_classes(most_rows, labels)
    if bonds.times is not None:
        share = min(most_rows / len(labels), _LATEST_SHARE_DEALT)
        rows = np.flatnonzero(_latest_of_known_classes(labels, bonds.times, share))
        return rows, np.searchsorted(np.sort(bonds.times[rows]), bonds.times[rows])
    chosen = stratified_folds(labels, -(-len(labels) // most_rows), seed, bonds) == 0
    units = bonds.units(len(labels))
    rows = np.flatnonzero(chosen & ~_is_needed_to_train(labels, bonds))
    order = np.random.default_rng(seed).permutation(np.unique(units[rows]))
    order = order[np.argsort(_labels_of_units(labels, units)[order], kind="stable")]
    turns = np.empty(len(labels), int)
    turns[order] = np.arange(len(order))
    rows = rows[np.argsort(turns[units[rows]], kind="stable")]
    return rows, turns[units[rows]]


def _labels_of_units(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A group counts as its rarest class, so that this is spread over the folds."""
    by_rarity = np.argsort(np.bincount(labels), kind="stable")
    ranks = np.full(units.max() + 1, len(by_rarity))
    np.minimum.at(ranks, units, np.argsort(by_rarity)[labels])
    return by_rarity[ranks]


def _is_needed_to_train(labels: np.ndarray, bonds: Bonds) -> np.ndarray:
    """Return the rows of a group that holds all of a class, or most of the rows."""
    units, classes = bonds.units(len(labels)), labels.max() + 1
    owners, kinds = np.divmod(np.unique(units * classes + labels), classes)
    is_needed = np.bincount(units) > len(labels) / 2
    is_needed[owners[np.bincount(kinds)[kinds] == 1]] = True
    return is_needed[units]


def _latest_of_known_classes(labels: np.ndarray, times: np.ndarray, share: float) -> np.ndarray:
    late = latest(times, share)
    return late & np.isin(labels, labels[~late])


def _with_rare_classes(rows: int, labels: np.ndarray) -> int:
    """Return `rows`, or as many more as hold enough of the rarest of a few classes."""
    counts = np.unique(labels, return_counts=True)[1]
    wanted = _ENOUGH_OF_A_CLASS * len(labels) // counts.min() * (len(counts) <= _FEW_CLASSES)
    return max(rows, min(int(wanted), _MOST_ROWS_FOR_A_CLASS))


def smoothed_accuracy(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> float:
    """Return accuracy with near misses and near hits counted in part.

    It ranks settings with less noise than accuracy does, and ignores the scale of the scores.
    """
    rows, others = np.arange(len(labels)), scores.astype(np.float64)
    others[rows, labels] = -np.inf
    leads = scores[rows, labels] - others.max(axis=1)
    typical = np.median(np.abs(leads)) or 1.0
    return float(np.average(scipy.special.expit(12 * leads / typical), weights=weights))

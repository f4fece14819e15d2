"""Splitting rows, and scoring a classifier on those held out."""

import numpy as np
import scipy.special

_ENOUGH_ROWS = 1500


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal the rows of each class in random order into `count` folds; return each row's fold."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % count
    return folds


def held_out_masks(
    labels: np.ndarray, seed: int, folds: int | None = None, most_rows: int = 2000
) -> list[np.ndarray]:
    """Return the validation rows of each fold. A class's only row is never among them.

    Unless `folds` is given, as many fifths are used as hold about 1,500 rows; a large set gives one
    tenth, or about `most_rows` if that is less.
    """
    rows = len(labels)
    count = folds or (5 if rows < 10 * _ENOUGH_ROWS else max(10, rows // most_rows))
    dealt = stratified_folds(labels, count, seed)
    dealt[np.bincount(labels)[labels] == 1] = -1
    needed = folds or min(count, round(max(1, _ENOUGH_ROWS * count / rows)))
    return [dealt == fold for fold in range(min(needed, rows)) if (dealt == fold).any()]


def rows_to_deal(labels: np.ndarray, seed: int, most_rows: int) -> np.ndarray:
    """Return rows to hold out, in an order in which dealing them spreads each class evenly.

    A class's only row is never among them.
    """
    chosen = stratified_folds(labels, -(-len(labels) // most_rows), seed) == 0
    rows = np.flatnonzero(chosen & (np.bincount(labels)[labels] > 1))
    rows = np.random.default_rng(seed).permutation(rows)
    return rows[np.argsort(labels[rows], kind="stable")]


def smoothed_accuracy(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return accuracy with near misses and near hits counted in part.

    It ranks settings with less noise than accuracy does, and ignores the scale of the scores.
    """
    rows, others = np.arange(len(labels)), scores.astype(np.float64)
    others[rows, labels] = -np.inf
    leads = scores[rows, labels] - others.max(axis=1)
    typical = np.median(np.abs(leads)) or 1.0
    return float(np.average(scipy.special.expit(12 * leads / typical), weights=weights))

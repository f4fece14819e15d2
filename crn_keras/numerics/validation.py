"""Splitting rows, and scoring a classifier on those held out."""

import numpy as np
import scipy.special


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal the rows of each class in random order into `count` folds; return each row's fold."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % count
    return folds


def held_out_masks(labels: np.ndarray, seed: int, enough_rows: int = 1500) -> list[np.ndarray]:
    """Return the validation rows of as many folds as it takes to hold out about `enough_rows`.

    A fold is a fifth of a small set and a tenth of a large one. A class's only row is never in one.
    """
    count = 10 if len(labels) >= 10 * enough_rows else 5
    folds = stratified_folds(labels, count, seed)
    folds[np.bincount(labels)[labels] == 1] = -1
    needed = min(count, round(max(1, enough_rows * count / len(labels))))
    return [folds == fold for fold in range(needed) if (folds == fold).any()]


def smoothed_accuracy(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return accuracy with near misses and near hits counted in part.

    It ranks settings with less noise than accuracy does, and ignores the scale of the scores.
    """
    rows, others = np.arange(len(labels)), scores.astype(np.float64)
    others[rows, labels] = -np.inf
    leads = scores[rows, labels] - others.max(axis=1)
    typical = np.median(np.abs(leads)) or 1.0
    return float(np.average(scipy.special.expit(12 * leads / typical), weights=weights))

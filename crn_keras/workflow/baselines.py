"""What simple models reach on a run's test rows."""

import warnings
from collections.abc import Sequence

import numpy as np

from crn_keras.data.columns import MOST_ONE_HOT
from crn_keras.numerics.blocks import RowStore, blocks_of, subset
from crn_keras.numerics.svm import ConvergenceWarning, solve_svm
from crn_keras.workflow.folds import Fold

_MOST_VALUES = 2**26


def baselines(
    training: Fold, test_x: RowStore, test_ids: np.ndarray, categories: Sequence[int]
) -> dict[str, float]:
    """Return the test accuracy of the commonest class, and of a linear SVM on the same features.

    The last features hold codes of `categories`. The SVM gets one feature for each common code.
    """
    flat, test_flat = (rows.reshape(len(rows), -1) for rows in (training.x, test_x))
    numbers, ids = flat.shape[1] - len(categories), training.labels
    width = numbers + sum(min(count, MOST_ONE_HOT) for count in categories)
    rows = slice(None, None, 1 + len(flat) * width // _MOST_VALUES)
    x, common = subset(flat, rows), []
    for codes in x[:][:, numbers:].astype(int).T if categories else ():
        common.append(np.argsort(-np.bincount(codes), kind="stable")[:MOST_ONE_HOT])

    def expanded(block: np.ndarray) -> np.ndarray:
        hot = (block[:, [numbers + place]] == codes for place, codes in enumerate(common))
        return np.hstack([block[:, :numbers], *hot], dtype=np.float32)

    x = expanded(x[:]) if categories else x
    spread = x[:: 1 + len(x) // 2000].var(axis=0).sum() or 1.0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        linear = solve_svm(
            x, ids[rows], ids.max() + 1, C=5 / spread, tolerance=0.05, max_iterations=30
        )
    weights = linear.weights.astype(np.float32)
    scores = (expanded(block) @ weights + linear.intercepts for block in blocks_of(test_flat))
    predicted = np.concatenate([s.argmax(1) if s.shape[1] > 1 else s[:, 0] > 0 for s in scores])
    return {
        "majority_class": float(np.mean(test_ids == np.bincount(ids).argmax())),
        "linear_svm": float(np.mean(test_ids == predicted)),
    }

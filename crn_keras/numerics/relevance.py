"""How much each column says about the label."""

import warnings

import numpy as np

_MOST_ROWS = 6000


def column_relevance(x: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return the columns' importances in a small forest of random trees, with 1 for the highest.

    Trees see interactions and ignore scale, and are barely misled by columns of noise, which is
    where a classifier built on distances is weakest.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    rows = np.random.default_rng(seed).permutation(len(x))[:_MOST_ROWS]
    tried = int(np.clip(x.shape[1] // 2, 1, 32))
    forest = ExtraTreesClassifier(
        32, min_samples_leaf=3, max_features=tried, random_state=seed % 2**32
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        importances = forest.fit(x[rows], labels[rows]).feature_importances_
    if not importances.max() > 0:
        return np.ones(x.shape[1])
    # No column is dropped: a sample can miss what a rare class depends on.
    return np.maximum(importances / importances.max(), 1e-3)

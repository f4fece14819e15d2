"""How far apart the classes of a data set lie."""

import numpy as np

_QUERIES = 512


def class_gap(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return half the median distance from a row to the nearest distinct row of another class.

    No classifier can give both rows of such a pair a larger radius, so this is the scale against
    which a target radius is chosen. It is 0 if no such pair exists.
    """
    rows = rows.reshape(len(rows), -1).astype(np.float64)
    rows -= rows.mean(axis=0)
    squares = np.einsum("ij,ij->i", rows, rows)
    queries = np.unique(np.linspace(0, len(rows) - 1, _QUERIES).astype(int))
    sums = squares[queries, None] + squares
    distances = sums - 2 * rows[queries] @ rows.T
    distances[(labels[queries, None] == labels) | (distances <= 1e-12 * sums)] = np.inf
    nearest = distances.min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    return float(np.sqrt(np.median(nearest)) / 2) if len(nearest) else 0.0

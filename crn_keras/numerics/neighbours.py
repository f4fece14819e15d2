"""How far apart the classes of a data set lie."""

from collections.abc import Iterator

import numpy as np
import scipy.spatial

_QUERIES = 512
_RIDGE = 0.1


def class_gap(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return half the median distance from a row to the nearest distinct row of another class.

    No classifier can give both rows of such a pair a larger radius, so this is the scale against
    which a target radius is chosen. It is 0 if no such pair exists.
    """
    queries, distances = next(_squared_distances(rows, _QUERIES))
    distances[labels[queries, None] == labels] = np.inf
    nearest = distances.min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    return float(np.sqrt(np.median(nearest)) / 2) if len(nearest) else 0.0


def neighbour_error(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of rows whose nearest distinct row is of another class."""
    parts = _squared_distances(rows, 4 * _QUERIES)
    wrong = [labels[queries] != labels[distances.argmin(axis=1)] for queries, distances in parts]
    return float(np.concatenate(wrong).mean())


def kernel_error(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return the leave-one-out error of ridge regression with a Gaussian kernel. It is cubic."""
    distances = scipy.spatial.distance.cdist(rows, rows, "sqeuclidean")
    kernel = np.exp(-distances / (np.median(distances) or 1.0))
    inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(rows)))
    hot = np.eye(labels.max() + 1)[labels]
    left_out = hot - inverse @ hot / inverse.diagonal()[:, None]
    return float(np.mean(left_out.argmax(axis=1) != labels))


def _squared_distances(rows: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of up to `count` rows, with their distances to all. A copy's is infinite."""
    rows = rows.reshape(len(rows), -1).astype(np.float64)
    rows -= rows.mean(axis=0)
    squares = np.einsum("ij,ij->i", rows, rows)
    chosen = np.unique(np.linspace(0, len(rows) - 1, count).astype(int))
    for queries in np.split(chosen, range(_QUERIES, len(chosen), _QUERIES)):
        sums = squares[queries, None] + squares
        distances = sums - 2 * rows[queries] @ rows.T
        distances[distances <= 1e-12 * sums] = np.inf
        yield queries, distances

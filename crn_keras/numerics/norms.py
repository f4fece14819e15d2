"""Upper bounds on norms, in float64."""

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

_EPSILON = float(np.finfo(np.float64).eps)


def spectral_norm_bound(matrix: ArrayLike) -> float:
    """Return a tight upper bound on the largest singular value; infinity if an entry is not finite.

    The margin for rounding is relative, so the bound holds for weights of any size.
    """
    matrix = np.asarray(matrix, np.float64)
    largest = float(np.abs(matrix).max())
    if not 0 < largest < np.inf:
        return 0.0 if largest == 0 else np.inf
    gram = _smaller_gram(matrix / largest)
    top = scipy.linalg.eigvalsh(gram, subset_by_index=[len(gram) - 1] * 2, check_finite=False)[0]
    # The trace bounds the rounding of both the product and the eigenvalue.
    return largest * float(np.sqrt(top + 4 * max(matrix.shape) * _EPSILON * np.trace(gram)))


def column_distance_bounds(matrix: ArrayLike) -> np.ndarray:
    """Return tight upper bounds on `||column i - column j||`, from one Gram matrix."""
    matrix = np.asarray(matrix, np.float64)
    centred = matrix - matrix.mean(axis=1, keepdims=True)
    gram = centred.T @ centred
    squares = np.diag(gram) * (1 + 4 * (len(matrix) + 2) * _EPSILON)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0))


def is_contraction(matrix: ArrayLike, tolerance: float = 9e-6) -> bool:
    """Whether no singular value exceeds `1 + tolerance`, by a Cholesky factorisation."""
    matrix = np.asarray(matrix, np.float64)
    if not np.abs(matrix).max() <= 1 + tolerance:
        return False
    gram = _smaller_gram(matrix)
    slack = (1 + tolerance) ** 2 * np.eye(len(gram)) - gram
    return scipy.linalg.lapack.dpotrf(slack, overwrite_a=True)[1] == 0


def _smaller_gram(matrix: np.ndarray) -> np.ndarray:
    return matrix.T @ matrix if len(matrix) >= matrix.shape[1] else matrix @ matrix.T

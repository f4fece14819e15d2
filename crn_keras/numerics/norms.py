"""Upper bounds on norms, in float64."""

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

_EPSILON = float(np.finfo(np.float64).eps)


def spectral_norm_bound(matrices: ArrayLike) -> np.ndarray:
    """Return a tight upper bound on the largest singular value of a matrix, or of each in a stack.

    It is infinity if an entry is not finite. The margin for rounding is relative, so the bound
    holds for weights of any size.
    """
    matrices = np.asarray(matrices, np.complex128 if np.iscomplexobj(matrices) else np.float64)
    largest = np.abs(matrices).max()
    if not 0 < largest < np.inf:
        return np.full(matrices.shape[:-2], 0.0 if largest == 0 else np.inf)
    grams = _smaller_gram(matrices / largest)
    # The trace bounds the rounding of both the product and the eigenvalue.
    margin = 4 * max(matrices.shape[-2:]) * _EPSILON * np.einsum("...ii", grams).real
    return largest * np.sqrt(np.linalg.eigvalsh(grams)[..., -1] + margin)


def column_distance_bounds(matrix: ArrayLike) -> np.ndarray:
    """Return tight upper bounds on `||column i - column j||`, from one Gram matrix."""
    matrix = np.asarray(matrix, np.float64)
    centred = matrix - matrix.mean(axis=1, keepdims=True)
    gram = centred.T @ centred
    squares = np.diag(gram) * (1 + 4 * (len(matrix) + 2) * _EPSILON)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0))


def is_contraction(matrix: ArrayLike, tolerance: float = 9e-6) -> bool:
    """Whether no singular value exceeds `1 + tolerance`."""
    matrix = np.asarray(matrix, np.float64)
    if not np.abs(matrix).max() <= 1 + tolerance:
        return False
    return has_eigenvalues_below(_smaller_gram(matrix), (1 + tolerance) ** 2)


def has_eigenvalues_below(symmetric: np.ndarray, ceiling: float) -> bool:
    """Whether `ceiling * I - symmetric` has a Cholesky factorisation."""
    slack = -symmetric
    slack[np.diag_indices_from(slack)] += ceiling
    return scipy.linalg.lapack.dpotrf(slack.T, overwrite_a=True, clean=False)[1] == 0


def _smaller_gram(matrices: np.ndarray) -> np.ndarray:
    adjoints = (matrices.conj() if np.iscomplexobj(matrices) else matrices).mT
    return adjoints @ matrices if matrices.shape[-2] >= matrices.shape[-1] else matrices @ adjoints

"""Whitening and dictionary learning for threshold coding (Coates and Ng, ICML 2011)."""

import numpy as np
import scipy.sparse

from crn_keras.numerics.blocks import row_blocks


def zca(rows: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the symmetric matrix `(covariance + epsilon I)^(-1/2)`."""
    mean = rows.mean(axis=0, dtype=np.float64)
    centred = rows - mean.astype(rows.dtype)
    values, vectors = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(rows))
    return mean, (vectors / np.sqrt(np.maximum(values, 0) + epsilon)) @ vectors.T


def omp1_codebook(
    rows: np.ndarray, num_codes: int, random: np.random.Generator, iterations: int = 20
) -> np.ndarray:
    """Return unit columns `D` that minimise `sum_i ||x_i - D s_i||^2`, each `s_i` with one entry.

    It alternates between giving each row the code of largest absolute correlation and refitting
    the codes, so it finds a local minimum.
    """
    codes = _unit_rows(random.standard_normal((num_codes, rows.shape[1])).astype(rows.dtype))
    for _ in range(iterations):
        # Starting from the old codes keeps one that no row chose.
        sums = 1e-3 * codes
        for block in row_blocks(len(rows), num_codes, 2**21):
            correlations = rows[block] @ codes.T
            chosen, places = np.abs(correlations).argmax(axis=1), np.arange(len(correlations))
            entries = (correlations[places, chosen], (chosen, places))
            sums += scipy.sparse.csr_array(entries, shape=correlations.shape[::-1]) @ rows[block]
        codes = _unit_rows(sums)
    return codes.T


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)

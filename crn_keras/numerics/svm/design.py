"""Training rows in the coordinates that the solver works in."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv

_BLOCK_VALUES = 2**19
# Up to this many values float64 costs no time, and it spares a restart on hard problems.
_SMALL = 2**17


def row_blocks(rows: int, width: int, values: int = _BLOCK_VALUES) -> Iterator[slice]:
    """Cut `rows` rows into slices of about `values` values."""
    step = max(1, values // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class Design:
    """Centred rows with unit columns and a last column of ones, shared by any number of solves.

    The intercept is not penalised, so centring changes nothing, and the scaling moves into
    `penalty`. With fewer rows than features, the rows are replaced by their coordinates in the
    space that they span, which holds every solution.

    Args:
        blocks: The rows, in order, in blocks of any size. Only one is held at a time.
        shape: The number of rows and of features.

    Attributes:
        matrix: The rows in the solver's coordinates.
        penalty: The weight of each squared coordinate in `||w||^2`.
    """

    def __init__(self, blocks: Iterable[np.ndarray], shape: tuple[int, int]) -> None:
        rows, self.features = shape
        small = rows * self.features <= _SMALL
        self.matrix = np.empty((rows, self.features + 1), np.float64 if small else np.float32)
        self._mean, self._scale = _standardise_into(self.matrix, blocks)
        self._wide: np.ndarray | None = None
        self.penalty = np.append(self._scale**-2.0, 0.0)
        if rows < self.features:
            self._reduce_to_span()

    @classmethod
    def of(cls, x: np.ndarray) -> "Design":
        if x.ndim != 2 or not x.size:
            raise ValueError(f"Expected a matrix of rows by features. Received: shape={x.shape}")
        return cls((x[block] for block in row_blocks(*x.shape)), x.shape)

    def _reduce_to_span(self) -> None:
        wide = self.matrix[:, :-1]
        kernel = np.zeros((len(wide), len(wide)))
        for columns in self._column_blocks():
            block = wide[:, columns] * self._scale[columns]
            kernel += block @ block.T
        # Centred rows are dependent. A ridge the size of the rounding keeps the factor defined.
        kernel[np.diag_indices(len(wide))] += 16 * np.finfo(float).eps * np.trace(kernel) + 1e-300
        self.matrix = np.column_stack([np.linalg.cholesky(kernel), np.ones(len(wide))])
        self._wide = wide
        self.penalty = np.append(np.ones(len(wide)), 0.0)

    def _column_blocks(self) -> Iterator[slice]:
        return row_blocks(self.features, len(self.matrix), 8 * _BLOCK_VALUES)

    def _solve_factor(self, vectors: Any, *, transposed: bool) -> np.ndarray:
        upper = np.asfortranarray(self.matrix[:, :-1].T)
        return np.array([dtrsv(upper, vector, trans=not transposed) for vector in vectors])

    def to_weights(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(features, machines)` weights and the intercepts for solver coordinates."""
        if self._wide is None:
            weights = coordinates[:, :-1] / self._scale
        else:
            mix = self._solve_factor(coordinates[:, :-1], transposed=True)
            weights = (
                np.hstack([mix @ self._wide[:, block] for block in self._column_blocks()])
                * self._scale
            )
        return weights.T, coordinates[:, -1] - weights @ self._mean

    def to_coordinates(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """The inverse of `to_weights`, for weights in the span of the rows."""
        coordinates = weights.T * self._scale
        if self._wide is not None:
            products = sum(
                coordinates[:, block] @ self._wide[:, block].T for block in self._column_blocks()
            )
            coordinates = self._solve_factor(products, transposed=False)
        return np.column_stack([coordinates, intercepts + self._mean @ weights])

    def scores(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Return `x @ weights + intercepts` for the rows, given the weights of a solve."""
        # In this order the BLAS touches tens of megabytes less of its buffers.
        return (
            self.to_coordinates(weights, intercepts).astype(self.matrix.dtype) @ self.matrix.T
        ).T

    def widen_precision(self) -> bool:
        """Switch to float64. Return whether that changed anything."""
        was_narrow = self.matrix.dtype != np.float64
        self.matrix = self.matrix.astype(np.float64, copy=False)
        return was_narrow


def _standardise_into(
    matrix: np.ndarray, blocks: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `matrix` with standardised columns and ones; return the means and the scales."""
    origin: Any = None
    start = 0
    sums, squares = np.zeros((2, matrix.shape[1] - 1))
    for block in blocks:
        if origin is None:
            # Subtracted before any rounding, so a large offset costs no digits.
            origin = block[0].astype(np.result_type(block.dtype, matrix.dtype))
        target = matrix[start : start + len(block), :-1]
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(block, origin, out=target, casting="unsafe")
            block_squares = np.einsum("ij,ij->j", target, target)
            if not 1e-25 < block_squares.max() < 1e37:
                block_squares = np.einsum("ij,ij->j", target, target, dtype=np.float64)
            sums += target.sum(axis=0)
        squares += block_squares
        start += len(block)
    if not np.isfinite(squares).all():
        raise ValueError("Expected finite features. Received: NaN or infinity")
    offset = (sums / len(matrix)).astype(matrix.dtype)
    # Any positive scale gives the same solution; a column this small carries no weight anyway.
    scale = np.sqrt(np.maximum(squares / len(matrix) - offset.astype(np.float64) ** 2, 0))
    scale = np.where(scale > 1e-12, scale, 1.0).astype(matrix.dtype)
    shift, gain = (
        np.append(offset, 0).astype(matrix.dtype),
        np.append(1 / scale, 1).astype(matrix.dtype),
    )
    matrix[:, -1] = 1
    for rows in row_blocks(*matrix.shape):
        matrix[rows] -= shift
        matrix[rows] *= gain
    return np.add(origin, offset, dtype=np.float64), 1 / gain[:-1].astype(np.float64)

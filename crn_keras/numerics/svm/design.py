"""Training rows in the coordinates that the solver works in."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv

from crn_keras.numerics.blocks import (
    BLOCK_VALUES,
    RowStore,
    allocate,
    blocks_of,
    collect,
    is_on_disk,
    row_blocks,
)
from crn_keras.numerics.placement import ALONE, Placement
from crn_keras.numerics.svm.products import Products

# Up to this many values float64 costs no time, and it spares a restart on hard problems.
_SMALL = 2**17
_MOST_ROWS_IN_A_SPAN_FROM_DISK = 4096


class Design:
    """Centred rows with unit columns and a last column of ones, shared by any number of solves.

    The intercept is not penalised, so centring changes nothing, and the scaling moves into
    `penalty`. With fewer rows than features, the rows are replaced by their coordinates in the
    space that they span, which holds every solution.

    Args:
        blocks: This worker's rows, in order, in blocks of any size. One is held at a time.
        shape: The number of those rows, and of features.
        on_disk: Whether to keep the rows in a scratch file.
        placement: The workers and devices.

    Attributes:
        matrix: The rows in the solver's coordinates.
        products: The products with them.
        penalty: The weight of each squared coordinate in `||w||^2`.
        factor: A preconditioner that was costly to make, left by one solve for the next.
    """

    def __init__(
        self,
        blocks: Iterable[np.ndarray],
        shape: tuple[int, int],
        *,
        on_disk: bool = False,
        placement: Placement = ALONE,
    ) -> None:
        self.features, self.placement = shape[1], placement
        rows = int(placement.total(shape[0]))
        spanned = rows < self.features and placement.workers == 1
        spanned = spanned and (not on_disk or rows <= _MOST_ROWS_IN_A_SPAN_FROM_DISK)
        self.matrix = allocate(
            (shape[0], self.features + 1),
            np.float64 if rows * self.features <= _SMALL else np.float32,
            on_disk=on_disk and not spanned,
        )
        self._mean, self._scale = _standardise_into(self.matrix, blocks, rows, placement)
        self._wide: np.ndarray | None = None
        self.penalty = np.append(self._scale**-2.0, 0.0)
        if spanned:
            self._reduce_to_span()
        self.products = Products(self.matrix, placement)
        self.factor: np.ndarray | None = None

    @classmethod
    def of(cls, x: RowStore) -> Design:
        if x.ndim != 2 or not x.size:
            raise ValueError(f"Expected a matrix of rows by features. Received: shape={x.shape}")
        return cls(blocks_of(x), x.shape, on_disk=is_on_disk(x))

    def fingerprint(self) -> bytes:
        """Return a digest that changes with any of the rows, and with their order."""
        random = np.random.default_rng(self.placement.worker)
        mix = random.standard_normal((1, len(self.matrix))).astype(self.matrix.dtype)
        parts = (self._mean, self._scale, self.products.pull(mix))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()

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
        return row_blocks(self.features, len(self.matrix), 8 * BLOCK_VALUES)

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

    def scores(self, weights: np.ndarray, intercepts: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `x @ weights + intercepts` for the rows in blocks, given the weights of a solve."""
        vectors = self.to_coordinates(weights, intercepts).astype(self.matrix.dtype)
        return (scores.T for _, scores in self.products.score_blocks(vectors))

    def widen_precision(self) -> bool:
        """Switch to float64. Return whether that changed anything."""
        if self.matrix.dtype == np.float64:
            return False
        if is_on_disk(self.matrix):
            self.matrix = collect((b.astype(np.float64) for b in blocks_of(self.matrix)), 0)
        else:
            self.matrix = self.matrix.astype(np.float64)
        self.products, self.factor = Products(self.matrix, self.placement), None
        return True


def _standardise_into(
    matrix: RowStore, blocks: Iterable[np.ndarray], all_rows: int, placement: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `matrix` with standardised columns and ones; return the means and the scales."""
    origin: Any = None
    start = 0
    sums, squares = np.zeros((2, matrix.shape[1] - 1))
    for block in blocks:
        if origin is None:
            # Subtracted before any rounding, so a large offset costs no digits.
            origin = placement.from_chief(
                block[0].astype(np.result_type(block.dtype, matrix.dtype))
            )
        target = matrix[start : start + len(block)]
        target[:, -1], target = 1, target[:, :-1]
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(block, origin, out=target, casting="unsafe")
            block_squares = np.einsum("ij,ij->j", target, target)
            if not 1e-25 < block_squares.max() < 1e37:
                block_squares = np.einsum("ij,ij->j", target, target, dtype=np.float64)
            sums += target.sum(axis=0)
        squares += block_squares
        start += len(block)
    sums, squares = placement.total(sums), placement.total(squares)
    if not np.isfinite(squares).all():
        raise ValueError("Expected finite features. Received: NaN or infinity")
    shift, gain = np.zeros(matrix.shape[1], matrix.dtype), np.ones(matrix.shape[1], matrix.dtype)
    shift[:-1] = sums / all_rows
    # Any positive scale gives the same solution; a column this small carries no weight anyway.
    scale = np.sqrt(np.maximum(squares / all_rows - shift[:-1].astype(np.float64) ** 2, 0))
    gain[:-1] = 1 / np.where(scale > 1e-12, scale, 1.0)
    for block in blocks_of(matrix):
        block -= shift
        block *= gain
    return np.add(origin, shift[:-1], dtype=np.float64), 1 / gain[:-1].astype(np.float64)

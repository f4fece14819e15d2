"""Rows that are read a block at a time, from memory or from disk."""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from crn_keras.plumbing.files import cache_folder

BLOCK_VALUES = 2**19
# A read can map this much around the bytes that it wants.
_REGION_BYTES = 2**21
_MOST_REGIONS = 32


def row_blocks(rows: int, width: int, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Cut `rows` rows into slices of about `values` values."""
    step = max(1, values // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class DiskRows:
    """The rows of a memory-mapped array, of which only the last few read stay in memory.

    Indexing it gives an array. It is not one itself, so that nothing loads it whole by accident.

    Args:
        mapped: A `np.memmap`, or a view of one.
        chosen: The rows of `mapped` to show. The default is all.
        row_shape: The shape to show them in.
    """

    def __init__(
        self, mapped: np.ndarray, chosen: np.ndarray | None = None, row_shape: Any = None
    ) -> None:
        self._mapped, self._chosen, self._regions = mapped, chosen, 0
        rows = len(mapped if chosen is None else chosen)
        self.shape = (rows, *(row_shape or mapped.shape[1:]))
        self.dtype, self.ndim, self.size = mapped.dtype, len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("These rows are on disk. Index them a block at a time.")

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])][0]
        stride = abs(self._mapped.strides[0])
        if self._chosen is None and isinstance(rows, slice) and rows.step is None:
            self._will_touch(1 + len(range(len(self))[rows]) * stride // _REGION_BYTES)
            return np.asarray(self._mapped[rows]).reshape(-1, *self.shape[1:])
        rows = self._positions(rows)
        taken = np.empty((len(rows), *self._mapped.shape[1:]), self.dtype)
        regions = np.cumsum(np.diff(rows * stride // _REGION_BYTES, prepend=-1) != 0)
        cuts = [0, *np.flatnonzero(np.diff(regions // _MOST_REGIONS)) + 1, len(rows)]
        for start, stop in zip(cuts, cuts[1:] if len(rows) else [], strict=False):
            self._will_touch(1 + regions[stop - 1] - regions[start])
            taken[start:stop] = self._mapped[rows[start:stop]]
        return taken.reshape(-1, *self.shape[1:])

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        self[rows][...] = values

    def subset(self, rows: Any) -> DiskRows:
        if self._chosen is None and isinstance(rows, slice):
            return DiskRows(self._mapped[rows], None, self.shape[1:])
        return DiskRows(self._mapped, self._positions(rows), self.shape[1:])

    def reshape(self, rows: int, *row_shape: int) -> DiskRows:
        row_shape = np.empty(self.shape[1:], bool).reshape(row_shape).shape
        return DiskRows(self._mapped, self._chosen, row_shape)

    def _positions(self, rows: Any) -> np.ndarray:
        if self._chosen is not None:
            return self._chosen[rows]
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)

    def _will_touch(self, regions: int) -> None:
        self._regions += regions
        if self._regions > _MOST_REGIONS:
            self._regions = regions
            self.release()

    def release(self) -> None:
        """Give the pages back. The system keeps them cached for as long as it has room."""
        # A copy-on-write map would lose its changes, and Windows has no such call.
        if getattr(self._mapped, "mode", "c") != "c" and hasattr(mmap, "MADV_DONTNEED"):
            self._mapped._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]


# An array or `DiskRows`.
RowStore = Any


def as_rows(values: Any) -> RowStore:
    """Return a memory-mapped array as `DiskRows`, and anything else as an array."""
    if isinstance(values, np.memmap) and values.ndim > 1 and values.mode is not None:
        return DiskRows(values)
    return values if isinstance(values, DiskRows) else np.asarray(values)


def is_on_disk(x: RowStore) -> bool:
    return isinstance(x, DiskRows)


def blocks_of(x: RowStore, values: int = BLOCK_VALUES) -> Iterator[np.ndarray]:
    return (x[rows] for rows in row_blocks(len(x), math.prod(x.shape[1:]), values))


def subset(x: RowStore, rows: Any) -> RowStore:
    """Return `x[rows]`, without reading them if they are on disk."""
    return x.subset(rows) if is_on_disk(x) else x[rows]


def allocate(shape: tuple[int, ...], dtype: Any, *, on_disk: bool) -> RowStore:
    """Return rows of zeros."""
    if not on_disk:
        return np.zeros(shape, dtype)
    # Written out, since a full disk under a bare map would kill the process instead of raising.
    zeros = np.zeros((1 + 8 * BLOCK_VALUES // math.prod(shape[1:]), *shape[1:]), dtype)
    starts = range(0, shape[0], len(zeros))
    return collect((zeros[: shape[0] - start] for start in starts), most_bytes=0)


def collect(blocks: Iterable[np.ndarray], most_bytes: float) -> RowStore:
    """Join blocks of rows: in memory up to `most_bytes`, and beyond that in a scratch file."""
    blocks, held, size = iter(blocks), [], 0
    for block in blocks:
        held.append(block)
        size += block.nbytes
        if size > most_bytes:
            break
    else:
        if not held:
            raise ValueError("Expected data. Received: no batches")
        return np.concatenate(held)
    dtype, row_shape = np.result_type(*{block.dtype for block in held}), held[0].shape[1:]
    # It has no name, so not even a kill leaves it behind. The system's folder may be in memory.
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        while held:
            _append(file, held.pop(0), dtype, row_shape)
        for block in blocks:
            _append(file, block, dtype, row_shape)
        file.flush()
        return DiskRows(np.memmap(file, dtype, "r+").reshape(-1, *row_shape))


def _append(file: IO[bytes], block: np.ndarray, dtype: np.dtype, row_shape: tuple) -> None:
    if block.shape[1:] != row_shape or not np.can_cast(block.dtype, dtype, "same_kind"):
        raise ValueError(
            f"Expected rows of shape {row_shape} and dtype {dtype}, like the first. "
            f"Received: shape={block.shape[1:]}, dtype={block.dtype}"
        )
    try:
        file.write(np.ascontiguousarray(block, dtype).data)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} for rows", str(cache_folder())) from None


def save_rows(path: Path, x: RowStore) -> None:
    """Write a `.npy` file, a block at a time."""
    header = {"descr": x.dtype.str, "fortran_order": False, "shape": x.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks_of(x):
            file.write(np.ascontiguousarray(block).data)


def first_non_finite_row(x: RowStore) -> int | None:
    """Return the first row with a value that float32 cannot hold, or None."""
    largest, start = np.finfo(np.float32).max, 0
    for block in blocks_of(x) if x.dtype.kind == "f" else []:
        if not -largest <= block.min() <= block.max() <= largest:
            return start + int((np.abs(block) <= largest).reshape(len(block), -1).all(1).argmin())
        start += len(block)
    return None


def column_moments(x: RowStore) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column, in float64."""
    origin = x[0].astype(np.result_type(x.dtype, np.float32))
    sums, squares = np.zeros((2, *x.shape[1:]))
    for block in blocks_of(x, 2**16):
        moved = (block - origin).astype(np.float64, copy=False)
        sums += moved.sum(axis=0)
        squares += np.einsum("i...,i...->...", moved, moved)
    offset = sums / len(x)
    return origin + offset, np.sqrt(np.maximum(squares / len(x) - offset**2, 0))


def is_constant(mean: Any, deviation: Any) -> Any:
    """Whether a column varies by no more than the last bit of its float64 values."""
    return deviation <= np.maximum(np.spacing(np.abs(mean)), 1e-30)

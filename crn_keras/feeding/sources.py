"""Reading arrays, `tf.data.Dataset`s, `PyDataset`s and iterators in one way."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.numerics.blocks import RowStore, as_rows


def as_array(values: Any) -> RowStore:
    """Return an array, or `DiskRows` for one that is memory-mapped."""
    return ops.convert_to_numpy(values) if ops.is_tensor(values) else as_rows(values)


def is_same_layout(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether rows of these shapes differ only in axes of size 1, or in that one is flat."""
    axes, other_axes = ([size for size in each if size != 1] for each in (shape, other))
    is_flat = 1 in (len(shape), len(other))
    return axes == other_axes or (is_flat and math.prod(shape) == math.prod(other))


def is_batched(x: Any) -> bool:
    """Whether `x` is a source of batches, as opposed to an array."""
    return isinstance(x, Iterator | keras.utils.PyDataset) or hasattr(x, "as_numpy_iterator")


def is_endless(x: Any) -> bool:
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is None
    return hasattr(x, "cardinality") and int(x.cardinality()) == -1


def numpy_batches(x: Any, limit: int | None = None) -> Iterator[tuple[Any, Any, Any]]:
    """Yield up to `limit` batches as `(features, labels or None, weights or None)`."""
    if limit is None and is_endless(x):
        raise ValueError("Expected data that end. Received: a dataset that repeats without end")
    if isinstance(x, keras.utils.PyDataset):
        x = map(x.__getitem__, range(x.num_batches) if x.num_batches else itertools.count())
    elif hasattr(x, "as_numpy_iterator"):
        x = x.prefetch(8).as_numpy_iterator()
    for batch in itertools.islice(x, limit):
        yield keras.utils.unpack_x_y_sample_weight(batch if isinstance(batch, tuple) else (batch,))


def uniform_sample(
    batches: Iterable[tuple[np.ndarray, ...]], size: int, most_values: int = 2**26
) -> tuple[tuple[np.ndarray, ...], int]:
    """Return up to `size` random rows of parallel arrays, and the number of batches read.

    Each row gets a random key and the lowest keys stay, so memory is bounded.
    """
    random = np.random.default_rng(0)
    kept: list[tuple[np.ndarray, ...]] = []
    count, cutoff = 0, 1.0
    for arrays in batches:
        count += 1
        size = min(size, max(512, most_values // max(1, np.prod(arrays[0].shape[1:], dtype=int))))
        keys = random.random(len(arrays[0]))
        chosen = np.argsort(keys)[: min(size, np.count_nonzero(keys < cutoff))]
        kept.append((keys[chosen], *(array[chosen] for array in arrays)))
        if sum(len(part[0]) for part in kept) >= 2 * size:
            kept = [_lowest(kept, size)]
            cutoff = kept[0][0][-1]
    if not count:
        raise ValueError("Expected data. Received: no batches")
    return _lowest(kept, size)[1:], count


def _lowest(parts: list[tuple[np.ndarray, ...]], size: int) -> tuple[np.ndarray, ...]:
    if len(parts) == 1:
        return parts[0]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0])[:size]
    return tuple(column[order] for column in columns)


def sample_rows(data: Any, size: int) -> np.ndarray:
    """Return up to `size` random rows of features from an array or a source of batches."""
    parts = (batch[0] for batch in numpy_batches(data)) if is_batched(data) else [data]
    rows = uniform_sample(((as_array(part),) for part in parts), size)[0][0]
    if not np.isfinite(rows).all():
        raise ValueError("Expected finite features. Received: NaN or infinity")
    return rows

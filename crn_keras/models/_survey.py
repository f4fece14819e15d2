"""One look at the training data before `fit`: checks, a sample, and the number of batches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from crn_keras._labels import class_ids
from crn_keras._sources import as_array, is_batched, numpy_batches, uniform_sample

_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 2**22


class Survey(NamedTuple):
    """A sample of flat training rows with their class indices."""

    rows: np.ndarray
    labels: np.ndarray
    row_shape: tuple[int, ...]
    batches: int | None


def check_row_shape(received: Any, expected: tuple[int, ...]) -> None:
    """Rows are flattened, so only their size has to match."""
    if np.prod(tuple(received)) != np.prod(expected):
        raise ValueError(
            f"Expected rows of shape {tuple(expected)}. Received: shape={tuple(received)}"
        )


def checked_rows(x: Any, y: Any, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return features as an array and labels as class indices, or name what is wrong with them."""
    if y is None:
        raise ValueError("Expected labels: pass `y`, or batches of `(features, labels)`.")
    x, y = as_array(x), as_array(y)
    if x.ndim < 2 or x.size == 0 or x.dtype.kind not in "biuf":
        raise ValueError(
            "Expected a numeric array of features, one row an example. "
            f"Received: shape={x.shape}, dtype={x.dtype}"
        )
    if y.shape[:1] != x.shape[:1] or y.dtype.kind not in "biuf":
        raise ValueError(
            f"Expected {len(x)} numeric labels, one a row. "
            f"Received: shape={y.shape}, dtype={y.dtype}"
        )
    limit = np.finfo(np.float32).max
    if x.dtype.kind == "f" and not (-limit <= x.min() and x.max() <= limit):
        row = np.flatnonzero(~(np.abs(x) <= limit).reshape(len(x), -1).all(axis=1))[0]
        raise ValueError(f"Expected finite features. Received: NaN or infinity in row {row}")
    return x, ops.convert_to_numpy(class_ids(y, num_classes))


def survey(x: Any, y: Any, num_classes: int, limit: int | None) -> tuple[Survey, Any]:
    """Return a survey of the data, and the `x` to train on.

    A source of batches is read once, up to `limit` batches, so that one sorted by class gives a
    fair sample. An iterator can be read only once: its first batches are surveyed and put back.
    """
    if not is_batched(x):
        batches: Iterable[tuple] = [(x, y)]
    elif isinstance(x, Iterator):
        first = list(itertools.islice(x, 32))
        batches, x = numpy_batches(iter(first)), (batch for batch in itertools.chain(first, x))
    else:
        batches = numpy_batches(x, limit)
    checked = (checked_rows(batch[0], batch[1], num_classes) for batch in batches)
    (rows, labels), count = uniform_sample(checked, _SAMPLE_ROWS, _SAMPLE_VALUES)
    counted = is_batched(x) and not isinstance(x, Iterator)
    return Survey(
        rows.reshape(len(rows), -1), labels, rows.shape[1:], count if counted else None
    ), x

"""Labelled rows from whatever `fit` is given, checked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from crn_keras.feeding.labels import class_ids
from crn_keras.feeding.sources import as_array, is_batched, numpy_batches
from crn_keras.numerics.blocks import RowStore, blocks_of, collect, first_non_finite_row
from crn_keras.plumbing import arguments

# A source of batches that holds more than this is copied to disk.
MOST_BYTES_HELD = 2**27


def check_row_shape(received: Any, expected: tuple[int, ...]) -> None:
    """Rows are flattened, so only their size has to match."""
    if np.prod(tuple(received)) != np.prod(expected):
        raise ValueError(
            f"Expected rows of shape {tuple(expected)}. Received: shape={tuple(received)}"
        )


def checked_rows(x: Any, y: Any, num_classes: int) -> tuple[RowStore, np.ndarray]:
    """Return features as rows and labels as class indices, or name what is wrong with them."""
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
    if (row := first_non_finite_row(x)) is not None:
        raise ValueError(f"Expected finite features. Received: NaN or infinity in row {row}")
    return x, _class_indices(y, num_classes)


def _class_indices(y: RowStore, num_classes: int) -> np.ndarray:
    if y.ndim == 1 and y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < num_classes:
        return y.astype(np.int32)
    # With two classes, -1 and 0 must not both occur, which only all labels together can show.
    blocks = blocks_of(y, y.size if num_classes == 2 else 2**22 // num_classes * y[0].size)
    return np.concatenate([ops.convert_to_numpy(class_ids(b, num_classes)) for b in blocks])


def checked_weights(sample_weight: Any, rows: int, members: int = 1) -> np.ndarray:
    """Return a weight for each row, or for each row and member of an ensemble if so given."""
    if sample_weight is None:
        return np.ones(rows, np.float32)
    weights = as_array(sample_weight)[:]
    if members > 1 and weights.shape == (rows, members) and weights.dtype == bool:
        return weights
    weights = weights.astype(np.float32)
    if members == 1 or weights.shape[1:] != (members,):
        weights = weights.reshape(-1)
    if len(weights) != rows or not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(
            f"Expected {rows} finite, non-negative sample weights. Received: {len(weights)}, "
            f"from {weights.min(initial=np.inf)} to {weights.max(initial=-np.inf)}"
        )
    return weights


def refuse_beside_batches(**given: Any) -> None:
    for name, value in given.items():
        arguments.unused(name, value, True, "a dataset, which holds its own")


def read_rows(
    x: Any, y: Any, sample_weight: Any, num_classes: int, *, labels_as_given: bool = False
) -> tuple[RowStore, np.ndarray, np.ndarray]:
    """Return features, class indices and weights.

    A source of batches is read once, so it does not matter if each pass has another order.
    """
    if not is_batched(x):
        x, labels = checked_rows(x, y, num_classes)
        labels = as_array(y) if labels_as_given else labels
        return x, labels, checked_weights(sample_weight, len(x))
    refuse_beside_batches(y=y, sample_weight=sample_weight)
    columns = []

    def features() -> Iterator[np.ndarray]:
        for batch in numpy_batches(x):
            rows, *others = read_rows(*batch, num_classes, labels_as_given=labels_as_given)
            columns.append(others)
            yield rows[:]

    rows = collect(features(), MOST_BYTES_HELD)
    labels, weights = map(np.concatenate, zip(*columns, strict=True))
    return rows, labels, weights

"""One look at the training data before `fit`: checks, a sample, and the number of batches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras._labels import class_ids

_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 2**23


class Survey(NamedTuple):
    """A sample of flat training rows with their class indices."""

    rows: np.ndarray
    labels: np.ndarray
    row_shape: tuple[int, ...]
    batches: int | None


def is_batched(x: Any) -> bool:
    """Whether `x` is a source of batches, as opposed to an array."""
    return isinstance(x, Iterator | keras.utils.PyDataset) or hasattr(x, "as_numpy_iterator")


def numpy_batches(x: Any) -> Iterable[tuple]:
    """Return the batches of a `tf.data.Dataset`, a `PyDataset` or an iterator."""
    if isinstance(x, keras.utils.PyDataset):
        return map(x.__getitem__, range(x.num_batches) if x.num_batches else itertools.count())
    return x.as_numpy_iterator() if hasattr(x, "as_numpy_iterator") else x


def checked_rows(x: Any, y: Any, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return features as an array and labels as class indices, or name what is wrong with them."""
    if y is None:
        raise ValueError("Expected labels: pass `y`, or batches of `(features, labels)`.")
    x, y = (ops.convert_to_numpy(a) if ops.is_tensor(a) else np.asarray(a) for a in (x, y))
    if x.ndim < 2 or x.size == 0 or x.dtype.kind not in "biuf":
        raise ValueError(
            "Expected a numeric array of features, one row an example. "
            f"Received: shape={x.shape}, dtype={x.dtype}"
        )
    if y.shape[:1] != x.shape[:1] or y.dtype.kind not in "biuf":
        raise ValueError(
            f"Expected {len(x)} numeric labels, one a row. Received: shape={y.shape}, dtype={y.dtype}"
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
        return _sample([checked_rows(x, y, num_classes)])._replace(batches=None), x
    batches = numpy_batches(x)
    if isinstance(x, Iterator):
        first = list(itertools.islice(x, 32))
        found = _sample(checked_rows(*split_batch(batch)[:2], num_classes) for batch in first)
        return found._replace(batches=None), (batch for batch in itertools.chain(first, x))
    if limit is None and is_endless(x):
        raise ValueError("The data repeat without end. Pass `steps_per_epoch`.")
    batches = itertools.islice(batches, limit)
    return _sample(checked_rows(*split_batch(batch)[:2], num_classes) for batch in batches), x


def is_endless(x: Any) -> bool:
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is None
    return hasattr(x, "cardinality") and int(x.cardinality()) == -1


def split_batch(batch: Any) -> tuple[Any, Any, Any]:
    return keras.utils.unpack_x_y_sample_weight(batch if isinstance(batch, tuple) else (batch,))


def _sample(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Survey:
    """Draw rows uniformly in bounded memory: each gets a random key, and the lowest keys stay."""
    random = np.random.default_rng(0)
    kept: list[tuple[np.ndarray, ...]] = []
    count, cutoff = 0, 1.0
    for x, labels in batches:
        count += 1
        size = int(np.clip(_SAMPLE_VALUES // x[0].size, 512, _SAMPLE_ROWS))
        keys = random.random(len(x))
        chosen = np.argsort(keys)[: min(size, np.count_nonzero(keys < cutoff))]
        kept.append((keys[chosen], x[chosen], labels[chosen]))
        if sum(len(part[0]) for part in kept) >= 2 * size:
            kept = [_lowest(kept, size)]
            cutoff = kept[0][0][-1]
    if not count:
        raise ValueError("Expected training data. Received: no batches")
    _, rows, labels = _lowest(kept, size)
    return Survey(rows.reshape(len(rows), -1), labels, rows.shape[1:], count)


def _lowest(parts: list[tuple[np.ndarray, ...]], size: int) -> tuple[np.ndarray, ...]:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0])[:size]
    return tuple(column[order] for column in columns)

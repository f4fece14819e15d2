"""One look at the training data before `CRN.fit`: checks, a sample, and the order of the rows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crn_keras.feeding.reading import checked_rows
from crn_keras.feeding.sources import as_array, is_endless, numpy_batches, uniform_sample
from crn_keras.numerics.blocks import RowStore

_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 2**22


class Survey(NamedTuple):
    """A sample of training rows with their class indices.

    Attributes:
        first_labels: Some labels in the form in which they were given.
        batches: How many there are in a pass, if that is known.
        batch_size: The size of the largest one.
        is_clumped: Whether all rows were read, and neighbours share a class far beyond chance.
    """

    rows: np.ndarray
    labels: np.ndarray
    first_labels: np.ndarray
    batches: int | None = None
    batch_size: int = 0
    is_clumped: bool = False


def survey_rows(x: RowStore, labels: np.ndarray, given_labels: RowStore) -> Survey:
    rows, labels = uniform_sample([(x, labels)], _SAMPLE_ROWS, _SAMPLE_VALUES)[0]
    return Survey(rows, labels, given_labels[:1])


def survey_batches(x: Any, num_classes: int, limit: int | None) -> tuple[Survey, Any]:
    """Return a survey of a source of batches, and the `x` to train on.

    The source is read once, or for `limit` batches if it has no end, so that one sorted by class
    gives a fair sample. An iterator can be read only once: its first batches are put back.
    """
    is_iterator = isinstance(x, Iterator)
    if is_iterator:
        first = list(itertools.islice(x, 32))
        batches, x = numpy_batches(iter(first)), (batch for batch in itertools.chain(first, x))
    else:
        limit = limit if is_endless(x) else None
        batches = numpy_batches(x, limit)
    seen: list[np.ndarray] = []
    given: list[np.ndarray] = []

    def checked(batches: Iterable[tuple]) -> Iterator[tuple]:
        for batch in batches:
            rows, labels = checked_rows(batch[0], batch[1], num_classes)
            seen.append(labels)
            given[:] = [as_array(batch[1])[:1]]
            yield rows, labels

    (rows, labels), count = uniform_sample(checked(batches), _SAMPLE_ROWS, _SAMPLE_VALUES)
    if is_iterator:
        return Survey(rows, labels, given[0]), x
    is_clumped = limit is None and _is_clumped(np.concatenate(seen))
    return Survey(rows, labels, given[0], count, max(map(len, seen)), is_clumped), x


def _is_clumped(labels: np.ndarray) -> bool:
    by_chance = 1 - np.sum(np.square(np.bincount(labels) / len(labels)))
    changes, expected = np.count_nonzero(np.diff(labels)), by_chance * (len(labels) - 1)
    return bool(changes < 0.9 * expected - 4 * np.sqrt(expected))

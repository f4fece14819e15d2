"""Finding the rows that a model could not tell apart."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crn_keras.data.encoders.tables import TableEncoder
from crn_keras.data.image_files import ImageFile, contents_of
from crn_keras.data.streamed_table import column_of
from crn_keras.data.values.cells import as_text
from crn_keras.numerics.blocks import as_rows, blocks_of

_FEW_COLUMNS, _ROWS_FOR_FREQUENCIES = 64, 5000


class Fingerprints(NamedTuple):
    """Equal rows have equal `keys`.

    Attributes:
        are_chance: Whether the columns allow so few different rows that new data repeat them too.
    """

    keys: np.ndarray
    are_chance: bool


def fingerprints(x: Any, encoder: TableEncoder | None) -> Fingerprints:
    """Of a table's features and free text, as `encoder` reads them; of files; or of an array."""
    if encoder is None and as_rows(x).ndim == 1:
        return Fingerprints(np.array([*map(_file_key, x)], np.uint64), False)
    if encoder is None:
        return _of_rows(blocks_of(as_rows(x)), len(x))
    found = Fingerprints(np.zeros(len(x), np.uint64), False)
    found = _of_rows(encoder.feature_batches(x), len(x)) if encoder.width else found
    for name in encoder.unlearned_texts:
        texts = pd.util.hash_array(as_text(column_of(x, name)).str.lower().to_numpy(object))
        found = Fingerprints(3 * found.keys + texts, False)
    return found


def _of_rows(batches: Iterable[np.ndarray], count: int) -> Fingerprints:
    keys, sample, step = [], [], 1 + count // _ROWS_FOR_FREQUENCIES
    for batch in batches:
        rows = batch.reshape(len(batch), -1)
        keys.append(_row_keys(rows))
        sample += [rows[::step]] if rows.shape[1] <= _FEW_COLUMNS else []
    are_chance = bool(sample) and count * _chance_of_a_match(np.concatenate(sample)) > 0.5
    return Fingerprints(np.concatenate(keys), are_chance)


def _file_key(image: ImageFile) -> int:
    return int.from_bytes(hashlib.blake2b(contents_of(image), digest_size=8).digest())


def _row_keys(rows: np.ndarray) -> np.ndarray:
    """Return a random linear hash. Adding 0 makes the two signs of zero one."""
    words = np.ascontiguousarray(rows + 0.0, np.float64).view(np.uint32)
    # Many floats differ only in their highest bits, which a product would push out.
    words ^= words >> 15
    return words @ np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)


def _chance_of_a_match(rows: np.ndarray) -> float:
    """Return how often two rows would be equal if the columns were independent."""
    counts = (np.unique(column, return_counts=True)[1] for column in rows.T)
    return float(np.prod([np.square(each / len(rows)).sum() for each in counts]))

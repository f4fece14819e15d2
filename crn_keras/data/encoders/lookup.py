"""Categories to codes, in a graph. A lookup table would be one more resource to initialise."""

from collections.abc import Sequence

import numpy as np

from crn_keras.data.values.numbers import MISSING
from crn_keras.runtime.backend import Tensor

# A key is a text's hash, with its column's position in the higher bits.
_HASHES = 2**47


def category_codes(cells: Tensor, known: Sequence[Sequence[str]]) -> Tensor:
    """Return each cell's place among its column's known values, from 1; or 0 if it is not there.

    Case and surrounding space are ignored, and the words for a missing cell count as empty.
    """
    import tensorflow as tf

    with tf.init_scope():
        texts, hashes = (part.numpy() for part in _normalised([v for own in known for v in own]))
    columns = np.repeat(np.arange(len(known)), list(map(len, known)))
    codes = np.concatenate([np.arange(len(own)) + 1 for own in known])
    order = np.argsort(keys := columns * _HASHES + hashes, kind="stable")

    distinct, which = tf.unique(tf.reshape(cells, [-1]))
    found = _normalised(distinct, MISSING)
    cell_texts, cell_hashes = (
        tf.reshape(tf.gather(part, which), (-1, len(known))) for part in found
    )
    cell_keys = cell_hashes + np.arange(len(known)) * _HASHES
    places = tf.searchsorted(keys[order][:-1], tf.reshape(cell_keys, [-1]))
    places = tf.reshape(places, (-1, len(known)))
    is_known = (tf.gather(keys[order], places) == cell_keys) & (
        tf.gather(texts[order], places) == cell_texts
    )
    return tf.where(is_known, tf.gather(codes[order], places), np.int64(0))


def _normalised(text: Tensor, empty: Sequence[str] = ("",)) -> tuple[Tensor, Tensor]:
    """Return the texts in their one form, and their hashes."""
    import tensorflow as tf

    text = tf.strings.lower(tf.strings.strip(text), encoding="utf-8")
    text = tf.where(tf.reduce_any(text[:, None] == empty, axis=1), "", text)
    return text, tf.strings.to_hash_bucket_fast(text, _HASHES)

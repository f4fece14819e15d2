"""Categories to codes, in a graph. A lookup table would be one more resource to initialise."""

from collections.abc import Sequence

import numpy as np

from crn_keras.plumbing.spellings import MISSING, REWRITES, canonical
from crn_keras.runtime.backend import Tensor

# A key is a text's hash, with its column's position in the higher bits.
_HASHES = 2**47
_MOST_REMEMBERED = 100_000


class Lookup:
    """Finds a cell as it is spelled, or else by its value. Case and surrounding space are ignored.

    Args:
        known: Each column's values. Their codes count from 1, and 0 is that of any other cell.
    """

    def __init__(self, known: Sequence[Sequence[str | None]]) -> None:
        spelled, valued = dict[tuple[int, str], int](), dict[tuple[int, str], int]()
        for column, values in enumerate(known):
            by_spelling, by_value = codes_of_values(values)
            spelled |= {(column, text): code for text, code in by_spelling.items()}
            valued |= {(column, text): code for text, code in by_value.items()}
        self._spelled, self._valued = _Table(spelled), _Table(valued)
        self._met: dict[tuple[int, str], int] = {}

    def codes(self, cells: Sequence[tuple[int, str]]) -> np.ndarray:
        """Take distinct texts, each after its column's position. Most recur in the next chunk."""
        met = self._met = self._met if len(self._met) < _MOST_REMEMBERED else {}
        if new := [cell for cell in cells if cell not in met]:
            texts = np.array([text.encode(errors="replace") for _, text in new], object)
            found = self(texts, np.array([column for column, _ in new])).numpy()
            met.update(zip(new, found.tolist(), strict=True))
        return np.array([met[cell] for cell in cells], np.int32)

    def __call__(self, cells: Tensor, columns: Tensor) -> Tensor:
        """Return the code of each text, given the position of its column."""
        import tensorflow as tf

        distinct, which = tf.unique(cells)
        spellings = values = tidied(distinct)
        for pattern, replacement in REWRITES:
            values = tf.strings.regex_replace(values, pattern, replacement)
        values = tf.where(are_missing(spellings), "", values)
        exact = self._spelled(tf.gather(spellings, which), columns)
        return tf.where(exact > 0, exact, self._valued(tf.gather(values, which), columns))


def codes_of_values(values: Sequence[str | None]) -> tuple[dict[str, int], dict[str, int]]:
    """Return a column's codes by spelling, and by canonical value. A gap's value is empty."""
    spelled = {value: code for code, value in enumerate(values, 1) if value is not None}
    forms = {value: "" if value in MISSING else canonical(value) for value in spelled}
    return spelled, {forms[value]: spelled[value] for value in reversed(spelled)}


class _Table:
    def __init__(self, codes: dict[tuple[int, str], int]) -> None:
        import tensorflow as tf

        columns, texts = zip(*codes or [(-1, "")], strict=True)
        with tf.init_scope():
            # Python's lower case is not always TensorFlow's.
            tidy = tidied(tf.constant(texts))
            keys = _keys(tidy, np.array(columns)).numpy()
        order = np.argsort(keys, kind="stable")
        self.keys, self.texts = keys[order], tidy.numpy()[order]
        self.codes = np.array([*codes.values(), 0], np.int32)[order]

    def __call__(self, texts: Tensor, columns: Tensor) -> Tensor:
        import tensorflow as tf

        keys = _keys(texts, columns)
        places = tf.searchsorted(self.keys[:-1], keys)
        is_known = (tf.gather(self.keys, places) == keys) & (tf.gather(self.texts, places) == texts)
        return tf.where(is_known, tf.gather(self.codes, places), 0)


def _keys(texts: Tensor, columns: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.strings.to_hash_bucket_fast(texts, _HASHES) + tf.cast(columns, tf.int64) * _HASHES


def tidied(texts: Tensor) -> Tensor:
    """Return valid UTF-8, trimmed and in lower case."""
    import tensorflow as tf

    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    texts = tf.strings.regex_replace(texts, r"^[\s\p{Z}]+|[\s\p{Z}]+$", "")
    return tf.strings.lower(texts, encoding="utf-8")


def are_missing(tidy: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.reduce_any(tidy[:, None] == MISSING, axis=1)

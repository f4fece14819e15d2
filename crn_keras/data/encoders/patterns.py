"""Reading strings by matching patterns alone, which is all that ONNX can do with them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from crn_keras.data.encoders.lookup import codes_of_values
from crn_keras.plumbing.spellings import MISSING, canonical, spellings_of
from crn_keras.runtime.backend import Tensor

_SPACE = r"[\s\p{Z}]*"
# RE2 refuses a much longer pattern.
_CHARACTERS_A_PATTERN = 30_000


def any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts))


def matches(cells: Tensor, pattern: str) -> Tensor:
    """Return which cells are wholly of the pattern, but for case and surrounding space."""
    import tensorflow as tf

    return tf.strings.regex_full_match(cells, f"(?is){_SPACE}(?:{pattern}){_SPACE}")


def numbers_by_bits(numbers: Sequence[Sequence[tuple[Tensor, int]]]) -> Tensor:
    """Return a column of int32 for each list of matches: the sum of the values that hold.

    Each match is a column already, which saves a step for each.
    """
    import tensorflow as tf

    bits = [bit for each in numbers for bit, _ in each]
    values = np.zeros((len(bits), len(numbers)), np.float32)
    owners = [place for place, each in enumerate(numbers) for _ in each]
    values[range(len(bits)), owners] = [value for each in numbers for _, value in each]
    # Sums this small are exact in float32, whose products every runtime has.
    return tf.cast(tf.cast(tf.concat(bits, axis=1), tf.float32) @ values, tf.int32)


def matched_codes(cells: Sequence[Tensor], known: Sequence[Sequence[str]]) -> Tensor:
    """Return the codes that `Lookup` would. One pattern finds all whose code has a certain bit."""
    import tensorflow as tf

    cells = [tf.expand_dims(column, 1) for column in cells]
    return numbers_by_bits(
        [
            [(matches(column, pattern), bit) for pattern, bit in _patterns_of_bits(values)]
            for column, values in zip(cells, known, strict=True)
        ]
    )


def _patterns_of_bits(values: Sequence[str]) -> Iterable[tuple[str, int]]:
    spelled, valued = codes_of_values(values)
    patterns = {code: re.escape(value) for value, code in spelled.items()}
    gaps = {spelled[value] for value in MISSING if value in spelled}
    shadowed = set(spelled.values()) - set(valued.values()) - gaps
    twins = {canonical(values[code - 1]) for code in shadowed}
    for value, code in valued.items():
        if not value:
            patterns[code] += "|" + any_of(gap for gap in MISSING if gap not in spelled)
        elif value not in twins:
            patterns[code] = spellings_of(value)
    for bit in (2**power for power in range(len(values).bit_length())):
        chosen = [pattern for code, pattern in patterns.items() if code & bit]
        parts = np.cumsum([len(pattern) + 1 for pattern in chosen]) // _CHARACTERS_A_PATTERN
        for part in np.split(np.array(chosen, object), np.flatnonzero(np.diff(parts)) + 1):
            yield "|".join(part), bit

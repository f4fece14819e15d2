"""ISO 8601 dates to seconds, in a graph."""

import numpy as np

from crn_keras.data.columns import MONTH_STARTS
from crn_keras.data.encoders.patterns import any_of, matches, numbers_by_bits
from crn_keras.data.values.dates import DAY
from crn_keras.plumbing.spellings import MISSING
from crn_keras.runtime.backend import Tensor

_DAY = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_CLOCK = "[t ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)?"
_ZONE = " ?(z|[+-][0-9]{2}(:?[0-9]{2})?)"
# For the year, month, day, hour, minute and second: what comes before it, and its digits.
_FIELDS = [("", 4), *((f"[0-9].{{{n}}}", 2) for n in (4, 7, 10, 13)), ("[0-9].{15}:", 2)]
_DIGITS_WITH_BIT = {1: "[13579]", 2: "[2367]", 4: "[4-7]", 8: "[89]"}


def iso_seconds(cells: Tensor) -> Tensor:
    """Return what `read_dates` would, with infinity for a cell that is no date: no op may fail."""
    import tensorflow as tf

    column = tf.expand_dims(cells, 1)

    def bits_of(before: str, digits: int) -> list[tuple[Tensor, int]]:
        return [
            (matches(column, f"{before}[0-9]{{{place}}}{own}.*"), bit * 10 ** (digits - 1 - place))
            for place in range(digits)
            for bit, own in _DIGITS_WITH_BIT.items()
        ]

    fields = tf.cast(numbers_by_bits([bits_of(*field) for field in _FIELDS]), tf.int64)
    year, month, day, hour, minute, second = tf.unstack(fields, len(_FIELDS), axis=1)
    months, cycle = (year + 30) * 12 + month - 1, len(MONTH_STARTS) - 1
    cycles, month = months // cycle, months % cycle
    is_date = matches(cells, f"{_DAY}({_CLOCK}({_ZONE})?)?")
    is_date &= day <= tf.gather(np.diff(MONTH_STARTS), month)
    # The years were counted from -30, which is five cycles before 1970.
    days = (cycles - 5) * MONTH_STARTS[-1] + tf.gather(MONTH_STARTS, month) + day - 1
    seconds = tf.cast(days * DAY + hour * 3600 + minute * 60 + second, tf.float64)
    otherwise = tf.where(matches(cells, any_of(MISSING)), *np.array([np.nan, np.inf]))
    return tf.where(is_date, seconds, otherwise)

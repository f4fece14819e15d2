"""ISO 8601 dates to seconds, in a graph."""

import numpy as np

from crn_keras.data.columns import MONTH_STARTS
from crn_keras.data.encoders.lookup import are_missing, tidied
from crn_keras.data.values.dates import DAY
from crn_keras.runtime.backend import Tensor

_DAY = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_CLOCK = "[t ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)?"
_ZONE = " ?(z|[+-][0-9]{2}(:?[0-9]{2})?)"
# Where the year, month, day, hour, minute and second are among the digits.
_STARTS, _LENGTHS = [0, 4, 6, 8, 10, 12], [4, 2, 2, 2, 2, 2]


def iso_seconds(cells: Tensor) -> Tensor:
    """Return what `read_dates` would, with infinity for a cell that is no date: no op may fail."""
    import tensorflow as tf

    text = tidied(cells)
    is_date = tf.strings.regex_full_match(text, f"{_DAY}({_CLOCK}({_ZONE})?)?")
    digits = tf.strings.regex_replace(tf.where(is_date, text, "1970-01-01"), "(:..)[^:].*", r"\1")
    digits = tf.strings.regex_replace(digits, "[^0-9]", "") + "000000"
    fields = tf.strings.substr(tf.tile(digits[:, None], [1, 6]), _STARTS, _LENGTHS)
    year, month, day, hour, minute, second = tf.unstack(
        tf.strings.to_number(fields, tf.int64), 6, axis=1
    )
    months, cycle = (year - 1970) * 12 + month - 1, len(MONTH_STARTS) - 1
    is_date &= day <= tf.gather(np.diff(MONTH_STARTS), months % cycle)
    days = months // cycle * MONTH_STARTS[-1] + tf.gather(MONTH_STARTS, months % cycle) + day - 1
    seconds = tf.cast(days * DAY + hour * 3600 + minute * 60 + second, tf.float64)
    return tf.where(is_date, seconds, tf.where(are_missing(text), *np.array([np.nan, np.inf])))

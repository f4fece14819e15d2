"""Durations and times of day, in seconds."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.data.values.cells import as_floats, cells_of, odd_cell, tidied

DURATION = "a duration"
_AMOUNT = r"\d+(?:\.\d+)?"
_UNITS = {
    "weeks": ("w(?:ks?|eeks?)?", 604_800),
    "days": ("d(?:ays?)?", 86_400),
    "hours": ("h(?:rs?|ours?)?", 3600),
    "minutes": ("m(?:ins?|inutes?)?", 60),
    "seconds": ("s(?:ecs?|econds?)?", 1),
    "milliseconds": ("ms", 0.001),
}
_CLOCK = {"hour": 3600, "minute": 60, "second": 1}
_PATTERN = (
    "^(?P<minus>-)?(?:pt|(?P<period>p))?"
    + "".join(f"(?:(?P<{n}>{_AMOUNT}) ?{unit}[,t]? ?)?" for n, (unit, _) in _UNITS.items())
    + r"(?:\+?(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    + rf" ?(?:(?P<half>[ap])\.?m\.?)?|(?P<bare>{_AMOUNT}))?$"
)


def seconds_in(text: pa.Array) -> np.ndarray:
    """Read tidied text such as `1:30:00`, `1h 30m`, `PT90M` or `2:30 pm`. NaN is anything else."""
    found = pc.extract_regex(text, _PATTERN)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def given(name: str) -> np.ndarray:
        return np.asarray(pc.not_equal(parts[name], "").fill_null(False))

    def amount(name: str) -> np.ndarray:
        return as_floats(pc.if_else(given(name), parts[name], "0"))

    spoken = sum(amount(name) * seconds for name, (_, seconds) in _UNITS.items())
    clock = sum(amount(name) * seconds for name, seconds in _CLOCK.items())
    is_late = np.asarray(pc.equal(parts["half"], "p").fill_null(False))
    clock = np.where(given("half"), clock % 43_200 + 43_200 * is_late, clock)
    # Python and pandas write an hour ago as -1 day and 23 hours.
    sign = np.where(given("minus"), -1, 1)
    total = sign * (spoken + amount("bare")) + np.where(given("days"), 1, sign) * clock
    has_units = np.any([given(name) for name in _UNITS], axis=0)
    # `P1M` is a month, and `P1` a name.
    total[given("period") & ~(given("weeks") | given("days"))] = np.nan
    return np.where((has_units | given("hour")) ^ given("bare"), total, np.nan)


def seconds_of_cells(text: pa.Array) -> np.ndarray:
    """Like `seconds_in`, for cells that recur: each value is read once."""
    encoded = text.dictionary_encode()
    return as_floats(pa.array(seconds_in(encoded.dictionary)).take(encoded.indices))


def read_durations(name: str, column: pd.Series) -> np.ndarray:
    """Return seconds, with NaN for missing cells. A bare number is seconds already."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "iuf":
        return as_floats(cells_of(column))
    text = tidied(cells_of(column))
    seconds = seconds_of_cells(text)
    if (are_odd := np.isnan(seconds) & np.asarray(text.is_valid())).any():
        raise odd_cell(name, "durations", text[int(are_odd.argmax())].as_py())
    return seconds

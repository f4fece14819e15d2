"""What a model remembers of each kind of column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crn_keras.data.values.dates import DAY
from crn_keras.data.values.numbers import PLAIN
from crn_keras.numerics.blocks import is_constant

# Of one column, if each gets a feature, and if each gets a code.
MOST_ONE_HOT, MOST_CODES = 100, 20_000
# The calendar repeats every 400 years. These are the days, from 1970, on which its months start.
MONTH_STARTS = (np.datetime64("1970-01") + np.arange(4801)).astype("datetime64[D]").astype(np.int64)
_MONTH_OF_EACH_DAY = np.repeat(np.arange(4800) % 12, np.diff(MONTH_STARTS)).astype(np.int32)
_NAMES = {
    "weekday": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
    "hour": " ".join(f"{hour}:00" for hour in range(24)),
}
CALENDAR = {part: names.split() for part, names in _NAMES.items()}


class Numeric(NamedTuple):
    """A column that is centred and divided by its standard deviation."""

    name: str
    spelling: str = PLAIN
    mean: float = 0.0
    deviation: float = 1.0
    median: float = 0.0
    flag_missing: bool = False
    unit: str = ""

    def relearned(self, values: np.ndarray) -> Numeric:
        """Return the column with the moments of these values. Without a spread its unit stays."""
        present = values[~np.isnan(values)] if np.isfinite(values).any() else np.zeros(1)
        mean, median = float(present.mean()), float(np.median(present))
        deviation = self.deviation if is_flat(present) else float(present.std())
        return self._replace(mean=mean, deviation=deviation, median=median)


class Categorical(NamedTuple):
    """A column of known values. The empty one stands for missing cells, and None for no cell."""

    name: str
    values: list[Any]

    def relearned(self, codes: np.ndarray) -> Categorical:
        """Return the column with only those values known that occur twice among these codes."""
        counts = np.bincount(codes, minlength=len(self.values) + 1)[1:]
        known = [v if n >= 2 else None for v, n in zip(self.values, counts, strict=True)]
        return self._replace(values=known)


class Vector(NamedTuple):
    """A column of lists. Each of their `size` entries is a `Numeric` of the column's name."""

    name: str
    size: int


class Date(NamedTuple):
    """A column of dates. Their trend is a `Numeric` of the column's name.

    Attributes:
        order: How days that are written in digits begin, if training had such.
        parts: Each part of the `CALENDAR` that varies, with the positions of its known values.
    """

    name: str
    order: str | None
    parts: list[tuple[str, Sequence[int]]]


def calendar_part(part: str, seconds: Any, xp: Any = np) -> Any:
    """Return the position of each time's weekday, month or hour. `seconds` are 64-bit integers."""
    # Runtimes differ on how a negative quotient rounds, and six cycles lead back before year 0.
    seconds = seconds + 6 * MONTH_STARTS[-1] * DAY
    days = seconds // DAY
    if part == "month":
        return xp.take(_MONTH_OF_EACH_DAY, days % len(_MONTH_OF_EACH_DAY))
    # 1970 began on a Thursday.
    return (days + 3) % 7 if part == "weekday" else seconds % DAY // 3600


def is_flat(values: np.ndarray) -> bool:
    return is_constant(values.mean(), np.ptp(values) / 4)

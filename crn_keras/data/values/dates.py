"""Dates and times, as whole seconds since 1970 on the clock of the place where they were noted."""

import contextlib
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.data.values.cells import (
    IS_PIECE,
    as_floats,
    as_text,
    cells_of,
    matches,
    odd_cell,
    tidied,
)
from crn_keras.data.values.durations import seconds_of_cells

DAY = 86_400
# Patterns of a day whose parts are divided by single spaces.
_CLEAR = (
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%d %b %y",
    "%b %d %y",
    "%Y %m",
    "%m %Y",
    "%b %Y",
)
_ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>.*?)"
    r"(?:(?:t|,? +(?:at )?)(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)? ?(?P<half>[ap]\.?m\.?)?"
    r" ?(?:z|[a-z]{3,4})?(?P<zone>[+-]\d\d(?::?\d\d)?)?(?P<year> \d{4})?)?$"
)
_REWRITES = (
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"(\d)(?:st|nd|rd|th)\b(?: of)?", r"\1"),
    (r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r" \1 "),
    ("[-/., 年月日]+", " "),
    ("^ | $", ""),
)


class Dates(NamedTuple):
    """A column's `seconds`, with NaN for missing cells.

    Attributes:
        order: How days that are written in digits begin, if any need that.
        offsets: How many seconds each clock is ahead of UTC, where the cell says so.
    """

    seconds: np.ndarray
    order: str | None = None
    offsets: np.ndarray | float = 0.0


class AmbiguousDatesError(ValueError):
    """Day and month could be either way round."""


def are_dates(text: pa.Array) -> np.ndarray:
    """Return which cells of tidied text are dates, in whichever order makes most of them so."""
    return max((~np.isnan(each) for each in _Spelled(text).readings.values()), key=np.sum)


def read_dates(name: str, column: pd.Series, order: str | None = None) -> Dates:
    """`order` is that of training, if it had one. It decides where the cells leave it open.

    Raises:
        ValueError: A cell is no date. Or a piece of a file contradicts `order`, which may have
            been taken for another piece.
        AmbiguousDatesError: Nothing settles the order.
    """
    if column.dtype.kind == "M":
        clock = _seconds(column.dt.tz_localize(None))
        return Dates(clock, None, clock - _seconds(column))
    text = tidied(cells_of(as_text(column)))
    with contextlib.suppress(pa.ArrowInvalid):
        return Dates(_seconds(pc.utf8_upper(text).cast(pa.timestamp("us")).to_pandas()))
    spelled, missing = _Spelled(text), np.asarray(text.is_null())
    is_bound = order and column.attrs.get(IS_PIECE)
    readings = {key: each for key, each in spelled.readings.items() if key == order or not is_bound}
    fitting = {key: each for key, each in readings.items() if (np.isnan(each) == missing).all()}
    if not fitting:
        best = min(readings.values(), key=lambda each: np.isnan(each).sum())
        odd = as_text(column).iloc[np.argmax(np.isnan(best) != missing)]
        raise odd_cell(name, f"dates, {order}" if is_bound else "dates", odd)
    if not spelled.needs_order.any():
        return Dates(next(iter(fitting.values())), None, spelled.offsets)
    if order not in fitting:
        order = _likeliest_order(name, fitting, text.filter(spelled.needs_order))
    return Dates(fitting[order], order, spelled.offsets)


def _likeliest_order(name: str, fitting: dict[str, np.ndarray], doubtful: pa.Array) -> str:
    spans = {order: np.nanmax(each) - np.nanmin(each) for order, each in fitting.items()}
    # Days that are taken for years spread over decades.
    others = [order for order in fitting if order != "year first"]
    if all(4 * spans.get("year first", np.inf) < spans[order] for order in others):
        return "year first"
    first, last = fitting[others[0]], fitting[others[-1]]
    # No country writes the month first between dots.
    if np.array_equal(first, last, equal_nan=True) or matches(doubtful, r"\d+\.\d+\..*").all():
        return others[0]
    raise AmbiguousDatesError(
        f"In column '{name}' day and month could be either way round, as in "
        f"{doubtful[0].as_py()!r}. Write these ambiguous dates as year-month-day."
    )


class _Spelled:
    """Tidied text, with its seconds under each order. They are NaN where that does not fit."""

    def __init__(self, text: pa.Array) -> None:
        day, clock, half, zone, year = pc.extract_regex(text, _PARTS).flatten()
        days = pc.binary_join_element_wise(day, year, pa.scalar("", day.type)).dictionary_encode()
        clocks = pc.binary_join_element_wise(clock, half, pa.scalar("", day.type))
        since_midnight = seconds_of_cells(pc.replace_substring_regex(clocks, "^$", "0"))
        since_midnight = np.where(since_midnight <= DAY, since_midnight, np.nan)
        zone = pc.replace_substring_regex(zone, r"^\+?(-?\d\d):?(\d\d)?$", r"\1:\2")
        self.offsets = np.nan_to_num(
            seconds_of_cells(pc.replace_substring_regex(zone, ":$", ":00"))
        )

        words = days.dictionary
        for pattern, replacement in _REWRITES:
            words = pc.replace_substring_regex(words, pattern, replacement)
        clear = _parsed(words, _CLEAR, np.full(len(words), np.nan))
        self.needs_order = np.asarray(pa.array(np.isnan(clear)).take(days.indices).fill_null(False))
        self.readings = {
            order: as_floats(pa.array(_parsed(words, patterns, clear)).take(days.indices))
            + since_midnight
            for order, patterns in _ORDERS.items()
        }


def _parsed(words: pa.Array, patterns: tuple[str, ...], so_far: np.ndarray) -> np.ndarray:
    seconds = so_far.copy()
    for pattern in patterns:
        if (left := np.isnan(seconds)).any():
            days = words.filter(left).to_pandas()
            seconds[left] = _seconds(pd.to_datetime(days, format=pattern, errors="coerce"))
    return seconds


def _seconds(times: pd.Series) -> np.ndarray:
    """Those of UTC, if the times have a zone."""
    stamps = pc.floor_temporal(pa.array(times).cast(pa.timestamp("us"), safe=False), unit="second")
    return as_floats(stamps.cast(pa.timestamp("s")).cast(pa.int64()))

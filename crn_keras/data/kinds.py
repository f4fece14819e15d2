"""Telling from a column's cells what kind of values it is meant to hold."""

import contextlib
import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.data.values.cells import are_text, cells_of, distinct_texts, matches, tidied
from crn_keras.data.values.dates import are_dates
from crn_keras.data.values.durations import seconds_in
from crn_keras.data.values.numbers import NumberColumn, plain_numbers
from crn_keras.data.values.vectors import looks_like_lists, read_vectors

_FIRST_VALUES = 1000
_FEW_LEVELS, _FEW_VALUES = 12, 30


class Kind(enum.Enum):
    """`WORDS` are categories, free text or identifiers."""

    NUMBER, DURATION, DATE, VECTOR, WORDS = range(5)


def kind_of(column: pd.Series, is_typed: bool) -> tuple[Kind, str]:
    """Return it even if a few cells are of another kind, with a remark for the user, or none.

    Args:
        column: The cells.
        is_typed: Whether the source tells text from numbers, as a CSV file does not.
    """
    if column.dtype.kind in "Mm":
        return Kind.DATE if column.dtype.kind == "M" else Kind.DURATION, ""
    if column.dtype.kind == "b" or column.dtype == "category":
        return Kind.WORDS, ""
    if column.dtype.kind not in "iuf" and looks_like_lists(column):
        with contextlib.suppress(ValueError):
            if read_vectors("", column.dropna().iloc[:_FIRST_VALUES]).size:
                return Kind.VECTOR, ""
        return Kind.WORDS, " (not lists of equally many numbers)"
    cells = cells_of(column)
    if (numbers := plain_numbers(cells)) is None:
        return _kind_of_text(column)
    if _are_days_in_digits(numbers):
        return Kind.DATE, ""
    is_text = is_typed and pd.api.types.infer_dtype(column) == "string"
    return Kind.WORDS if _are_codes(cells, is_text) else Kind.NUMBER, ""


def _are_days_in_digits(numbers: np.ndarray) -> bool:
    """Such as 20240131."""
    if not len(days := numbers[~np.isnan(numbers)]) or not 19e6 < days.min() <= days.max() < 21e6:
        return False
    distinct = np.unique(days)
    text = pa.array(distinct.astype(int)).cast(pa.string())
    return len(distinct) > _FEW_LEVELS and not (days % 1).any() and bool(are_dates(text).all())


def _are_codes(cells: pa.Array, is_text: bool) -> bool:
    """They are typed as text or have leading zeros, and recur. Text of one length need not."""
    if not are_text(cells):
        return False
    if not matches(tidied(cells[:_FIRST_VALUES]).drop_null(), r"\d+").all():
        return False
    text = tidied(cells)
    values = text.drop_null().unique()
    if not len(values) or not matches(values, r"\d+").all():
        return False
    # A blank among digits is what makes pandas leave numbers as text.
    is_text = is_text and text.null_count == cells.null_count
    if len(values) > len(cells) / 2:
        return is_text and len(pc.utf8_length(values).unique()) == 1
    return is_text or bool(matches(values, r"0\d+").any())


def _kind_of_text(column: pd.Series) -> tuple[Kind, str]:
    places, distinct = distinct_texts(column)
    texts = pd.Series(distinct, dtype="str")
    counts, cells = np.bincount(places), cells_of(texts)
    numbers = NumberColumn("", cells)
    present = ~numbers.missing
    numeric, odd = counts[numbers.looks_numeric].sum(), present & ~numbers.looks_numeric
    if not odd.any():
        return Kind.NUMBER, ""
    if found := _kind_of_times(tidied(cells).drop_null()):
        return found

    rows = counts[present].sum()
    if numeric < rows / 2 or texts[odd].str.lower().isin(["true", "false"]).all():
        return Kind.WORDS, ""
    # Levels such as 2, 3, 4 and "5 or more": few values, and the odd ones recur or are words.
    are_words = rows > 5 * len(texts) and texts[odd].str.fullmatch(r"\D{4,}").all()
    are_levels = len(texts) <= _FEW_LEVELS and (
        counts[odd].min() >= max(3, 0.01 * rows) or are_words
    )
    has_typos = numeric >= 0.9 * rows or counts[odd].sum() <= 2
    if has_typos and not (are_levels or (numbers.unit and len(texts) <= _FEW_VALUES)):
        return Kind.NUMBER, ""
    commonest = texts[odd].iloc[counts[odd].argmax()]
    return Kind.WORDS, f" (not numbers, because of cells such as {commonest!r})"


def _kind_of_times(values: pa.Array) -> tuple[Kind, str] | None:
    """Take distinct, tidied text. Return None unless nearly all are dates, or durations."""
    first = values[:_FIRST_VALUES]
    if matches(first, r"\D*|-?[\d.]{1,7}").mean() >= 0.5:
        return None
    tests = {Kind.DATE: are_dates, Kind.DURATION: lambda text: ~np.isnan(seconds_in(text))}
    for kind, fit in tests.items():
        if fit(first).mean() >= 0.9:
            if (fits := fit(values)).all():
                return kind, ""
            odd = values[int(fits.argmin())].as_py()
            return Kind.WORDS, f" (not {kind.name.lower()}s, because of cells such as {odd!r})"
    return None

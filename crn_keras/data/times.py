"""A column of times, as an order of the rows."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from crn_keras.data.columns import as_text, cells_of, read_numbers


def time_order(name: str, column: pd.Series) -> np.ndarray:
    """Return each row's rank in time, from numbers or from dates that are all spelled alike.

    Raises:
        ValueError: A cell is missing or no time, or day and month could be either way round.
    """
    if column.dtype.kind in "Mm":
        readings = [column]
    else:
        try:
            readings = [pd.Series(read_numbers(name, cells_of(column), ())[0])]
        except ValueError:
            readings = _as_dates(as_text(column))
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        row = int(np.argmax(min(readings, key=lambda reading: reading.isna().sum()).isna()))
        raise ValueError(
            f"Every row needs a time, but column '{name}' holds {as_text(column).iloc[row]!r}."
        )
    first, *others = (reading.rank(method="dense").to_numpy(int) for reading in whole)
    if any((other != first).any() for other in others):
        raise ValueError(
            f"In column '{name}' day and month could be either way round, as in "
            f"{as_text(column).iloc[0]!r}. Write the dates as year-month-day."
        )
    return first


def _as_dates(text: pd.Series) -> list[pd.Series]:
    """Return the ISO reading, or else one for each spelling that the first cells could have."""
    iso = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if iso.notna().any():
        return [iso]
    with warnings.catch_warnings(action="ignore"):
        cells = text.unique()[:20]
        spellings = {guess_datetime_format(c, first) for c in cells for first in (False, True)}
    spellings = spellings - {None} or {"%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y"}
    return [pd.to_datetime(text, format=each, errors="coerce", utc=True) for each in spellings]

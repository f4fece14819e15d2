"""A column of times, as an order of the rows."""

import numpy as np
import pandas as pd

from crn_keras.data.kinds import Kind, kind_of
from crn_keras.data.values.cells import as_text, cells_of
from crn_keras.data.values.dates import read_dates
from crn_keras.data.values.durations import read_durations
from crn_keras.data.values.numbers import plain_numbers, read_numbers


def time_order(name: str, column: pd.Series) -> np.ndarray:
    """Return each row's rank in time, from numbers, durations or dates.

    Raises:
        ValueError: A cell is missing or no time, or day and month could be either way round.
    """
    kind = kind_of(column, is_typed=False)[0]
    if kind is Kind.DURATION:
        times = read_durations(name, column)
    elif kind is Kind.NUMBER or plain_numbers(cells_of(column)) is not None:
        times = read_numbers({name: cells_of(column)}, {})[name][0]
    else:
        dates = read_dates(name, column)
        times = dates.seconds - dates.offsets
    if np.isnan(times).any():
        odd = as_text(column).iloc[np.isnan(times).argmax()]
        raise ValueError(f"Every row needs a time, but column '{name}' holds {odd!r}.")
    return np.unique(times, return_inverse=True)[1]

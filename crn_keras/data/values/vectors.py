"""Columns whose cells are lists of numbers, such as embeddings."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.data.values.cells import as_floats, cells_of, tidied
from crn_keras.data.values.numbers import checked_range

_LISTS = list, tuple, np.ndarray


def read_vectors(name: str, column: pd.Series, size: int | None = None) -> np.ndarray:
    """Return a matrix, with NaN for missing cells. Text is read as `[1, 2]` or `[1 2]`.

    Raises:
        ValueError: A cell is no list of numbers, or its length is not that of the others or `size`.
    """
    try:
        lists = _as_lists(column)
        entries = as_floats(lists.flatten())
    except (pa.ArrowException, TypeError) as error:
        raise ValueError(f"Expected lists of numbers in column '{name}': {error}") from None
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    size = size or int(lengths.max())
    if (wrong := (lengths != size) & (lengths > 0)).any():
        raise ValueError(
            f"Column '{name}' holds lists of {size} numbers and of {lengths[wrong][0]}."
        )
    matrix = np.full((len(column), size), np.nan)
    matrix[lengths > 0] = entries.reshape(np.count_nonzero(lengths), size)
    return checked_range(name, matrix)


def _as_lists(column: pd.Series) -> pa.Array:
    present = column.dropna()
    if len(present) and isinstance(present.iloc[0], _LISTS):
        return pa.array(column.to_numpy(object), from_pandas=True)
    text = tidied(cells_of(column).cast(pa.large_string()))
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"^\[|\]$", ""))
    return pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"\s*,\s*|\s+")


def looks_like_lists(column: pd.Series) -> bool:
    first = column.iloc[:1000].dropna()
    texts = first.map(lambda cell: cell[:1] if isinstance(cell, str) else "")
    return bool(first.map(lambda cell: isinstance(cell, _LISTS)).any() or (texts == "[").any())

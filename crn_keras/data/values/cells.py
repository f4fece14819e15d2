"""A column's cells, as Arrow's arrays or as text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.plumbing.spellings import MISSING

# Set in the `attrs` of a chunk that is not all of its file.
IS_PIECE = "is_piece"
_MISSING = pa.array(MISSING, pa.large_string())


def cells_of(column: pd.Series) -> pa.Array:
    """Return a column as numbers if it has a numeric type, and otherwise as text."""
    if not (column.dtype.kind in "iuf" or isinstance(column.dtype, pd.StringDtype)):
        column = column.astype("str")
    cells = pa.array(column, from_pandas=True)
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def are_text(cells: pa.Array) -> bool:
    return not pa.types.is_primitive(cells.type)


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as trimmed text, with missing ones empty and whole floats as integers."""
    text = column.astype("str").fillna("").str.strip()
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def distinct_texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's place among the column's values, and those as `as_text` gives them."""
    if not isinstance(column.dtype, pd.StringDtype) and column.dtype != object:
        places, values = column.factorize(use_na_sentinel=False)
        return places, as_text(pd.Series(values)).tolist()
    cells = cells_of(column).dictionary_encode(null_encoding="encode")
    return np.asarray(cells.indices), [
        (text or "").strip() for text in cells.dictionary.to_pylist()
    ]


def tidied(cells: pa.Array) -> pa.Array:
    """Return text trimmed and in lower case, with nulls for all that stands for a missing cell."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(text, _MISSING), None, text)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return which cells are wholly of that pattern. A null is not."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False))


def holds(cells: pa.Array, character: bytes) -> bool:
    """Return False only if no cell has that character. It is far quicker than a search of each."""
    return character in cells.buffers()[2].to_pybytes()


def as_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def odd_cell(name: str, kind: str, cell: object) -> ValueError:
    return ValueError(
        f"Column '{name}' holds {kind}, but also {cell!r:.60}. Correct or empty that cell; for "
        "training, the column can also go in --categorical or --ignore."
    )

"""A table that is too large to hold, and is read again whenever its cells are needed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data.readers.tables import named
from crn_keras.plumbing.arguments import column_named, find_name

_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 2**23


class StreamedTable:
    """Some rows of a table on disk.

    Args:
        read: Yields the whole table in chunks, the same each time.
        rows: The positions of the rows, ascending.
        width: The number of values in a row.
    """

    def __init__(
        self, read: Callable[[], Iterator[pd.DataFrame]], rows: np.ndarray, width: int
    ) -> None:
        self._read, self._rows, self.width = read, rows, width

    def __len__(self) -> int:
        return len(self._rows)

    def subset(self, rows: np.ndarray) -> StreamedTable:
        return StreamedTable(self._read, self._rows[rows], self.width)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the rows in order."""
        start = 0
        for chunk in self._read():
            first, last = np.searchsorted(self._rows, [start, start + len(chunk)])
            if last > first:
                yield (
                    chunk
                    if last - first == len(chunk)
                    else chunk.iloc[self._rows[first:last] - start]
                )
            if last == len(self):
                return
            start += len(chunk)
        raise ValueError("The table has become shorter since it was first read.")

    def load(self) -> pd.DataFrame:
        return pd.concat(self.chunks())


def pieces_of(x: pd.DataFrame | StreamedTable) -> Iterator[pd.DataFrame]:
    return x.chunks() if isinstance(x, StreamedTable) else iter([x])


def sample_of(x: Any) -> tuple[Any, np.ndarray | slice]:
    """Return rows that are in memory, and their positions. Of a streamed table they are random."""
    if not isinstance(x, StreamedTable):
        return x, slice(None)
    size = min(len(x), _SAMPLE_ROWS, _SAMPLE_CELLS // x.width)
    rows = np.sort(np.random.default_rng(0).choice(len(x), size, False))
    return x.subset(rows).load(), rows


def column_of(x: Any, name: str, *, needed: bool = True) -> pd.Series | None:
    """Return a table's column by its name. Unless it is `needed`, the table may lack it."""
    if not isinstance(x, pd.DataFrame | StreamedTable):
        raise ValueError(f"There is no column '{name}', since the data are no table.")
    parts = []
    for chunk in map(named, pieces_of(x)):
        if not (needed or find_name(name, list(chunk))):
            return None
        parts.append(chunk[column_named(name, list(chunk))])
    return pd.concat(parts)

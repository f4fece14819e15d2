"""A table that is too large to hold, and is read again whenever its cells are needed."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 2**23


class StreamedTable:
    """Some rows of a table on disk.

    Args:
        read: Yields the whole table in chunks, the same each time.
        rows: The positions of the rows, ascending.
        width: The number of columns.
    """

    def __init__(
        self, read: Callable[[], Iterator[pd.DataFrame]], rows: np.ndarray, width: int
    ) -> None:
        self._read, self._rows, self._width = read, rows, width

    def __len__(self) -> int:
        return len(self._rows)

    def subset(self, rows: np.ndarray) -> StreamedTable:
        return StreamedTable(self._read, self._rows[rows], self._width)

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

    def sample(self) -> pd.DataFrame:
        """Return random rows from all over the table, as many as are easily held."""
        size = min(len(self), _SAMPLE_ROWS, _SAMPLE_CELLS // self._width)
        return self.subset(np.sort(np.random.default_rng(0).choice(len(self), size, False))).load()

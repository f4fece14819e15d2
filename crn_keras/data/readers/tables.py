"""What every reader of tables returns."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that can be read again and again.

    Attributes:
        read: Yields it in chunks. Their index counts rows from 1 below the header, empty ones too.
        has_header: Whether the columns' names came from the file.
        is_large: Whether it is too large to hold.
        default_label: The label column, if the format has a convention.
    """

    read: Callable[[], Iterator[pd.DataFrame]]
    has_header: bool = True
    is_large: bool = False
    default_label: str | None = None

    @classmethod
    def held(cls, rows: pd.DataFrame, **options: Any) -> Table:
        """Return a table that is in memory, and whose rows are numbered already."""
        return cls(lambda: iter([named(rows)] if len(rows) else []), **options)


def numbered(chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Number rows of which none is left out."""
    start = 1
    for chunk in chunks:
        yield named(chunk).set_axis(range(start, start := start + len(chunk)))


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with unique names, and dense."""
    rows = rows.set_axis(unique_names(rows.columns), axis=1)
    sparse = [name for name, kind in rows.dtypes.items() if isinstance(kind, pd.SparseDtype)]
    return (
        rows.assign(**{name: rows[name].sparse.to_dense() for name in sparse}) if sparse else rows
    )


def unique_names(names: Iterable) -> list[str]:
    """Trim the names, name the blank ones by position and number the repeated ones."""
    unique: dict[str, None] = {}
    for position, name in enumerate(str(name).strip() for name in names):
        name = name or f"unnamed_{position}"
        choices = itertools.chain([name], (f"{name}.{n}" for n in itertools.count(1)))
        unique[next(choice for choice in choices if choice not in unique)] = None
    return list(unique)

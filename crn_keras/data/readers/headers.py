"""Where a table starts in a sheet or a text file, and what its columns are called."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from crn_keras.data import limits
from crn_keras.data.examples import Layout
from crn_keras.data.readers.tables import unique_names
from crn_keras.data.values.numbers import NumberColumn
from crn_keras.plumbing.arguments import find_name

HEAD_ROWS = 300
_COLUMNS_LOOKED_AT = 200

Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """`start` is the position of the table's first row, which holds the names if it `is_given`."""

    start: int
    is_given: bool
    names: list[str]


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Rows, label: str | None, known: Layout | None) -> Header:
    """Look at the first rows that are not empty, all of one width.

    Args:
        rows: Their cells. A title fills fewer of them than the table's rows do.
        label: The label column as the user gave it, which helps to find the header.
        known: The layout of the training file, if this is a later one.
    """
    limits.refuse_above(limits.MAX_COLUMNS, len(rows[0]), "columns")
    fullest = max(map(filled, rows[:20]))
    start = next(i for i, row in enumerate(rows) if filled(row) > min(fullest / 2, fullest - 1))
    if not _starts_with_names(rows[start:], label, known):
        return Header(start, False, _positional_names(len(rows[0]), known))
    if start == len(rows) - 1:
        raise ValueError("it has a header but no rows")
    return Header(start, True, unique_names(rows[start]))


def _starts_with_names(rows: Rows, label: str | None, known: Layout | None) -> bool:
    first = [cell.strip() for cell in rows[0]]
    if known and any(find_name(name, first) for name in known.columns[:_COLUMNS_LOOKED_AT]):
        return True
    if label and not label.lstrip("-").isdigit() and find_name(label, first):
        return True
    if len(first) > 2 and first[:-1] == [str(position) for position in range(len(first) - 1)]:
        return True
    recurs = False
    for name, *body in itertools.islice(zip(*rows, strict=True), _COLUMNS_LOOKED_AT):
        column = NumberColumn("", pa.array([name, *body]))
        is_like_a_number = column.looks_numeric | column.missing
        holds_numbers = column.looks_numeric[1:].any() and is_like_a_number[1:].mean() > 0.9
        if holds_numbers and not is_like_a_number[0]:
            return True
        recurs = recurs or column.looks_numeric[0] or name in body
    return not recurs


def _positional_names(count: int, known: Layout | None) -> list[str]:
    if not known or not known.columns:
        return [f"column_{position}" for position in range(count)]
    features = [name for name in known.columns if name != known.label]
    if known.has_header:
        raise ValueError(
            f"it has no header, and the model finds its columns by name: {features[:10]}"
        )
    if count not in (len(features), len(known.columns)):
        raise ValueError(
            f"it has {count} columns; expected {len(features)}, or one more for the label"
        )
    return features if count == len(features) else list(known.columns)

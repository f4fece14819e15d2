"""CSV and its relatives, read as text so that no cell is changed."""

import csv
import gzip
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from crn_keras.data import limits
from crn_keras.data.examples import Layout
from crn_keras.data.numbers import NumberColumn
from crn_keras.plumbing.arguments import find_name

_SEPARATORS = ("\t", ";", "|", ",", " ")
_HEAD_CHARACTERS = 2**21
_HEAD_ROWS = 300


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int


def open_text(path: Path, encoding: str, newline: str | None) -> Any:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(
        path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline=newline
    )


def head_of(path: Path, encoding: str) -> str:
    """Return the first whole lines of a text file."""
    with open_text(path, encoding, newline="") as file:
        text = file.read(_HEAD_CHARACTERS)
        text += file.readline(_HEAD_CHARACTERS)
    if "\0" in text:
        raise UnicodeError("it holds NUL bytes, as UTF-16 and binary files do")
    return text


def read_delimited(
    path: Path, encoding: str, label: str | None, known: Layout | None
) -> tuple[Callable[[], Iterator[pd.DataFrame]], bool]:
    """Return a function that reads the file's rows in chunks, and whether it has a header.

    Args:
        path: The file, perhaps gzipped.
        encoding: Its text encoding.
        label: The label column as the user gave it, which helps to find the header.
        known: The layout of the training file, if this is a later one.
    """
    separator, rows = _find_table(head_of(path, encoding), known)
    limits.refuse_above(limits.MAX_COLUMNS, len(rows[0].cells), "columns")
    has_header = _has_header(rows, label, known)
    if has_header:
        names = unique_names(rows[0].cells)
    else:
        names = _positional_names(len(rows[0].cells), known)
    skipped = rows[0].next_line if has_header else rows[0].first_line
    if has_header and len(rows) == 1:
        raise ValueError("it has a header but no rows")
    return lambda: _chunks(path, encoding, separator, skipped, names), has_header


def unique_names(names: list) -> list[str]:
    """Trim the names, name the blank ones by position and number the repeated ones."""
    unique: dict[str, None] = {}
    for position, name in enumerate(str(name).strip() for name in names):
        name = name or f"unnamed_{position}"
        numbered = itertools.chain([name], (f"{name}.{n}" for n in itertools.count(1)))
        unique[next(candidate for candidate in numbered if candidate not in unique)] = None
    return list(unique)


def _find_table(text: str, known: Layout | None) -> tuple[str, list[_Row]]:
    """Return the separator, and the rows from the table's first, below any title."""
    best: tuple[tuple, str, list[_Row]] | None = None
    for separator in _SEPARATORS:
        rows = _split(text, separator)
        if not rows:
            continue
        # A title has no separator, or only empty cells after it.
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        regular = count >= 0.5 * len(rows)
        rank = (regular, separator != " ", count if regular else 0)
        if best is None or rank > best[0]:
            best = (
                rank,
                separator,
                [row for row in rows if len(row.cells) == (width if regular else 1)],
            )
    if best is None:
        raise ValueError("it is empty")
    (regular, *_), separator, rows = best
    if not rows or not (regular or (known and len(known.columns) == 2)):
        raise ValueError("no comma, semicolon, tab, bar or single space divides its rows evenly")
    fullest = max(map(_filled, rows[:20]))
    start = next(i for i, row in enumerate(rows) if _filled(row) > min(fullest / 2, fullest - 1))
    return separator, rows[start:]


def _split(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows, line = [], 0
    try:
        for cells in itertools.islice(reader, _HEAD_ROWS):
            rows.append(_Row(cells, line, reader.line_num))
            line = reader.line_num
    except csv.Error:
        pass  # A wrong separator can make one huge field; the rows so far are enough to rank it.
    return [row for row in rows if _filled(row)]


def _filled(row: _Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _has_header(rows: list[_Row], label: str | None, known: Layout | None) -> bool:
    first = [cell.strip() for cell in rows[0].cells]
    if known and known.columns and any(find_name(name, first) for name in known.columns[:200]):
        return True
    if label and not label.lstrip("-").isdigit() and find_name(label, first):
        return True
    if len(first) > 2 and first[:-1] == [str(position) for position in range(len(first) - 1)]:
        return True
    recurs = False
    for name, *body in itertools.islice(zip(*(row.cells for row in rows), strict=True), 200):
        column = NumberColumn("", pa.array([name, *body]))
        numeric, missing = column.looks_numeric, column.missing
        if (
            numeric[1:].any()
            and (numeric | missing)[1:].mean() > 0.9
            and not (numeric | missing)[0]
        ):
            return True
        recurs = recurs or numeric[0] or name in body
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


def _chunks(
    path: Path, encoding: str, separator: str, skipped: int, names: list[str]
) -> Iterator[pd.DataFrame]:
    reader = pyarrow.csv.open_csv(
        pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None),
        pyarrow.csv.ReadOptions(
            skip_rows=skipped,
            column_names=names,
            encoding=encoding,
            block_size=2**20 + 256 * len(names),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f" \t\x1a{separator}") else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    for batch in reader:
        chunk = batch.to_pandas()
        # Spreadsheets save an empty row as separators alone.
        blank = chunk[chunk.iloc[:, 0].str.strip() == ""]
        if len(blank):
            chunk = chunk.drop(
                blank.index[blank.apply(lambda cells: cells.str.strip() == "").all(axis=1)]
            )
        if len(chunk):
            yield chunk

"""CSV and its relatives, read as text so that no cell is changed."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crn_keras.data import limits
from crn_keras.data.examples import Layout
from crn_keras.data.readers.headers import HEAD_ROWS, filled, find_header
from crn_keras.data.readers.tables import Table
from crn_keras.data.readers.text_files import TextFile
from crn_keras.data.values.cells import holds
from crn_keras.plumbing.arguments import find_name

_SEPARATORS = ("\t", ";", "|", ",", " ")
# Arrow reads many blocks ahead, so they are small. A chunk joins them, since each of its
# columns has a fixed cost later.
_BLOCK_BYTES, _CHUNK_ROWS, _CHUNK_BYTES = 2**20, 2**15, 2**26
# Fewer commas could line up by chance in a cell of prose.
_SEPARATORS_OF_SWALLOWED_ROWS = 4


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int


class _Dialect(NamedTuple):
    separator: str
    has_quotes: bool
    skipped_lines: int
    names: list[str]


def read_delimited(file: TextFile, label: str | None, known: Layout | None) -> Table:
    """The other arguments are those of `find_header`."""
    head = file.head()
    separator, rows = _divided(head, known)
    width = len(rows[0].cells)
    has_quotes = not _has_stray_quotes(head, separator, width)
    if not has_quotes:
        rows = [row for row in _split(head, separator, has_quotes) if len(row.cells) == width]
    header = find_header([row.cells for row in rows], label, known)
    first = rows[header.start]
    skipped = first.next_line if header.is_given else first.first_line
    dialect = _Dialect(separator, has_quotes, skipped, header.names)
    # Cells are held as text, which takes twice the file's size.
    is_large = 2 * file.size > limits.STREAMED_FROM_BYTES
    return Table(lambda: _chunks(file, dialect), header.is_given, is_large)


def _divided(text: str, known: Layout | None) -> tuple[str, list[_Row]]:
    """Return the separator, and the first rows that it divides as it does most."""
    if not (by_commas := _split(text, ",")):
        raise ValueError("it is empty")
    if known and len(by_commas[0].cells) == 1 and find_name(by_commas[0].cells[0], known.columns):
        return ",", [row for row in by_commas if len(row.cells) == 1]

    def ranked(separator: str) -> tuple[tuple, str, list[_Row]]:
        rows = _split(text, separator)
        # A title has no separator, or only empty cells after it.
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        if not count or count < len(rows) / 2:
            width, count = 1, 0
        rank = count > 0, separator != " ", count
        return rank, separator, [row for row in rows if len(row.cells) == width]

    (is_regular, *_), separator, rows = max(map(ranked, _SEPARATORS), key=lambda found: found[0])
    if not rows or not (is_regular or (known and len(known.columns) == 2)):
        raise ValueError("no comma, semicolon, tab, bar or single space divides its rows evenly")
    return separator, rows


def _split(text: str, separator: str, has_quotes: bool = True) -> list[_Row]:
    """Return the first rows that are not empty."""
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, quoting=quoting)
    rows, line = [], 0
    # A wrong separator can make one huge field; the rows so far are enough to rank it.
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if filled(cells):
                rows.append(_Row(cells, line, reader.line_num))
            line = reader.line_num
            if len(rows) == HEAD_ROWS:
                break
    return rows


def _has_stray_quotes(text: str, separator: str, width: int) -> bool:
    """Whether a quote opens a cell and runs on, though each line is a whole row as it stands."""
    lines = [line for line in re.split("[\r\n]+", text) if line.strip(f" {separator}")]
    lines = list(itertools.dropwhile(lambda line: line.count(separator) != width - 1, lines))
    if width == 1 or not lines or any(line.count(separator) != width - 1 for line in lines):
        return False
    return any(
        len(list(csv.reader([line, "more"], delimiter=separator))) == 1
        for line in lines
        if line.count('"') % 2
    )


def _chunks(file: TextFile, dialect: _Dialect) -> Iterator[pd.DataFrame]:
    # Lines of spaces, or of too few separators, by their numbers below the header.
    passed_over: list[int] = []

    def on_invalid(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t\x1a{dialect.separator}"):
            return "error"
        passed_over.append(row.number - dialect.skipped_lines)
        return "skip"

    reader = pyarrow.csv.open_csv(
        file.bytes(),
        pyarrow.csv.ReadOptions(
            # With threads, an invalid row has no number.
            use_threads=False,
            skip_rows=dialect.skipped_lines,
            column_names=dialect.names,
            encoding=file.encoding,
            block_size=_BLOCK_BYTES + 256 * len(dialect.names),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.has_quotes and '"',
            newlines_in_values=dialect.has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=on_invalid,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(dialect.names, pa.large_string())),
    )
    done = 0
    for batch in _joined(reader):
        numbers = 1 + np.arange(done, done := done + len(batch))
        rows_before = np.array(passed_over, int) - np.arange(len(passed_over))
        numbers += np.searchsorted(rows_before, numbers, side="right")
        _refuse_swallowed_rows(batch, numbers, dialect)
        kept = ~_are_empty(batch)
        if kept.any():
            yield (batch if kept.all() else batch.filter(kept)).to_pandas().set_axis(numbers[kept])


def _joined(blocks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, rows, size = [], 0, 0
    for block in blocks:
        held.append(block)
        rows, size = rows + len(block), size + block.get_total_buffer_size()
        if rows >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
            joined, held, rows, size = pa.concat_batches(held), [], 0, 0
            yield joined
    if held:
        yield pa.concat_batches(held)


def _are_empty(batch: pa.RecordBatch) -> np.ndarray:
    """Spreadsheets save an empty row as separators alone."""
    empty = np.ones(len(batch), bool)
    for cells in batch.columns:
        empty &= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0
        if not empty.any():
            break
    return empty


def _refuse_swallowed_rows(batch: pa.RecordBatch, numbers: np.ndarray, dialect: _Dialect) -> None:
    """A stray quote makes one cell of all the lines up to the next."""
    for position, cells in enumerate(batch.columns):
        if not (holds(cells, b"\n") or holds(cells, b"\r")):
            continue
        for row in np.flatnonzero(pc.match_substring_regex(cells, "[\r\n]")):
            if _is_rows(cells[row].as_py(), position, dialect):
                raise ValueError(
                    f"a quote in line {dialect.skipped_lines + numbers[row]} takes the lines "
                    f"after it into one cell of '{dialect.names[position]}'. Remove that quote"
                )


def _is_rows(cell: str, position: int, dialect: _Dialect) -> bool:
    separator, gaps = re.escape(dialect.separator), len(dialect.names) - 1
    lines = [line for line in re.split("[\r\n]+", cell) if line]
    counts = np.array([len(re.findall(f"{separator}(?! )", line)) for line in lines])
    expected = [gaps - position, *[gaps] * (len(lines) - 2), position]
    is_enough = counts.sum() >= (1 if dialect.separator == "\t" else _SEPARATORS_OF_SWALLOWED_ROWS)
    return len(lines) > 1 and is_enough and np.mean(counts == expected) > 0.6

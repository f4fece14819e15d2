"""Weka's ARFF, dense or sparse. SciPy's reader takes neither sparse rows nor strings."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.readers.tables import Table, numbered
from crn_keras.data.readers.text_files import TextFile

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)")
_BEFORE_A_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%]|(?<=\S)%)*+")
# In a sparse row a quoted value follows its index.
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})(?=\s*(?:,|$))|[^,]*)\s*(?:,|$)")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_WEIGHT = re.compile(r",\s*\{[\d.]+\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d"}
_JAVA_DATE |= {"HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"}
_JAVA_DATE |= {"M": "%m", "d": "%d", "H": "%H", "h": "%I", "EEE": "%a"}


class _Attribute(NamedTuple):
    """`detail` is the list of a nominal's levels, or a date's pattern."""

    name: str
    kind: str
    detail: Any = None

    def column(self, rows: list[int], cells: list[str | None], count: int) -> Any:
        """Return it typed. What a sparse row leaves out is 0, or the first level."""
        if self.kind == "numeric":
            numbers = np.zeros(count)
            try:
                numbers[rows] = np.array([cell or "nan" for cell in cells], float)
            except ValueError as error:
                raise ValueError(f"the attribute '{self.name}' is numeric: {error}") from None
            return numbers
        texts = np.full(count, self.detail[0] if self.kind == "nominal" else None, object)
        texts[rows] = cells
        if self.kind == "date" and self.detail:
            return pd.to_datetime(texts, format=self.detail)
        return pd.Categorical(texts) if self.kind == "nominal" else pd.array(texts, "str")


def read_arff(file: TextFile) -> Table:
    with file.open() as text:
        lines = ((n, line) for n, line in enumerate(map(_without_comment, text), 1) if line)
        attributes = list(_attributes(lines))
        limits.refuse_above(limits.MAX_COLUMNS, len(attributes), "columns")
        columns: list[tuple[list, list]] = [([], []) for _ in attributes]
        count = 0
        for count, (number, line) in enumerate(lines, 1):
            for position, cell in _row(line, number, len(attributes)):
                columns[position][0].append(count - 1)
                columns[position][1].append(None if cell == "?" else _unquoted(cell))
    limits.refuse_above(limits.MAX_SPARSE_CELLS, count * len(attributes), "cells")
    typed = (a.column(*given, count) for a, given in zip(attributes, columns, strict=True))
    table = pd.DataFrame(dict(enumerate(typed))).set_axis([a.name for a in attributes], axis=1)
    return Table.held(next(numbered([table])), default_label="-1")


def _attributes(lines: Iterator[tuple[int, str]]) -> Iterator[_Attribute]:
    for number, line in lines:
        if line.lower().startswith("@data"):
            return
        if not (found := _ATTRIBUTE.fullmatch(line)):
            continue
        name, (kind, *pattern) = _unquoted(found[1]), found[2].split(None, 1)
        if kind.startswith("{"):
            yield _Attribute(name, "nominal", [*map(_unquoted, _cells(found[2].strip("{ }")))])
        elif kind.lower().startswith(("numeric", "real", "integer")):
            yield _Attribute(name, "numeric")
        elif kind.lower() in ("string", "date"):
            yield _Attribute(name, kind.lower(), pattern and _date_format(_unquoted(pattern[0])))
        else:
            raise ValueError(f"line {number} declares '{name}' as {kind}, which is not read")
    raise ValueError("it is not a whole ARFF file: there is no @data")


def _date_format(java: str) -> str:
    """Java repeats a letter for each field, and quotes other letters."""
    return re.sub(
        r"'([^']*)'|([a-zA-Z])\2*", lambda found: found[1] or _JAVA_DATE.get(found[0], "%z"), java
    )


def _row(line: str, number: int, width: int) -> list[tuple[int, str]]:
    """Return each cell with its attribute's position."""
    line = _WEIGHT.sub("", line) if line.endswith("}") else line
    if line.startswith("{"):
        pairs = [cell.split(None, 1) for cell in _cells(line.strip("{ }")) if cell]
        if all(len(pair) == 2 and pair[0].isdecimal() and int(pair[0]) < width for pair in pairs):
            return [(int(position), cell) for position, cell in pairs]
        raise ValueError(f"line {number} is not a list of indices below {width} and their values")
    cells = _cells(line)
    # Weka also divides by spaces and tabs.
    cells = _WORD.findall(line) if len(cells) == 1 < width else cells
    if len(cells) < width or any(cells[width:]):
        raise ValueError(f"line {number} has {len(cells)} values for {width} attributes")
    return list(enumerate(cells[:width]))


def _cells(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells = [cell.strip() for cell in _CELL.findall(text)]
    return cells if text.endswith(",") else cells[:-1]


def _without_comment(line: str) -> str:
    found = _BEFORE_A_COMMENT.match(line) if "%" in line else None
    return (found[0] if found else line).strip()


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] != cell[-1] or cell[0] not in "'\"":
        return cell
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), cell[1:-1])

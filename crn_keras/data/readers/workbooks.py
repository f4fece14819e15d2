"""Excel and OpenDocument workbooks."""

import functools
import itertools
import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import python_calamine as calamine

from crn_keras.data import limits
from crn_keras.data.examples import Layout
from crn_keras.data.labels import USUAL_NAMES
from crn_keras.data.readers.headers import HEAD_ROWS, find_header
from crn_keras.data.readers.tables import Table
from crn_keras.plumbing.arguments import find_name

logger = logging.getLogger(__name__)

SUFFIXES = (".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def read_workbook(path: Path, sheet: str | None, label: str | None, known: Layout | None) -> Table:
    """Read the named sheet, or else the first that has the columns sought, or any cells."""
    _refuse_huge(path)
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        chosen = _named_sheet(book, sheet) if sheet else _likeliest_sheet(book, label, known)
        limits.refuse_above(limits.MAX_SHEET_CELLS, chosen.height * chosen.width, "cells")
        rows = chosen.to_python(empty_as_none=True)
    except calamine.CalamineError as error:
        raise ValueError(f"it is not a workbook that can be opened ({error})") from error
    return _table_in(rows, label, known)


def _refuse_huge(path: Path) -> None:
    size = packed = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.refuse_bomb(packed, size)
            limits.refuse_above(limits.MAX_WORKBOOK_BYTES, size, "bytes once unpacked")
            # Reading a member also checks that it holds no more than it claims to.
            for member in archive.infolist():
                with archive.open(member) as part:
                    limits.refuse_above(limits.MAX_SHEET_CELLS, _cells_spanned(part), "cells")
    limits.refuse_above(limits.MAX_WORKBOOK_BYTES, size, "bytes")


def _cells_spanned(part: IO[bytes]) -> int:
    """Calamine would allocate all from the first cell of an .xlsx sheet to the farthest."""
    rows = columns = 0
    while text := part.read(2**22):
        cells = _FILLED_CELL.findall(text)
        rows = max(rows, int(cells[-1][1]) if cells else 0)
        for letters in {letters for letters, _ in cells}:
            columns = max(columns, functools.reduce(lambda n, c: 26 * n + c - 64, letters, 0))
    return rows * columns


def _named_sheet(book: Any, name: str) -> Any:
    names = book.sheet_names
    by_position = {str(position): each for position, each in enumerate(names)}
    if (found := find_name(name, names) or by_position.get(name)) is None:
        raise ValueError(f"it has no sheet {name!r}. Give a position from 0, or one of: {names}")
    return book.get_sheet_by_name(found, load_merged_cells=False)


def _likeliest_sheet(book: Any, label: str | None, known: Layout | None) -> Any:
    sought = known.columns if known else (label,) if label else USUAL_NAMES
    chosen = None
    for sheet in _filled_sheets(book):
        first = {str(cell).strip() for row in sheet.to_python(nrows=20) for cell in row}
        if any(find_name(name, first) for name in sought[:20]):
            chosen = sheet
            break
        chosen = chosen or sheet
    if chosen is None:
        raise ValueError("it is empty")
    if len(book.sheet_names) > 1:
        logger.info(
            "Reading the sheet '%s'; --sheet takes any of %s", chosen.name, book.sheet_names
        )
    return chosen


def _filled_sheets(book: Any) -> Iterator[Any]:
    for about in book.sheets_metadata:
        is_shown = about.visible == calamine.SheetVisibleEnum.Visible
        has_cells = about.typ == calamine.SheetTypeEnum.WorkSheet
        if is_shown and has_cells and (sheet := _named_sheet(book, about.name)).height:
            yield sheet


def _table_in(rows: list[list], label: str | None, known: Layout | None) -> Table:
    places = [place for place, row in enumerate(rows) if _has_values(row)]
    if not places:
        raise ValueError("its sheet is empty")
    head = [[*map(_as_text, rows[place])] for place in itertools.islice(places, HEAD_ROWS)]
    header = find_header(head, label, known)
    above = places[header.start] - (not header.is_given)
    body = places[header.start + header.is_given :]
    table = pd.DataFrame([rows[place] for place in body], [place - above for place in body])
    table.columns = header.names
    # Beside text, a sheet's 807.0 would pass for a number with a decimal point.
    for name in table.columns[table.dtypes == np.object_]:
        table[name] = table[name].map(_as_text, na_action="ignore").astype(object)
    # A title may stand further out than the table does.
    is_used = table.notna().any().to_numpy() | [*map(bool, head[header.start])]
    return Table.held(table.loc[:, is_used], has_header=header.is_given)


def _has_values(row: list) -> bool:
    return row.count(None) < len(row) and any(map(_as_text, row))


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()

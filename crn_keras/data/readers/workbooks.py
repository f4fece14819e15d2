"""Excel and OpenDocument workbooks."""

import itertools
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import python_calamine as calamine

from crn_keras.data import limits
from crn_keras.data.examples import Layout
from crn_keras.data.labels import USUAL_NAMES
from crn_keras.data.readers.headers import HEAD_ROWS, filled, find_header
from crn_keras.data.readers.tables import Table
from crn_keras.plumbing.arguments import find_name

logger = logging.getLogger(__name__)

SUFFIXES = (".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")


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
            # Calamine would unpack more than a member claims to hold.
            if damaged := archive.testzip():
                raise ValueError(f"its part '{damaged}' is damaged")
    limits.refuse_above(limits.MAX_WORKBOOK_BYTES, size, "bytes")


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
    places = [place for place, row in enumerate(rows) if any(map(_as_text, row))]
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
    is_used = table.notna().any().to_numpy() | [filled([cell]) > 0 for cell in head[header.start]]
    return Table.held(table.loc[:, is_used], has_header=header.is_given)


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()

"""Writing CSV to standard output, a column at a time."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA, _NUMBER = r"^([\s\p{Z}]*[=+\-@]|[\t\r])", r"^[+-]?\d*\.?\d+$"


def texts(values: Iterable[str]) -> pa.Array:
    """Return CSV cells. An apostrophe keeps a spreadsheet from running one as a formula."""
    cells = pa.array([value.encode(errors="replace") for value in values], pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
    )
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[,;"\t\r\n]'), quoted, cells)


def numbers(values: np.ndarray) -> pa.Array:
    return pa.array(values.astype(np.float32)).cast(pa.string())


def rounded_down(proven: np.ndarray) -> pa.Array:
    """So a printed proof is still true. A whole number, such as headroom 1, prints exactly."""
    return numbers(np.where((proven % 1 == 0) & (proven < 2**20), proven, proven * (1 - 2e-7)))


def write_rows(columns: list[Any]) -> None:
    lines = pc.binary_join_element_wise(*columns, ",")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    sys.stdout.buffer.write(text.as_buffer().to_pybytes() + b"\n")

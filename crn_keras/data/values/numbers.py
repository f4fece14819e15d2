"""Reading columns of text as numbers, however they are spelled."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras.data.values.cells import are_text, as_floats, holds, matches, odd_cell, tidied

PLAIN, POINT, COMMA = "plain", "1,234.5", "1.234,5"
_EXPONENT = r"(e[+-]?\d+)?"
_PATTERNS = {
    # India groups by twos above a thousand.
    POINT: rf"[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity"
    r"|[1-9](\d{0,2}|\d?(,\d\d)*)(,\d{3})+(\.\d+)?)",
    COMMA: rf"[+-]?((\d+(,\d+)?|,\d+){_EXPONENT}|[1-9]\d{{0,2}}(\.\d{{3}})+(,\d+)?)",
}
_SPACE = r"[\s\p{Z}]*"
_CURRENCY = r"[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf|jpy|inr|cad|aud|cny|rs\.?"
_UNIT = r"[\pL°][\pL°²³/.%23]{0,11}"
_REWRITES = (
    ("[\N{MINUS SIGN}\N{EN DASH}]", "-"),
    (rf"^(\(?[+-]?)(?:{_CURRENCY}){_SPACE}", r"\1"),
    (rf"([\d.)-]){_SPACE}(?:%|{_CURRENCY})(\)?)$", r"\1\2"),
    (r"(\d)[ '\x{2019}\xa0\x{202f}](\d{3})", r"\1\2"),
    # Accountants' ways to write a negative amount.
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
)
# Beside one of these, a bare number is in another unit.
_MAGNITUDES = ("k", "m", "b", "bn", "mn", "mio")
_FIRST_CELLS = 200


class Style(NamedTuple):
    """How a column's numbers are written. `PLAIN` says nothing about commas."""

    spelling: str = PLAIN
    unit: str = ""


class NumberColumn:
    """The cells of a column of text, with what they are under each spelling.

    Args:
        name: The column's, for errors.
        cells: Its text.
        unit: That which may follow a number. By default, the one that most cells have.
    """

    def __init__(self, name: str, cells: pa.Array, unit: str | None = None) -> None:
        self.name, self.cells, text = name, cells, tidied(cells)
        self.missing, self.unit = np.asarray(text.is_null()), unit or ""
        self._currencies: set[str] = set()
        self._fits = {key: matches(text, pattern) for key, pattern in _PATTERNS.items()}
        if not (self.looks_numeric | self.missing).all():
            text = self._undecorated(text, unit)
            self._fits = {key: matches(text, pattern) for key, pattern in _PATTERNS.items()}
        self._text = text

    def _undecorated(self, text: pa.Array, unit: str | None) -> pa.Array:
        signs = pc.extract_regex(text, r"(?P<sign>\p{Sc})").drop_null().field("sign")
        self._currencies = set(signs.unique().to_pylist())
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
        self.unit = _usual_unit(text) if unit is None else unit
        if not self.unit:
            return text
        plural = "s?" if len(self.unit) > 1 else ""
        return pc.replace_substring_regex(text, rf"{_SPACE}\Q{self.unit}\E{plural}\.?$", "")

    @property
    def looks_numeric(self) -> np.ndarray:
        """Which cells are a number in some spelling."""
        return self._fits[POINT] | self._fits[COMMA]

    @functools.cached_property
    def readings(self) -> dict[str, np.ndarray]:
        """The numbers under each spelling that fits every cell, with NaN for missing ones."""
        fitting = [key for key, fits in self._fits.items() if (fits | self.missing).all()]
        if not fitting:
            commonest = max(self._fits.values(), key=np.sum)
            odd = self.cells[int(np.argmin(commonest | self.missing))]
            raise odd_cell(self.name, "numbers", odd.as_py())
        if len(self._currencies) > 1:
            signs = " and ".join(sorted(self._currencies))
            raise ValueError(f"Column '{self.name}' holds amounts in {signs}. Keep to one.")
        ungrouped = {key: pc.replace_substring(self._text, key[1], "") for key in fitting}
        return {key: as_floats(pc.replace_substring(t, ",", ".")) for key, t in ungrouped.items()}

    def read(self, spelling: str | None) -> np.ndarray:
        """Return the numbers. `spelling` decides where both fit."""
        first, *others = self.readings.values()
        differs = (first != others[0]) & ~self.missing if others else np.zeros(1, bool)
        if not differs.any():
            return first
        if spelling is None and not self._has_doubtful_marks():
            return first
        if spelling is None:
            cell = self.cells[int(np.argmax(differs))].as_py()
            raise ValueError(
                f"Column '{self.name}' holds {cell!r}, whose {'comma' if ',' in cell else 'point'} "
                "could be decimal or mark thousands. Save it with a decimal point only, and "
                "without padding zeros."
            )
        return self.readings[spelling]

    def _has_doubtful_marks(self) -> bool:
        """A program that pads 1.2 to `1.200` does not write `600` beside it."""
        patterns = (".*,.*", r".*\.\d\d0", r"-?[1-9]\d+")
        has_comma, is_padded, is_bare = (matches(self._text, each).any() for each in patterns)
        return bool(has_comma or (is_padded and is_bare))


def _usual_unit(text: pa.Array) -> str:
    cells = text.drop_null().unique()[: 5 * _FIRST_CELLS]
    found = pc.extract_regex(cells, rf"^[+-]?[\d.,]*\d{_SPACE}(?P<unit>{_UNIT})$").drop_null()
    words = (word.rstrip(".") for word in found.field("unit").to_pylist())
    units = Counter(word.removesuffix("s") if len(word) > 2 else word for word in words)
    unit, count = next(iter(units.most_common(1)), ("", 0))
    is_mixed = unit in _MAGNITUDES and matches(cells, r"[+-]?[1-9][\d.,]*").any()
    return unit if count > max(1, len(cells) / 2) and not is_mixed else ""


def read_numbers(
    columns: Mapping[str, pa.Array], trained: Mapping[str, Style]
) -> dict[str, tuple[np.ndarray, Style]]:
    """Return the numbers of some of a table's columns, with NaN for missing cells.

    A column that reads two ways, as `1.200` does, follows the others, or else its training.

    Raises:
        ValueError: A cell is no number, or nothing settles what it is.
    """
    found, spelled, shown = {}, {}, set()
    for name, cells in columns.items():
        values = plain_numbers(cells)
        has_points = values is not None and are_text(cells) and holds(cells, b".")
        if values is None or (has_points and _fits_commas(cells)):
            unit = trained[name].unit if name in trained else None
            spelled[name] = NumberColumn(name, _truths_as_digits(cells), unit)
            shown |= set(spelled[name].readings) if len(spelled[name].readings) == 1 else set()
        else:
            found[name] = values
            shown |= {POINT} if has_points else set()
    usual = shown.pop() if len(shown) == 1 else None
    styles = dict.fromkeys(columns, Style(COMMA if usual == COMMA else PLAIN))
    for name, column in spelled.items():
        only = next(iter(column.readings)) if len(column.readings) == 1 else None
        spelling = only or usual or _spelling_of(trained.get(name), column.cells)
        found[name] = column.read(spelling)
        is_plain = spelling != COMMA and not holds(column.cells, b",")
        styles[name] = Style(PLAIN if is_plain or not spelling else spelling, column.unit)
    return {name: (checked_range(name, found[name]), styles[name]) for name in columns}


def _spelling_of(trained: Style | None, cells: pa.Array) -> str | None:
    if trained is None or (trained.spelling == PLAIN and holds(cells, b",")):
        return None
    return POINT if trained.spelling in (PLAIN, POINT) else COMMA


def _fits_commas(cells: pa.Array) -> bool:
    """Whether the first cells could be of that spelling. Most columns fail at their first."""
    texts = (cell.as_py() or "" for cell in cells[:_FIRST_CELLS])
    return all(re.fullmatch(_PATTERNS[COMMA], t.strip()) for t in texts if re.search(r"\d", t))


def _truths_as_digits(cells: pa.Array) -> pa.Array:
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, rf"(?i)^\s*{word}\s*$", digit)
    return cells


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """Return the cells as floats if they are numbers already or plainly spelled; otherwise None."""
    # A cast that fails is slow, and empty cells are the usual cause.
    if are_text(cells) and (are_empty := np.asarray(pc.binary_length(cells)) == 0).any():
        cells = pc.if_else(are_empty, pa.scalar(None, cells.type), cells)
    with contextlib.suppress(pa.ArrowInvalid):
        return as_floats(cells)
    with contextlib.suppress(pa.ArrowInvalid):
        return as_floats(tidied(cells))
    return None


def checked_range(name: str, values: np.ndarray) -> np.ndarray:
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise ValueError(f"Column '{name}' holds an infinite value, or one beyond 3.4e38.")
    return values

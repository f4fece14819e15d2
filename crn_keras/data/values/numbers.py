"""Reading a column of text as numbers, however they are spelled."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# In lower case.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", ".", "<na>")


class _Spelling(NamedTuple):
    pattern: str
    grouping: str
    decimal: str


_EXPONENT = r"(e[+-]?\d+)?"
SPELLINGS = {
    "plain": _Spelling(rf"(\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity", "", "."),
    "decimal comma": _Spelling(rf"(\d+(,\d+)?|,\d+){_EXPONENT}", "", ","),
    "1,234.5": _Spelling(r"([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?", ",", "."),
    "1.234,5": _Spelling(r"([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?", ".", ","),
}


class AmbiguousNumbersError(ValueError):
    """Two spellings fit a column, and give different numbers."""


class NumberColumn:
    """The cells of a column, with what they are under each spelling."""

    def __init__(self, name: str, cells: pa.Array) -> None:
        self.name, self.cells = name, cells
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
        self.missing = _mask(pc.is_in(text, pa.array(MISSING, text.type)))
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = pc.replace_substring_regex(text, r"^([+-]?)[$€£¥]\s*|[\s\xa0]*[%$€£¥]$", r"\1")
        self._text = pc.replace_substring_regex(text, r"(\d)[ '\xa0\x{202f}](\d{3})", r"\1\2")
        self._fits = {
            key: _mask(pc.match_substring_regex(self._text, f"^[+-]?({spelling.pattern})$"))
            for key, spelling in SPELLINGS.items()
        }

    @property
    def looks_numeric(self) -> np.ndarray:
        """Which cells are a number in some spelling."""
        return np.any(list(self._fits.values()), axis=0)

    def read(self, preferred: tuple[str, ...] = ()) -> tuple[np.ndarray, str]:
        """Return the numbers, with NaN for missing cells, and their spelling.

        Raises:
            ValueError: No spelling fits every cell.
            AmbiguousNumbersError: Several do, and none of them is `preferred`.
        """
        fitting = [key for key, fits in self._fits.items() if (fits | self.missing).all()]
        if not fitting:
            commonest = max(self._fits.values(), key=np.sum)
            cell = self.cells[int(np.argmin(commonest | self.missing))].as_py()
            raise ValueError(
                f"Column '{self.name}' holds numbers, but also {cell!r}. Correct or empty "
                "that cell; for training, the column can also go in --categorical or --ignore."
            )
        for key in (*preferred, "plain"):
            if key in fitting:
                return self._values(key), key
        values = self._values(fitting[0])
        readings = [self._values(key) for key in fitting[1:]]
        differs = np.any([values != other for other in readings], axis=0) & ~self.missing
        if differs.any():
            raise AmbiguousNumbersError(
                f"Column '{self.name}' holds {self.cells[int(np.argmax(differs))].as_py()!r}, "
                "whose comma could be decimal or mark thousands. Save it with a decimal point only."
            )
        return values, fitting[0]

    def _values(self, key: str) -> np.ndarray:
        spelling, text = SPELLINGS[key], self._text
        if spelling.grouping:
            text = pc.replace_substring(text, spelling.grouping, "")
        text = pc.replace_substring(text, spelling.decimal, ".")
        return _floats(pc.if_else(self.missing, "nan", text))


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """Return the cells as floats if they are numbers already or plainly spelled; otherwise None."""
    try:
        return _floats(cells)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)

"""Deciding what each column of a table is."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from crn_keras.data.values.numbers import (
    MISSING,
    AmbiguousNumbersError,
    NumberColumn,
    plain_numbers,
)
from crn_keras.numerics.blocks import is_constant
from crn_keras.plumbing.arguments import find_name

# Of one column, if each gets a feature, and if each gets a code.
MOST_ONE_HOT, MOST_CODES = 100, 20_000
# No cell matches it, since the words for a missing one count as empty.
_NEVER_MET = MISSING[-1]
IDENTIFIER = "left out: an identifier"
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|key|no|nr|row)$|^(index$|unnamed|id[\W_])"
    r"|(row|record|customer|account|order|case|invoice|serial)[\W_]?(num|number|index)$)"
    r"|[a-z]I[dD]$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[ -]{_MONTH}[ ,-]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([ t].*)?"
)


class Numeric(NamedTuple):
    """A column that is centred and divided by its standard deviation."""

    name: str
    spelling: str
    mean: float
    deviation: float
    median: float
    flag_missing: bool

    def relearned(self, values: np.ndarray) -> Numeric:
        """Return the column with the moments of these values. Without a spread its unit stays."""
        present = values[~np.isnan(values)] if np.isfinite(values).any() else np.zeros(1)
        mean, median = float(present.mean()), float(np.median(present))
        deviation = self.deviation if _is_flat(present) else float(present.std())
        return self._replace(mean=mean, deviation=deviation, median=median)


class Categorical(NamedTuple):
    """A column of known values. The empty value stands for missing cells."""

    name: str
    values: list[str]

    def relearned(self, text: pd.Series) -> Categorical:
        """Return the column with only those values known that these cells make known."""
        known = set(_known_values(_value_counts(text.str.lower()), MOST_ONE_HOT))
        return self._replace(values=[v if v in known else _NEVER_MET for v in self.values])


class ColumnPlan(NamedTuple):
    numeric: list[Numeric]
    categorical: list[Categorical]
    notes: dict[str, str]


def cells_of(column: pd.Series) -> pa.Array:
    """Return a column as numbers if it has a numeric type, and otherwise as text."""
    if column.dtype.kind not in "iuf":
        column = column.astype("str")
    cells = pa.array(column, from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as trimmed text, with missing ones empty and whole floats as integers."""
    text = column.astype("str").fillna("").str.strip()
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def read_numbers(name: str, cells: pa.Array, preferred: tuple[str, ...]) -> tuple[np.ndarray, str]:
    """Return a numeric column, with NaN for missing cells, and its spelling."""
    dots_may_group = "1.234,5" in preferred and not pa.types.is_primitive(cells.type)
    values = None if dots_may_group else plain_numbers(cells)
    values, spelling = (
        NumberColumn(name, cells).read(preferred) if values is None else (values, "plain")
    )
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise ValueError(f"Column '{name}' holds an infinite value, or one beyond 3.4e38.")
    return values, spelling


def plan_columns(
    table: pd.DataFrame,
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    use: Collection[str] = (),
    most_categories: int = MOST_ONE_HOT,
) -> ColumnPlan:
    """Decide from training rows how to use each column, and say so in words.

    `ignore` may map each name to a reason. Those in `use` are never taken for identifiers.
    """
    forced, ignored, used = (_resolve(names, list(table)) for names in (categorical, ignore, use))
    plan = ColumnPlan([], [], dict.fromkeys(table, ""))
    numbers: dict[str, Any] = {}
    for name, column in table.items():
        is_text = name in forced or column.dtype.kind in "bMm" or column.dtype == "category"
        if name in ignored:
            reason = ignore[ignored[name]] if isinstance(ignore, Mapping) else "as asked"
            plan.notes[name] = f"left out: {reason}"
        elif is_text or not _is_numeric(name, cells_of(column), plan):
            is_forced = name in forced or name in used
            _plan_text(name, as_text(column).str.lower(), is_forced, most_categories, plan)
        else:
            try:
                numbers[name] = read_numbers(name, cells_of(column), ())
            except AmbiguousNumbersError:
                numbers[name] = None
    # A column that reads two ways follows the other columns.
    spellings = {found[1] for found in numbers.values() if found}
    if spellings & {"decimal comma", "1.234,5"}:
        hint: tuple[str, ...] = ("decimal comma",)
    else:
        hint = ("1,234.5",) if "1,234.5" in spellings else ()
    for name, found in numbers.items():
        values, spelling = found or read_numbers(name, cells_of(table[name]), hint)
        _plan_numbers(name, values, spelling, name in used, plan)
    if not (plan.numeric or plan.categorical):
        raise ValueError(f"No column can be used as a feature: {plan.notes}")
    return plan


def _resolve(names: Collection[str], available: list[str]) -> dict[str | None, str]:
    for name in names:
        if find_name(name, available) is None:
            raise ValueError(f"There is no feature column '{name}'. The columns are {available}.")
    return {find_name(name, available): name for name in names}


def _is_numeric(name: str, cells: pa.Array, plan: ColumnPlan) -> bool:
    """Whether the column is meant as numbers, even if a few cells are not."""
    if plain_numbers(cells) is not None:
        return True
    column = NumberColumn(name, cells)
    present, numeric = np.count_nonzero(~column.missing), np.count_nonzero(column.looks_numeric)
    others = cells.filter(~column.missing & ~column.looks_numeric).to_pandas().value_counts()
    if others.empty or numeric < present / 2:
        return others.empty
    # Levels such as 2, 3, 4 and "5 or more": few values, and the odd ones recur.
    levels = len(cells.unique()) <= 12 and others.min() >= max(3, 0.01 * present)
    if not levels and (numeric >= 0.9 * present or others.sum() <= 2):
        return True
    plan.notes[name] = f" (not numbers, because of cells such as {others.index[0]!r})"
    return False


def _plan_numbers(
    name: str, values: np.ndarray, spelling: str, used: bool, plan: ColumnPlan
) -> None:
    present = values[~np.isnan(values)]
    missing = len(values) - len(present)
    if not len(present) or (_is_flat(present) and not missing):
        plan.notes[name] = f"left out: {'constant' if len(present) else 'empty'}"
        return
    if not used and (sign := _sign_of_an_identifier(name, present)):
        plan.notes[name] = f"{IDENTIFIER}, {sign} (--use keeps it)"
        return
    plan.numeric.append(Numeric(name, spelling, 0.0, 1.0, 0.0, missing > 0).relearned(present))
    remarks = [] if spelling == "plain" else [f"spelled as {spelling}"]
    remarks += [f"{missing} missing cells get the median and a flag"] if missing else []
    plan.notes[name] = "; ".join(["numbers, standardised", *remarks])


def _is_flat(values: np.ndarray) -> bool:
    return is_constant(values.mean(), np.ptp(values) / 4)


def _sign_of_an_identifier(name: str, values: np.ndarray) -> str | None:
    distinct = 0 if (values % 1).any() else len(np.unique(values))
    if distinct < 20:
        return None
    # One with few values, such as that of a shop, says something about new rows too.
    if _IDENTIFIER_NAME.search(name) and distinct > len(values) / 50:
        return "by its name"
    steps = np.diff(values)
    counts_down = (steps < 0).all() and np.ptp(values) < 2 * len(values)
    if counts_down or ((steps >= 0).all() and distinct > 0.9 * len(values)):
        return "since it only counts on through the file"
    return None


def _value_counts(text: pd.Series) -> pd.Series:
    return text.where(~text.isin(MISSING), "").value_counts()


def _known_values(counts: pd.Series, most: int) -> list[str]:
    ranked = sorted(counts[counts >= 2].items(), key=lambda item: (-item[1], item[0]))
    return sorted(value for value, _ in ranked[:most])


def _plan_text(name: str, text: pd.Series, forced: bool, most: int, plan: ColumnPlan) -> None:
    counts = _value_counts(text)
    present, known = counts.drop("", errors="ignore"), _known_values(counts, most)
    covered = present[present.index.isin(known)].sum() / max(1, present.sum())
    if len(counts) < 2:
        note = f"left out: {'constant' if len(present) else 'empty'}"
    elif not forced and all(_DATE.fullmatch(value) for value in present.index[:200]):
        note = "left out: dates"
    elif not known or (not forced and covered < 0.25):
        wordy = np.mean([len(value.split()) for value in present.index[:200]]) > 3
        note = f"left out: {'free text' if wordy else 'an identifier'}"
    else:
        plan.categorical.append(Categorical(name, known))
        rare = len(counts) - len(known)
        note = f"{len(known)} categories" + (f"; {rare} rare ones count as unseen" if rare else "")
    plan.notes[name] = note + plan.notes[name]

"""Deciding from training rows how to use each column of a table, and saying so in words."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.columns import (
    CALENDAR,
    MOST_ONE_HOT,
    Categorical,
    Date,
    Numeric,
    Vector,
    calendar_part,
    is_flat,
)
from crn_keras.data.kinds import Kind, kind_of
from crn_keras.data.values.cells import as_text, cells_of
from crn_keras.data.values.dates import AmbiguousDatesError, read_dates
from crn_keras.data.values.durations import DURATION, read_durations
from crn_keras.data.values.numbers import PLAIN, Style, read_numbers
from crn_keras.data.values.vectors import read_vectors
from crn_keras.plumbing.arguments import find_name
from crn_keras.plumbing.spellings import GAPS, MISSING, canonical, merged_spellings

IDENTIFIER = "left out: an identifier"
UNLEARNED_TEXT = "left out: free text, which needs labels"
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|key|no|nr|row)$|^(index$|unnamed|id[\W_])"
    r"|(row|record|customer|account|order|case|invoice|serial)[\W_]?(num|number|index)$)"
    r"|[a-z]I[dD]$"
)
# Chinese, Japanese and Thai have no spaces, so there two characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|[^\W\d_]\S*")


@dataclasses.dataclass
class ColumnPlan:
    """`numeric` has plain numbers, then the entries of `vectors`, then the trends of `dates`."""

    notes: dict[str, str]
    numeric: list[Numeric] = dataclasses.field(default_factory=list)
    categorical: list[Categorical] = dataclasses.field(default_factory=list)
    vectors: list[Vector] = dataclasses.field(default_factory=list)
    dates: list[Date] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)


def plan_columns(
    table: pd.DataFrame,
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    use: Collection[str] = (),
    most_categories: int = MOST_ONE_HOT,
) -> ColumnPlan:
    """`ignore` may map each name to a reason. Those in `use` are never taken for identifiers."""
    forced, ignored, used = (_resolve(names, list(table)) for names in (categorical, ignore, use))
    plan, kinds = ColumnPlan(dict.fromkeys(table, "")), {}
    is_typed = any(dtype.kind in "iufb" for dtype in table.dtypes)
    for name, column in table.items():
        if name in ignored:
            reason = ignore[ignored[name]] if isinstance(ignore, Mapping) else "as asked"
            plan.notes[name] = f"left out: {reason}"
            continue
        kinds[name], remark = (Kind.WORDS, "") if name in forced else kind_of(column, is_typed)
        if kinds[name] is Kind.WORDS:
            words = _plan_words(plan, name, column, most_categories, name in forced, name in used)
            plan.notes[name] = words if name in plan.texts else words + remark

    def of_kind(*wanted: Kind) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    numbers = read_numbers({name: cells_of(table[name]) for name in of_kind(Kind.NUMBER)}, {})
    for name in of_kind(Kind.NUMBER, Kind.DURATION):
        found = numbers.get(name) or (read_durations(name, table[name]), Style(DURATION))
        plan.notes[name] = _plan_numbers(plan, name, *found, name in used)
    for name in of_kind(Kind.VECTOR):
        plan.notes[name] = _plan_vectors(plan, name, read_vectors(name, table[name]))
    _plan_all_dates(plan, table[of_kind(Kind.DATE)])
    if not (plan.numeric or plan.categorical or plan.texts):
        raise ValueError(f"No column can be used as a feature: {plan.notes}")
    return plan


def _resolve(names: Collection[str], available: list[str]) -> dict[str | None, str]:
    for name in names:
        if find_name(name, available) is None:
            raise ValueError(f"There is no feature column '{name}'. The columns are {available}.")
    return {find_name(name, available): name for name in names}


def _says_nothing(values: np.ndarray) -> str | None:
    if np.isnan(values).all():
        return "left out: empty"
    return "left out: constant" if not np.isnan(values).any() and is_flat(values) else None


def _plan_numbers(
    plan: ColumnPlan, name: str, values: np.ndarray, style: Style, is_used: bool
) -> str:
    present = values[~np.isnan(values)]
    missing = len(values) - len(present)
    if note := _says_nothing(values):
        return note
    if not is_used and style.spelling != DURATION and (sign := _sign_of_a_number(name, present)):
        return f"{IDENTIFIER}, {sign} (--use keeps it)"
    column = Numeric(name, style.spelling, flag_missing=missing > 0, unit=style.unit)
    plan.numeric.append(column.relearned(present))
    unit = "seconds" if style.spelling == DURATION else style.unit
    remarks = [f"in {unit}"] if unit else []
    remarks += [] if style.spelling in (PLAIN, DURATION) else [f"spelled as {style.spelling}"]
    remarks += [f"{missing} missing cells get the median and a flag"] if missing else []
    return "; ".join(["numbers, standardised", *remarks])


def _sign_of_a_number(name: str, values: np.ndarray) -> str | None:
    """Return what shows that the values only number the rows."""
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


def _plan_vectors(plan: ColumnPlan, name: str, matrix: np.ndarray) -> str:
    limits.refuse_above(limits.MAX_COLUMNS, len(plan.numeric) + matrix.shape[1], "numbers a row")
    entries = [Numeric(name).relearned(values) for values in matrix.T]
    plan.numeric += [entries[0]._replace(flag_missing=bool(np.isnan(matrix).any())), *entries[1:]]
    plan.vectors.append(Vector(name, len(entries)))
    return f"lists of {len(entries)} numbers, each standardised"


def _plan_all_dates(plan: ColumnPlan, table: pd.DataFrame) -> None:
    """A column whose day and month could be either way round follows the others."""
    found = {}
    for name, column in table.items():
        try:
            found[name] = read_dates(name, column)
        except AmbiguousDatesError as error:
            plan.notes[name] = f"left out. {error}"
    orders = {dates.order for dates in found.values()} - {None}
    for name, column in table.items():
        if name in found or len(orders) == 1:
            seconds, order, _ = found.get(name) or read_dates(name, column, *orders)
            plan.notes[name] = _says_nothing(seconds) or _plan_dates(plan, name, seconds, order)


def _plan_dates(plan: ColumnPlan, name: str, seconds: np.ndarray, order: str | None) -> str:
    present = seconds[~np.isnan(seconds)]
    plan.numeric.append(Numeric(name, flag_missing=len(present) < len(seconds)).relearned(present))
    seen = {part: np.unique(calendar_part(part, present.astype(np.int64))) for part in CALENDAR}
    parts = [(part, known.tolist()) for part, known in seen.items() if len(known) > 1]
    plan.dates.append(Date(name, order, list(parts)))
    return f"dates{f', {order}' if order else ''}: " + ", ".join(["trend", *dict(parts)])


def _plan_words(
    plan: ColumnPlan, name: str, column: pd.Series, most: int, is_forced: bool, is_used: bool
) -> str:
    counts = _value_counts(column)
    present = {value: count for value, count in counts.items() if value not in MISSING}
    if len(counts) < 2:
        return f"left out: {'constant' if present else 'empty'}"
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    known = [value for value in ranked[:most] if counts[value] >= 2]
    covered = (
        sum(present.get(value, 0) for value in known) / sum(present.values()) if present else 1
    )
    if not is_forced and _is_free_text(present):
        plan.texts.append(name)
        return UNLEARNED_TEXT
    if not known or (covered < 0.25 and not (is_forced or is_used)):
        return IDENTIFIER
    known.sort(key=lambda value: ("" if value in MISSING else canonical(value), value))
    plan.categorical.append(Categorical(name, known))
    rare = len(counts) - len(known)
    return f"{len(known)} categories" + (f"; {rare} rare ones count as unseen" if rare else "")


def _value_counts(column: pd.Series) -> dict[str, int]:
    text = as_text(column).str.lower()
    counts = text.where(~text.isin(GAPS), "").value_counts().to_dict()
    merged: Counter[str] = Counter()
    for spelling, value in merged_spellings(counts).items():
        merged[value] += counts[spelling]
    return merged


def _is_free_text(counts: dict[str, int]) -> bool:
    """It has several words, and many of its cells are like no other. The shorter, the more."""
    singles = [value for value, count in counts.items() if count == 1]
    if len(singles) < 10:
        return False
    words = np.mean([len(_WORD.findall(value[:500])) for value in singles[:500]])
    share = len(singles) / sum(counts.values())
    return bool((words > 3 and share > 0.1) or (words >= 1.9 and share > 0.5))

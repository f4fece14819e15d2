"""From a tolerance to a box around rows of features."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from crn_keras.plumbing.arguments import find_name
from crn_keras.tolerance import (
    ANY,
    EVERY_NUMBER,
    LARGEST_AMOUNT,
    Tolerance,
    checked_tolerance,
    first_few,
)

# Covers the rounding of a feature, and of the width's own arithmetic in float32.
_ROUNDING = 2e-6


class Column(NamedTuple):
    """Where a column of the user's is among the features.

    Attributes:
        start: The position of its first feature.
        unit: What a change of 1 in a number's feature is in the column.
        zero: The feature of the number 0.
        categories: How many there are, with the one for unseen values. A number has none.
        is_one_hot: Whether each known category has a feature, as opposed to one code for all.
        flag: The position of the feature that is 1 where a number is missing, if there is one.
        part: Which it is, if the user's column has several: an entry of a list, or a weekday.
        is_fixed: Whether it comes from a date or a text, which no certificate lets change.
    """

    name: str
    start: int
    unit: float = 1.0
    zero: float = 0.0
    categories: int = 0
    is_one_hot: bool = False
    flag: int | None = None
    part: str = ""
    is_fixed: bool = False

    @property
    def place(self) -> list[int]:
        """The positions of all its features."""
        own = range(self.start, self.start + (self.categories - 1 if self.is_one_hot else 1))
        return [*own] if self.flag is None else [*own, self.flag]

    def values_in(self, x: np.ndarray) -> np.ndarray:
        """Return one value for each row of features: a category's code, a number, or NaN."""
        if self.is_one_hot:
            return x[:, self.place] @ np.arange(1, self.categories)
        values = x[:, self.start]
        return values if self.flag is None else np.where(x[:, self.flag], np.nan, values)

    def features_of(self, category: int) -> np.ndarray:
        """Return the features of a category. That of unseen values is 0."""
        return (
            np.arange(1, self.categories) == category if self.is_one_hot else np.array([category])
        )


class Box(NamedTuple):
    """A tolerance in terms of features. It holds only what JSON can.

    Attributes:
        absolute: For each feature, how far it may move.
        relative: For each, the share of its distance from `zero` by which it may move.
        free: The columns that may take any category.
    """

    absolute: list[float]
    relative: list[float]
    zero: list[float]
    free: list[Column]

    def widths(self, rows: Any, features: Any = slice(None), xp: Any = np) -> Any:
        """Return how far each value may move, rounded up. The last axis holds `features`."""
        absolute, relative, zero = map(xp.array, np.array(self[:3], np.float32)[:, features])
        sizes = xp.abs(rows - zero) + _ROUNDING * (xp.abs(rows) + xp.abs(zero))
        return (sizes * relative + absolute) * (1 + _ROUNDING)


def tolerance_or_box(given: Any) -> Tolerance | Box:
    """Return a checked tolerance, or a `Box`, which JSON may have turned into lists."""
    if isinstance(given, list | Box) and len(given) == 4 and isinstance(given[0], list):
        absolute, relative, zero, free = given
        return Box(absolute, relative, zero, [Column(*column) for column in free])
    return checked_tolerance(given)


def box_for(
    tolerance: Any, columns: Sequence[Column], width: int, unused: Collection[str] = ()
) -> Box:
    """Return the box of a tolerance.

    Args:
        tolerance: As the user gave it.
        columns: Those that the model reads.
        width: The number of features.
        unused: The names of other columns. They can take any value, since nothing reads them.
    """
    if isinstance(tolerance := tolerance_or_box(tolerance), Box):
        return tolerance
    named, amounts = {column.name: column for column in columns}, {}
    known = dict.fromkeys([*named, *unused])
    for name, amount in tolerance.items():
        if (found := find_name(name, known)) in amounts:
            raise ValueError(f"Column '{found}' has two tolerances.")
        if found is None and name != EVERY_NUMBER:
            shown = first_few(list(known))
            raise ValueError(f"There is no feature column '{name}'. The columns are {shown}.")
        amounts[found or name] = amount
    numbers = {column.name for column in columns if not (column.categories or column.is_fixed)}
    if EVERY_NUMBER in amounts and not numbers:
        raise ValueError("A tolerance for every numeric column needs one. None holds numbers.")
    box = Box([0.0] * width, [0.0] * width, [0.0] * width, [])
    default = None if EVERY_NUMBER in known else amounts.get(EVERY_NUMBER)
    for column in columns:
        if own := amounts.get(column.name, default if column.name in numbers else None):
            _allow(box, column, own)
    return box


def _allow(box: Box, column: Column, amount: float | str) -> None:
    if column.is_fixed:
        raise ValueError(
            f"Column '{column.name}' holds dates or text, which a certificate holds fixed. It can "
            "have no tolerance."
        )
    if column.categories and amount != ANY:
        raise ValueError(
            f"Column '{column.name}' holds categories, so its tolerance can only be 'any'. "
            f"Received: {amount!r}"
        )
    if amount == ANY and not column.categories:
        raise ValueError(
            f"Column '{column.name}' holds numbers, so its tolerance must be an amount or a "
            "percentage. For 'any', make it categorical."
        )
    if amount == ANY:
        box.free.append(column)
    elif isinstance(amount, str):
        box.relative[column.start], box.zero[column.start] = float(amount[:-1]) / 100, column.zero
    elif amount / column.unit > LARGEST_AMOUNT:
        raise ValueError(f"The tolerance {amount:g} of column '{column.name}' is too large.")
    else:
        box.absolute[column.start] = max(amount / column.unit, 1 / LARGEST_AMOUNT)


def numbered_columns(width: int, categories: Sequence[int] = ()) -> list[Column]:
    """Return the columns of a bare model's input, named by position. The last may hold codes."""
    counts = [0] * (width - len(categories)) + list(categories)
    return [Column(str(place), place, categories=count) for place, count in enumerate(counts)]

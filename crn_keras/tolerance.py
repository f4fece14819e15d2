"""How far each column may be off: from the user's words to a box around rows of features."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crn_keras.plumbing.arguments import find_name

ANY, EVERY_NUMBER = "any", "*"
_LARGEST_PERCENTAGE, _LARGEST_WIDTH = 1000, 1e30
# Covers the rounding of a feature, and of the width's own arithmetic in float32.
_ROUNDING = 2e-6
_NAMES_SHOWN = 20

# By column: an amount in the column's own unit, a percentage such as "5%", or "any".
Tolerance = dict[str, float | str]


class Column(NamedTuple):
    """Where a column of the user's is among the features.

    Attributes:
        start: The position of its first feature.
        unit: What a change of 1 in a number's feature is in the column.
        zero: The feature of the number 0.
        categories: How many there are, with the one for unseen values. A number has none.
        is_one_hot: Whether each known category has a feature, as opposed to one code for all.
    """

    name: str
    start: int
    unit: float = 1.0
    zero: float = 0.0
    categories: int = 0
    is_one_hot: bool = False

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
        absolute, relative, zero = (np.array(part, np.float32)[features] for part in self[:3])
        sizes = xp.abs(rows - zero) + _ROUNDING * (xp.abs(rows) + np.abs(zero))
        return (sizes * relative + absolute) * (1 + _ROUNDING)


def checked_tolerance(given: Any) -> Any:
    """Return a `Tolerance`, or a `Box` as it is. A single amount is for every numeric column."""
    if isinstance(given, list | Box) and len(given) == 4 and isinstance(given[0], list):
        absolute, relative, zero, free = given
        return Box(absolute, relative, zero, [Column(*column) for column in free])
    pairs = given.items() if isinstance(given, Mapping) else [(EVERY_NUMBER, given)]
    tolerance = {str(name): _checked_amount(name, amount) for name, amount in pairs}
    if not any(tolerance.values()):
        raise ValueError(f"Expected a tolerance that lets some column move. Received: {given!r}")
    return tolerance


def _checked_amount(name: object, amount: Any) -> float | str:
    text = amount.strip().lower() if isinstance(amount, str) else ""
    if text == ANY:
        return ANY
    is_share = text.endswith("%")
    is_number = isinstance(amount, numbers.Real) and not isinstance(amount, bool)
    try:
        size = float(amount if is_number else text.removesuffix("%"))
    except ValueError:
        size = math.nan
    if not 0 <= size <= (_LARGEST_PERCENTAGE if is_share else _LARGEST_WIDTH):
        raise ValueError(
            f"The tolerance of column '{name}' must be a positive number, a percentage up to "
            f"{_LARGEST_PERCENTAGE}% such as '5%', or 'any'. Received: {amount!r}"
        )
    return f"{size!r}".removesuffix(".0") + "%" if is_share and size else size


def in_words(tolerance: Tolerance) -> str:
    """Return a tolerance as it is typed on the command line, but for the first few columns only."""
    parts = [
        f"{'every number' if name == EVERY_NUMBER else name}={str(amount).removesuffix('.0')}"
        for name, amount in tolerance.items()
    ]
    return ", ".join(_first_few(parts))


def _first_few(names: list[str]) -> list[str]:
    return names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)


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
    if isinstance(tolerance := checked_tolerance(tolerance), Box):
        return tolerance
    named, amounts = {column.name: column for column in columns}, {}
    known = dict.fromkeys([*named, *unused])
    for name, amount in tolerance.items():
        if (found := find_name(name, known)) in amounts:
            raise ValueError(f"Column '{found}' has two tolerances.")
        if found is None and name != EVERY_NUMBER:
            shown = _first_few(list(known))
            raise ValueError(f"There is no feature column '{name}'. The columns are {shown}.")
        amounts[found or name] = amount
    if EVERY_NUMBER in amounts and all(column.categories for column in columns):
        raise ValueError("A tolerance for every numeric column needs one. All hold categories.")
    box = Box([0.0] * width, [0.0] * width, [0.0] * width, [])
    for column in columns:
        default = None if column.categories or EVERY_NUMBER in known else amounts.get(EVERY_NUMBER)
        if amount := amounts.get(column.name, default):
            _allow(box, column, amount)
    return box


def _allow(box: Box, column: Column, amount: float | str) -> None:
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
    elif amount / column.unit > _LARGEST_WIDTH:
        raise ValueError(f"The tolerance {amount:g} of column '{column.name}' is too large.")
    else:
        box.absolute[column.start] = max(amount / column.unit, 1 / _LARGEST_WIDTH)


def numbered_columns(width: int, categories: Sequence[int] = ()) -> list[Column]:
    """Return the columns of a bare model's input, named by position. The last may hold codes."""
    counts = [0] * (width - len(categories)) + list(categories)
    return [Column(str(place), place, categories=count) for place, count in enumerate(counts)]

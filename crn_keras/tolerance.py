"""How far each column may be off, in the user's words."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

ANY, EVERY_NUMBER = "any", "*"
LARGEST_AMOUNT, _LARGEST_PERCENTAGE = 1e30, 1000
_NAMES_SHOWN = 20

# By column: an amount in the column's own unit, a percentage such as "5%", or "any".
type Tolerance = dict[str, float | str]


def checked_tolerance(given: Any) -> Tolerance:
    """Return a tolerance in its one form. A single amount is for every numeric column."""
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
    if not 0 <= size <= (_LARGEST_PERCENTAGE if is_share else LARGEST_AMOUNT):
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
    return ", ".join(first_few(parts))


def first_few(names: list[str]) -> list[str]:
    return names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)

"""Checks on constructor arguments, worded alike everywhere."""

import math
import numbers
import random
from collections.abc import Collection, Sequence
from typing import Any


def positive(name: str, value: Any, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a positive, finite number. Received: {name}={value!r}")
    if float(value) > most:
        raise ValueError(f"`{name}` must be at most {most}. Received: {name}={value!r}")
    return float(value)


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={value!r}"
        )
    return int(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in tuple(choices):
        raise ValueError(f"`{name}` must be one of {list(choices)}. Received: {name}={value!r}")
    return value


def unused(name: str, value: Any, is_unused: bool, reason: str) -> None:
    """Refuse an option that would be silently ignored."""
    if is_unused and value is not None:
        raise ValueError(f"`{name}` does not apply with {reason}. Leave it out.")


def find_name(name: str, available: Collection[str]) -> str | None:
    """Return that name, or else the only one that differs from it in case or spacing."""
    if name in available:
        return name
    alike = [other for other in available if other.casefold().split() == name.casefold().split()]
    return alike[0] if len(alike) == 1 else None


def column_named(name: str, available: Sequence[str]) -> str:
    """Like `find_name`, but an unknown name is an error."""
    if (found := find_name(name, available)) is None:
        raise ValueError(f"There is no column '{name}'. The columns are {list(available[:30])}.")
    return found


def seeds_from(seed: int, count: int) -> list[int]:
    """Return seeds for a model's layers. Asking for more leaves the first ones the same."""
    generator = random.Random(seed)
    return [generator.randrange(2**31) for _ in range(count)]


def seed(value: Any) -> int:
    """Return the seed, or one from the generator that `keras.utils.set_random_seed` seeds."""
    return random.randrange(2**31) if value is None else integer("seed", value, minimum=0)


def pair(name: str, value: Any) -> tuple[int, ...]:
    """Return a height and a width, from those two or from one integer for both."""
    values = value if isinstance(value, tuple | list) else (value, value)
    if len(values) != 2:
        raise ValueError(f"`{name}` must be one integer or two. Received: {value!r}")
    return tuple(integer(name, each) for each in values)

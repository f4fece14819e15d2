"""Finding the Keras object that is calling, where Keras passes no reference to it."""

import inspect
import traceback
from collections.abc import Collection
from typing import Any


def calling_object(kind: type, methods: Collection[str]) -> Any:
    """Return the nearest `kind` that is running one of its `methods`, or None."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name in methods and isinstance(frame.f_locals.get("self"), kind):
            return frame.f_locals["self"]
    return None

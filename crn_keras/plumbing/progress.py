"""Progress on standard error: a bar in a terminal, and in a log a line now and then."""

import sys
from typing import Any

from tqdm import tqdm

_TIMES = "{elapsed}, {remaining} left{postfix}"
_SECONDS_A_LINE = 30


class _Lines:
    """Writes each state of a bar as a line of its own, once the time left is known."""

    def __init__(self) -> None:
        self.last = ""

    def write(self, text: str) -> None:
        if (line := text.strip()) and line != self.last and "? left" not in line:
            print(line, file=sys.stderr, flush=True)
            self.last = line


def progress_bar(title: str, total: int, **options: Any) -> tqdm:
    """`options` are those of tqdm."""
    style: dict[str, Any] = {"mininterval": 1, "bar_format": "{bar:20} " + _TIMES}
    if not sys.stderr.isatty():
        style = {"mininterval": _SECONDS_A_LINE, "bar_format": _TIMES, "file": _Lines()}
        style["maxinterval"] = 2 * _SECONDS_A_LINE
    style["bar_format"] = "{desc} {percentage:3.0f}% " + style["bar_format"]
    return tqdm(desc=title, total=total, **style, **options)

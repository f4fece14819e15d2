"""The ways of training a CRN that a run chooses between, from the size of the data."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crn_keras.descent.grouping import GROUPED_STEPS
from crn_keras.workflow.settings import Settings

SMALL_ROWS = 5_000
# Above this, one schedule is used, and giving up some rows to validation beats training twice.
MANY_ROWS = 30_000
ROUNDS = 10


class Schedule(NamedTuple):
    """One way to train.

    `radius` is in the unit of the features. Each column is weighted by its relevance to the power
    `emphasis`, so 0 treats all alike.
    """

    radius: float
    hidden_units: tuple[int, ...]
    learning_rate: float
    batch_size: int
    steps: int
    emphasis: float = 0.0
    activation: str = "maxmin"


def in_whole_rounds(steps: int) -> int:
    return math.ceil(steps / (ROUNDS * GROUPED_STEPS)) * ROUNDS * GROUPED_STEPS


def steps_a_pass(rows: int, batch_size: int) -> int:
    """Return the steps of about one pass; of a long one, as many as fill whole calls."""
    steps = math.ceil(rows / batch_size)
    return GROUPED_STEPS * round(steps / GROUPED_STEPS) if steps > 10 * GROUPED_STEPS else steps


def has_columns(x: np.ndarray) -> bool:
    """Whether features are standardised columns. Pixels and rectified ones are not negative."""
    return x.ndim == 2 and x.shape[1] <= 4096 and x[:1000].min() < 0


def schedules_for(
    x: np.ndarray, classes: int, gap_at: Callable[[float], float], settings: Settings
) -> list[Schedule]:
    """Return the schedules to try, the safest first. `gap_at` is the class gap by emphasis."""
    rows, width = len(x), x[0].size
    wide = (512, 256) if width > 256 else (256, 256)
    # Radii are first written as shares of the gap.
    if rows > MANY_ROWS:
        steps = max(min(30 * rows // 256, 16_000), 3 * rows // 256)
        tried = [Schedule(0.2, wide, 5e-3, 256, steps, 0.5)]
    elif rows > SMALL_ROWS:
        tried = [
            Schedule(0.15, wide, 3e-3, 256, min(rows // 3, 2_000_000 // width + 1000, 6000), 0.25),
            Schedule(0.3, wide, 3e-3, 256, rows // 12, 0.75),
        ]
    else:
        narrow = wide if width > 256 or classes > 50 else (128, 128)
        tried = [
            # A smooth boundary, a close one, and a deep network that can enclose single rows.
            Schedule(0.25, narrow, 3e-3, 64, 160 + rows // 4, 0.5),
            Schedule(0.07, narrow, 3e-3, 64, 480 + rows // 4, 0.25),
            Schedule(0.4, (96,) * 6, 1e-2, 256, min(200 + rows, 1600)),
        ][: 3 if width <= 256 else 2]

    # Emphasis buys accuracy with radius, so a user who names a radius gets none.
    weighted = has_columns(x) and not settings.radius
    schedules = []
    for schedule in tried:
        schedule = schedule if weighted else schedule._replace(emphasis=0.0)
        steps = in_whole_rounds(schedule.steps)
        if settings.epochs:
            steps = settings.epochs * steps_a_pass(rows, schedule.batch_size)
        radius = settings.radius or float(f"{schedule.radius * gap_at(schedule.emphasis):.3g}")
        hidden_units = tuple(settings.hidden_units or schedule.hidden_units)
        schedules.append(schedule._replace(radius=radius, hidden_units=hidden_units, steps=steps))
    return list(dict.fromkeys(schedules))

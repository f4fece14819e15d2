"""The ways of training a CRN that a run chooses between, from the size of the data."""

import math
from typing import NamedTuple

from crn_keras.models._batches import STEPS_A_CALL
from crn_keras.workflow.settings import Settings

SMALL_ROWS = 5_000
# Above this, one schedule is used, and giving up some rows to validation beats training twice.
MANY_ROWS = 30_000
ROUNDS = 10


class Schedule(NamedTuple):
    """One way to train. `radius` is in the unit of the features."""

    radius: float
    hidden_units: tuple[int, ...]
    learning_rate: float
    batch_size: int
    steps: int
    activation: str = "maxmin"


def in_whole_rounds(steps: int) -> int:
    return math.ceil(steps / (ROUNDS * STEPS_A_CALL)) * ROUNDS * STEPS_A_CALL


def schedules_for(
    rows: int, width: int, classes: int, gap: float, settings: Settings
) -> list[Schedule]:
    """Return the schedules to try, the safest first. `gap` is the data's `class_gap`."""
    wide = (512, 256) if width > 256 else (256, 256)
    if rows > MANY_ROWS:
        steps = max(min(30 * rows // 256, 16_000), 3 * rows // 256)
        tried = [Schedule(0.2 * gap, wide, 3e-3, 256, steps)]
    elif rows > SMALL_ROWS:
        tried = [
            Schedule(0.15 * gap, wide, 3e-3, 256, min(rows // 3, 2_000_000 // width + 1000, 6000)),
            Schedule(0.35 * gap, wide, 3e-3, 256, rows // 12),
        ]
    else:
        narrow = wide if width > 256 or classes > 50 else (128, 128)
        tried = [
            # A smooth boundary, a close one, and a deep network that can enclose single rows.
            Schedule(0.25 * gap, narrow, 3e-3, 64, 160 + rows // 4),
            Schedule(0.06 * gap, narrow, 3e-3, 64, 480 + rows // 4),
            Schedule(0.4 * gap, (96,) * 6, 1e-2, 256, min(200 + rows, 1600)),
        ][: 3 if width <= 256 else 2]

    schedules = []
    for schedule in tried:
        steps = in_whole_rounds(schedule.steps)
        if settings.epochs:
            steps = settings.epochs * math.ceil(rows / schedule.batch_size)
        radius = settings.radius or float(f"{schedule.radius:.3g}")
        hidden_units = tuple(settings.hidden_units or schedule.hidden_units)
        schedules.append(schedule._replace(radius=radius, hidden_units=hidden_units, steps=steps))
    return list(dict.fromkeys(schedules))

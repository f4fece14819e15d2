"""The preset that a run on a table starts with, and when a plain network may do better."""

import math
from typing import Any

import numpy as np

from crn_keras.descent.grouping import GROUPED_STEPS, steps_a_pass
from crn_keras.numerics.neighbours import kernel_error, neighbour_error
from crn_keras.workflow.settings import Settings
from crn_keras.workflow.table_folds import TABLE_CRN, TableFolds
from crn_keras.zoo import Preset

TABLE_RADIUS = 0.1
_DEFAULT_ROBUSTNESS, _AIMED_ROBUSTNESS = 0.04, 0.3
_SHAPE = {"members": 10, "curve_units": 3, "learning_rate": 2e-3}
_MOST_ROWS_BY_BATCH_SIZE = {16: 100, 64: 500, 128: 2000, 256: 8000, 512: 60_000, 1024: math.inf}
_ROUNDS, _PATIENCE = 40, 7
_FEW_CLASSES, _FEW_NUMBERS = 10, 128
_MOST_ROWS_FOR_A_KERNEL, _MOST_NEIGHBOURS = 2000, 16_000
# A member alone errs more often than the mean of them all.
_ENSEMBLE_GAIN = 0.9


def table_network(table: TableFolds, settings: Settings) -> Preset:
    classes = len(table.class_names)
    options: dict[str, Any] = {"categories": list(table.encoder.categories), **_SHAPE}
    options["hidden_units"] = settings.hidden_units or (32 if classes <= _FEW_CLASSES else 64,) * 2
    options["knots"] = int(np.clip(math.sqrt(table.rows) / 2, 9, 33))
    if settings.radius != 0:
        is_aimed = bool(settings.radius or settings.tolerance)
        options["robustness"] = _AIMED_ROBUSTNESS if is_aimed else _DEFAULT_ROBUSTNESS
        options["radius"] = settings.radius if is_aimed else TABLE_RADIUS
        options["tolerance"] = settings.tolerance and table.encoder.box(settings.tolerance)
    return Preset("A TableCRN", TABLE_CRN, classes, options, _schedule(table.rows, settings.epochs))


def _schedule(rows: int, epochs: int | None) -> dict[str, int]:
    size = min(size for size, most in _MOST_ROWS_BY_BATCH_SIZE.items() if rows <= most)
    if epochs:
        steps, patience = steps_a_pass(rows, size), 0
    else:
        # A round is about a pass over a middling table, and all rounds make four over a huge one.
        wanted = max(np.clip(rows / size, 32, 64), 4 * rows / (size * _ROUNDS))
        steps, patience = GROUPED_STEPS * math.ceil(wanted / GROUPED_STEPS), _PATIENCE
    fit = {"epochs": epochs or _ROUNDS, "steps_per_epoch": steps}
    return {"batch_size": size, **fit, "patience": patience}


def may_suit_plain_networks(table: TableFolds, error: float) -> bool:
    """Whether they could beat a `TableCRN` whose members have this held-out error.

    They do where distances matter more than single columns: on embeddings, and wherever a quick
    classifier that knows only distances does better.
    """
    x, labels = table.final.x, table.final.labels
    numbers = x.shape[1] - len(table.encoder.categories)
    if numbers > _FEW_NUMBERS or (numbers and len(table.class_names) > _FEW_CLASSES):
        return True
    # One row of each group, or its fellows would be its neighbours.
    rows = np.sort(table.final.bonds.one_of_each(len(x)))
    by_distance = kernel_error if len(rows) <= _MOST_ROWS_FOR_A_KERNEL else neighbour_error
    rows = rows[:: 1 + len(rows) // _MOST_NEIGHBOURS]
    sample = x[rows][:, :numbers], labels[rows]
    chance = math.sqrt(error / len(sample[1]))
    return bool(numbers) and by_distance(*sample) < _ENSEMBLE_GAIN * error - chance

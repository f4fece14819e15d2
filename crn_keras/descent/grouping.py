"""When several training steps can run in one call."""

import math
from collections.abc import Callable
from typing import Any

import keras

from crn_keras.callbacks import SVDProjection
from crn_keras.distribution.strategies import strategy_of

GROUPED_STEPS = 16
# A fit of so many steps is cut into this many, for the curves and the backup.
_ROUNDS = 10
_BATCH_HOOKS = [name for name in vars(keras.callbacks.Callback) if "batch" in name]


def can_group_steps(model: keras.Model, callbacks: list, *step_limits: int | None) -> bool:
    """Whether `GROUPED_STEPS` steps can run in one call with nobody able to tell.

    On TensorFlow each call costs about a millisecond, which is most of a small network's step.
    """
    return (
        keras.backend.backend() == "tensorflow"
        # Under a strategy, the loop that Keras builds around the steps fails.
        and strategy_of(model) is None
        and model.steps_per_execution == 1
        and not model.run_eagerly
        and all((limit or 0) % GROUPED_STEPS == 0 for limit in step_limits)
        and not any(map(_watches_batches, callbacks))
    )


def _watches_batches(callback: Any) -> bool:
    if isinstance(callback, SVDProjection):
        return callback.every != "epoch"
    if isinstance(callback, keras.callbacks.ModelCheckpoint | keras.callbacks.BackupAndRestore):
        return callback.save_freq != "epoch"
    if (tuner := getattr(callback, "tuner", None)) and _is_stock(callback.on_batch_end):
        # keras-tuner's callback passes every batch on to the tuner, whose own hooks do nothing.
        return not (_is_stock(tuner.on_batch_begin) and _is_stock(tuner.on_batch_end))
    return any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in _BATCH_HOOKS
    )


def _is_stock(hook: Callable) -> bool:
    return hook.__module__.startswith("keras_tuner.")


def steps_a_pass(rows: int, batch_size: int) -> int:
    """Return the steps of about one pass; of a long one, as many as fill whole calls."""
    steps = math.ceil(rows / batch_size)
    return GROUPED_STEPS * round(steps / GROUPED_STEPS) if steps > 10 * GROUPED_STEPS else steps


def in_rounds(steps: int) -> dict[str, int]:
    """Return the arguments of `fit` for at least this many steps, which fill whole calls."""
    calls = math.ceil(steps / (_ROUNDS * GROUPED_STEPS))
    return {"epochs": _ROUNDS, "steps_per_epoch": calls * GROUPED_STEPS}

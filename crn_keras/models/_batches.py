"""Training data as the batches that `CRN.fit` hands to Keras."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from crn_keras._labels import class_ids
from crn_keras.callbacks import SVDProjection

STEPS_A_CALL = 16
_BATCH_HOOKS = [name for name in vars(keras.callbacks.Callback) if "batch" in name]


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.asarray(sample_weight, np.float32).reshape(-1)
    if len(weights) != rows or not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(
            f"Expected {rows} finite, non-negative sample weights. Received: {len(weights)}, "
            f"from {weights.min(initial=np.inf)} to {weights.max(initial=-np.inf)}"
        )
    return weights


def class_weight_table(class_weight: Mapping[int, float], num_classes: int) -> np.ndarray:
    """Return one weight a class. Keys are labels, so -1 names the first of two classes."""
    table = np.ones(num_classes, np.float32)
    keys = np.asarray(class_ids(np.array(list(class_weight)), num_classes))
    table[keys] = checked_weights(list(class_weight.values()), len(keys))
    return table


def split_off_validation(arrays: tuple, share: float) -> tuple[tuple, tuple]:
    """Hold out the last rows, as Keras's `validation_split` does."""
    cut = int(len(arrays[0]) * (1 - share))
    if not 0 < cut < len(arrays[0]):
        raise ValueError(
            f"`validation_split={share}` leaves no training or no validation rows "
            f"out of {len(arrays[0])}."
        )
    return tuple(array[:cut] for array in arrays), tuple(array[cut:] for array in arrays)


def array_batches(arrays: tuple, batch_size: int, *, seed: int | None, endless: bool) -> Any:
    """Return a `tf.data.Dataset` over the arrays, in a new order each pass if there is a seed.

    Keras's own adapter draws its order from no seed of ours, and repeats it in every epoch.
    """
    import tensorflow as tf

    rows = len(arrays[0])
    tensors = tuple(
        tf.constant(array.astype(np.float32) if array.dtype == np.float64 else array)
        for array in arrays
    )

    def one_pass(key: Any) -> Any:
        order = tf.range(rows)
        if seed is not None:
            order = tf.random.experimental.stateless_shuffle(order, tf.stack([key, 0]))
        return tf.data.Dataset.from_tensors(order).rebatch(batch_size)

    keys = tf.data.Dataset.random(seed or 0, rerandomize_each_iteration=True)
    batches = (keys if endless else keys.take(1)).flat_map(one_pass)
    if not endless:
        batches = batches.apply(tf.data.experimental.assert_cardinality(-(-rows // batch_size)))
    # Zipped in, the arrays are shared; captured by the function, they would be copied into it.
    batches = tf.data.Dataset.zip(batches, tf.data.Dataset.from_tensors(tensors).repeat())
    batches = batches.map(lambda chosen, data: tuple(tf.gather(part, chosen) for part in data))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.prefetch(2).with_options(options)


def with_class_weights(batches: Any, table: np.ndarray) -> Any:
    """Multiply the sample weights of a `tf.data.Dataset` by those of each row's class."""
    import tensorflow as tf

    def weigh(x: Any, y: Any, sample_weight: Any = 1.0) -> tuple:
        weights = tf.gather(table, class_ids(y, len(table)))
        return x, y, weights * tf.cast(sample_weight, tf.float32)

    return batches.map(weigh)


def can_group_steps(model: keras.Model, callbacks: list, *step_limits: int | None) -> bool:
    """Whether `STEPS_A_CALL` steps can run in one call with nobody able to tell.

    On TensorFlow each call costs about a millisecond, which is most of a small network's step.
    """
    return (
        keras.backend.backend() == "tensorflow"
        and model.steps_per_execution == 1
        and not model.run_eagerly
        and all((limit or 0) % STEPS_A_CALL == 0 for limit in step_limits)
        and not any(map(_watches_batches, callbacks))
    )


def _watches_batches(callback: Any) -> bool:
    if isinstance(callback, SVDProjection):
        return callback.every != "epoch"
    if isinstance(callback, keras.callbacks.ModelCheckpoint | keras.callbacks.BackupAndRestore):
        return callback.save_freq != "epoch"
    return any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in _BATCH_HOOKS
    )

"""Training data as the batches that `CRN.fit` hands to Keras."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from crn_keras.feeding.labels import class_ids
from crn_keras.feeding.reading import checked_weights
from crn_keras.numerics.blocks import is_on_disk, row_blocks, subset

# Rows on disk are shuffled in windows of this many values, each read as this many random runs.
_WINDOW_VALUES = 2**23
_RUNS_A_WINDOW = 1024


def class_weight_table(class_weight: Mapping[int, float], num_classes: int) -> np.ndarray:
    """Return one weight a class. Keys are labels, so -1 names the first of two classes."""
    table = np.ones(num_classes, np.float32)
    keys = keras.ops.convert_to_numpy(class_ids(np.array(list(class_weight)), num_classes))
    table[keys] = checked_weights(list(class_weight.values()), len(keys))
    return table


def split_off_validation(arrays: tuple, share: float) -> tuple[tuple, ...]:
    """Hold out the last rows, as Keras's `validation_split` does."""
    cut = int(len(arrays[0]) * (1 - share))
    if not 0 < cut < len(arrays[0]):
        raise ValueError(
            f"`validation_split={share}` leaves no training or no validation rows "
            f"out of {len(arrays[0])}."
        )
    return tuple(
        tuple(subset(array, rows) for array in arrays) for rows in (slice(cut), slice(cut, None))
    )


class EpochCounter(keras.callbacks.Callback):
    """Tells a dataset which pass it is on. Keras starts more passes than it has epochs."""

    finished = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.finished += 1


def array_batches(
    arrays: tuple,
    batch_size: int,
    *,
    seed: int | None,
    steps_done: int = 0,
    epochs: EpochCounter | None = None,
    only_whole: bool = False,
) -> Any:
    """Return a `tf.data.Dataset` over the arrays, in a new order each pass if there is a seed.

    Keras's own adapter draws its order from no seed of ours, and repeats it in every epoch.

    Args:
        arrays: Features, which may be on disk, and what goes with them.
        batch_size: Rows a batch.
        seed: Fixes the orders.
        steps_done: The dataset goes on from where this many steps left off.
        epochs: If given, the dataset is one pass. Otherwise it has no end.
        only_whole: Whether to leave out each pass's last, smaller batch.
    """
    import tensorflow as tf

    batches_a_pass = (len(arrays[0]) + (0 if only_whole else batch_size - 1)) // batch_size
    passes_done, steps_into_pass = divmod(steps_done, batches_a_pass)
    if epochs is None:
        passes = tf.data.Dataset.counter(passes_done)
    else:
        passes = tf.data.Dataset.range(1).map(
            lambda _: tf.ensure_shape(
                tf.numpy_function(lambda: np.int64(passes_done + epochs.finished), [], tf.int64), ()
            )
        )
    read = _from_disk if is_on_disk(arrays[0]) else _from_memory
    batches = read(arrays, batch_size, seed, passes)
    if only_whole:
        batches = batches.filter(lambda x, *_: tf.shape(x)[0] == batch_size)
    if epochs is None:
        batches = batches.skip(steps_into_pass)
    else:
        batches = batches.apply(tf.data.experimental.assert_cardinality(batches_a_pass))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.prefetch(2).with_options(options)


def _from_memory(arrays: tuple, batch_size: int, seed: int | None, passes: Any) -> Any:
    import tensorflow as tf

    def one_pass(key: Any) -> Any:
        order = tf.range(len(arrays[0]))
        if seed is not None:
            order = tf.random.experimental.stateless_shuffle(order, tf.stack([key, seed]))
        return tf.data.Dataset.from_tensors(order).rebatch(batch_size)

    # Zipped in, the arrays are shared; captured by the function, they would be copied into it.
    shared = tf.data.Dataset.from_tensors(tuple(tf.constant(_narrowed(a)) for a in arrays)).repeat()
    batches = tf.data.Dataset.zip(passes.flat_map(one_pass), shared)
    return batches.map(lambda chosen, data: tuple(tf.gather(part, chosen) for part in data))


def _from_disk(arrays: tuple, batch_size: int, seed: int | None, passes: Any) -> Any:
    import tensorflow as tf

    rows = len(arrays[0])
    window = batch_size * max(1, _WINDOW_VALUES * rows // arrays[0].size // batch_size)
    run = max(1, min(window, rows) // _RUNS_A_WINDOW)

    def one_pass(key: int) -> Iterator[tuple]:
        random, order = np.random.default_rng([seed or 0, key]), np.arange(rows)
        if seed is not None:
            order = (run * random.permutation(-(-rows // run))[:, None] + np.arange(run)).ravel()
            order = order[order < rows]
        for part in row_blocks(rows, 1, window):
            chosen = np.sort(order[part])
            mix = slice(None) if seed is None else random.permutation(len(chosen))
            yield tuple(_narrowed(array[chosen])[mix] for array in arrays)

    specs = tuple(tf.TensorSpec((None, *a.shape[1:]), _narrowed(a[:1]).dtype) for a in arrays)

    def batches_of_pass(key: Any) -> Any:
        windows = tf.data.Dataset.from_generator(one_pass, args=(key,), output_signature=specs)
        return windows.prefetch(1).rebatch(batch_size)

    return passes.flat_map(batches_of_pass)


def _narrowed(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def with_class_weights(batches: Any, table: np.ndarray) -> Any:
    """Multiply the sample weights of a `tf.data.Dataset` by those of each row's class."""
    import tensorflow as tf

    def weigh(x: Any, y: Any, sample_weight: Any = 1.0) -> tuple:
        # Not `class_ids`, which computes on the active backend. The labels have been checked.
        ids = tf.argmax(y, axis=1) if y.shape[1:].num_elements() > 1 else tf.reshape(y, [-1])
        weights = tf.gather(table, tf.maximum(tf.cast(ids, tf.int32), 0))
        # Transposed, since a row may have a weight for each member of an ensemble.
        return x, y, tf.transpose(weights * tf.transpose(tf.cast(sample_weight, tf.float32)))

    return batches.map(weigh)

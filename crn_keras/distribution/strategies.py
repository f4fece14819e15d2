"""Devices and `tf.distribute` strategies, as the models use them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.numerics.placement import HOST, Host, Placement
from crn_keras.runtime.backend import Tensor, full_float32
from crn_keras.runtime.watching import note_pass

# Below this many values, the host has finished before a GPU has started.
_WORTH_A_GPU = 2**22


def strategy_of(model: keras.Model) -> Any:
    """Return the strategy under which Keras runs the model, or None."""
    if not hasattr(model, "distribute_strategy"):
        return None
    import tensorflow as tf

    strategy = model.distribute_strategy
    is_default = strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
    return None if is_default else strategy


def strategy_scope(model: keras.Model) -> contextlib.AbstractContextManager:
    strategy = strategy_of(model)
    return strategy.scope() if strategy else contextlib.nullcontext()


def placement_of(model: keras.Model) -> Placement:
    return KerasPlacement(strategy_of(model))


class KerasDevice(Host):
    """A device of the active backend, such as `"gpu:0"`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with keras.device(self.name), full_float32():
            yield

    def put(self, array: np.ndarray) -> Tensor:
        with self.scope():
            # TensorFlow makes a constant on the host, and would copy it at every use.
            return ops.copy(ops.convert_to_tensor(array))

    def get(self, tensor: Tensor) -> np.ndarray:
        return ops.convert_to_numpy(tensor)

    def row_products(self, left: Tensor, right: Tensor) -> Tensor:
        return ops.einsum("ik,jk->ij", left, right)

    def gram(self, rows: Tensor) -> Tensor:
        return ops.einsum("ki,kj->ij", rows, rows)


class KerasPlacement(Placement):
    """The workers and devices of a strategy; without one, the first GPU if there is any."""

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        if strategy is None:
            self._names = _gpus()[:1]
            return
        local = strategy.extended.worker_devices
        self._names = [name.rpartition("device:")[2].lower() for name in local]
        self.workers = strategy.num_replicas_in_sync // len(local)
        numbers = strategy.experimental_distribute_values_from_function(
            lambda replica: replica.replica_id_in_sync_group
        )
        self.worker = int(strategy.experimental_local_results(numbers)[0]) // len(local)

    def devices(self, values: int, dtype: np.dtype) -> Sequence[Host]:
        has_gpu = any(name.startswith("gpu") for name in self._names)
        worthwhile = values >= _WORTH_A_GPU if has_gpu else len(self._names) > 1
        # GPUs are slow in float64, and JAX does not compute in it unless told to.
        if not worthwhile or dtype == np.float64:
            return (HOST,)
        return [KerasDevice(name) for name in self._names]

    def total(self, values: Any) -> Any:
        if self.workers == 1:
            return values
        import tensorflow as tf

        values = np.asarray(values)
        first = self.worker * len(self._names)
        shares = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(
                values if replica.replica_id_in_sync_group == first else np.zeros_like(values)
            )
        )
        return np.array(self.strategy.reduce("SUM", shares, axis=None))[()]


def _gpus() -> list[str]:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        count = len(tf.config.list_logical_devices("GPU"))
    elif keras.backend.backend() == "jax":
        import jax

        count = jax.local_device_count() if jax.default_backend() == "gpu" else 0
    else:
        import torch

        count = torch.cuda.device_count()
    return [f"gpu:{number}" for number in range(count)]


def measure_batch(
    model: keras.Model, labels: Tensor, scores: Tensor, weights: Tensor
) -> tuple[dict[str, Any], float]:
    """Add a batch that every worker has to the metrics; return their values, and its loss."""

    def update() -> Tensor:
        note_pass(model)
        model.compute_metrics(None, labels, scores, weights)
        return model.compute_loss(None, labels, scores, weights)

    if strategy := strategy_of(model):
        # Each replica sees the whole batch, which changes no mean, and scales its loss down.
        loss = strategy.experimental_local_results(strategy.run(update))[0]
        loss = loss * strategy.num_replicas_in_sync
    else:
        loss = update()
    logs = keras.tree.map_structure(ops.convert_to_numpy, model.get_metrics_result())
    return keras.tree.map_structure(lambda value: np.asarray(value).tolist(), logs), float(loss)


def plain_copy(model: keras.Model) -> keras.Model:
    """Return a model that belongs to no strategy: `model` itself, or a copy of it."""
    if strategy_of(model) is None:
        return model
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model))
    copy.set_weights(model.get_weights())
    return copy

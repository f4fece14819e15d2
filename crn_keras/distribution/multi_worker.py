"""What Keras's `fit` lacks to run under `MultiWorkerMirroredStrategy`."""

from typing import Any

import keras
from keras import ops

from crn_keras.distribution.strategies import strategy_of
from crn_keras.runtime.internals import BuildsItself


class MultiWorkerFit(BuildsItself):
    """Mixin for a model that creates all its variables before it calls Keras's `fit`."""

    def is_on_a_cluster(self) -> bool:
        strategy = strategy_of(self)
        local = strategy.extended.worker_devices if strategy else ()
        return bool(local) and strategy.num_replicas_in_sync > len(local)

    def train_step(self, *args: Any) -> Any:
        return self._for_averaging(super().train_step(*args))  # type: ignore[misc]

    def test_step(self, *args: Any) -> Any:
        return self._for_averaging(super().test_step(*args))  # type: ignore[misc]

    def _for_averaging(self, logs: Any) -> Any:
        """Keras averages the workers' logs along axis 0, which a scalar does not have."""
        if not self.is_on_a_cluster():
            return logs
        return keras.tree.map_structure(lambda value: ops.expand_dims(value, 0), logs)

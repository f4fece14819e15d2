"""What Keras's `fit` lacks to run under `MultiWorkerMirroredStrategy`."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from crn_keras._distribution import placement_of


class MultiWorkerFit:
    """Mixin for a model that creates all its variables before it calls Keras's `fit`."""

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Keras would average a batch over the workers here, which fails.
        if placement_of(self).workers == 1:
            super()._maybe_symbolic_build(*args, **kwargs)  # type: ignore[misc]

    def _make_function(self, step_function: Callable, **kwargs: Any) -> Callable:
        def with_an_axis(data: Any) -> Any:
            # Keras averages the workers' logs along axis 0, which a scalar does not have.
            return keras.tree.map_structure(lambda v: ops.expand_dims(v, 0), step_function(data))

        step = with_an_axis if placement_of(self).workers > 1 else step_function
        return super()._make_function(step, **kwargs)  # type: ignore[misc]

"""The table of rules."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from crn_keras.certification.bound import Bound

# Looked up by exact type: a subclass may compute anything.
RULES: dict[type, Callable[..., Bound]] = {}


def register_bound[Rule: Callable[..., Bound]](*kinds: type) -> Callable[[Rule], Rule]:
    """Return a decorator that makes a function the rule for these classes of layer.

    The rule takes the layer and then the arguments of its `call`, with a `Bound` in place of each
    tensor, and returns the `Bound` of the output. It is called for every certificate, so it can
    read the weights. Certificates are only as true as the rule. Subclasses need their own.

    Example:

    ```python
    class Doubling(keras.layers.Layer):
        def call(self, inputs):
            return 2 * inputs

    @register_bound(Doubling)
    def doubling_bound(layer, inputs):
        return inputs.through(slope=2.0)
    ```
    """
    if not kinds or not all(isinstance(k, type) and issubclass(k, keras.Operation) for k in kinds):
        raise ValueError(f"Expected classes of layer. Received: {kinds}")

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def in_every_rank(name: str, ranks: str = "123") -> list[type]:
    """Return Keras's layers `name1D`, `name2D` and so on."""
    return [getattr(keras.layers, f"{name}{rank}D") for rank in ranks]


def as_float64(value: Any) -> np.ndarray:
    """Return a weight or a constant as it is now. None, as for a missing bias, is 0."""
    if isinstance(value, keras.Variable) or keras.ops.is_tensor(value):
        value = keras.ops.convert_to_numpy(value)
    return np.asarray(0.0 if value is None else value, np.float64)


def tiled_norm(values: Any, count: int) -> float:
    """Return the norm of `values` once they are broadcast to a row of `count`."""
    values = as_float64(values)
    return float(np.linalg.norm(values) * np.sqrt(count / values.size))

"""The optimizer of a `TableCRN`."""

from typing import Any

import keras
from keras import ops

from crn_keras.optimizers import TangentMuon
from crn_keras.runtime.backend import serializable

# The Adam rate of each kind of weight, in units of the rate that turns the kernels.
_PACES = {
    "rises": 4.0,
    "vectors": 8.0,
    "log_emphasis": 8.0,
    "hidden bias": 24.0,
    "bias": 8.0,
    "kernel": 48.0,
}
# The average covers about the last 1 / (1 + this) of the steps so far.
_AVERAGE_SHORTNESS = 6.0


@serializable
class TableMuon(TangentMuon):
    """`TangentMuon` with a pace for each kind of weight, and an average that grows with the fit.

    All curves share one second moment, and so do all categories. With one each, a column of noise
    or a rare category would be learned as fast as one that matters.

    Args:
        learning_rate: As for `TangentMuon`.
        members: The size of the ensemble. Each member's part of the head is smaller by as much.
    """

    def __init__(self, learning_rate: Any = 2e-3, *, members: int = 1, **kwargs: Any) -> None:
        defaults = {"beta_2": 0.98, "use_ema": True, "ema_momentum": 0.99}
        super().__init__(learning_rate, **defaults | kwargs)
        self.members = members

    def _pace_of(self, variable: keras.Variable) -> float:
        if variable.name == "bias" and len(variable.shape) == 2:
            return _PACES["hidden bias"]
        return _PACES[variable.name] / (self.members if variable.name == "kernel" else 1)

    def _moment(self, variable: keras.Variable) -> keras.Variable:
        if variable.name in ("rises", "vectors"):
            return self.add_variable((), name=f"{variable.name}_moment")
        return super()._moment(variable)

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        final, step = self.ema_momentum, ops.cast(self.iterations + 1, "float32")
        self.ema_momentum: Any = ops.minimum(final, step / (step + _AVERAGE_SHORTNESS))
        try:
            super().apply(grads, trainable_variables)
        finally:
            self.ema_momentum = final

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "members": self.members}

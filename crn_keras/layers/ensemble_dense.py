"""Several contractive layers side by side."""

from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.constraints import EachContraction
from crn_keras.layers.contractive_dense import ACTIVATIONS, ContractiveDense
from crn_keras.layers.max_min import max_min
from crn_keras.numerics.orthogonality import flipped
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable
from crn_keras.runtime.watching import note_pass


@serializable
class EnsembleDense(ContractiveDense):
    """One `ContractiveDense` for each member of an ensemble, computed as one batched product.

    No member reads another's values, so the whole layer is contractive too.

    Args:
        units: Width of each member's output.
        activation: `"maxmin"`, `"relu"`, or `"linear"` or `None` for neither.
        use_bias: Whether to add a bias.
        seed: Fixes the initial kernels, which are orthogonal.

    Input shape:
        `(batch, members, features)`.

    Output shape:
        `(batch, members, units)`.

    Example:

    ```python
    keras.Sequential([keras.Input((8,)), ColumnCurves(members=5), EnsembleDense(48)])
    ```
    """

    _CONTRACTION = EachContraction

    def __init__(
        self,
        units: int,
        activation: str | None = "maxmin",
        *,
        use_bias: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, use_bias=use_bias, **kwargs)
        self.seed = arguments.seed(seed)
        self.input_spec = keras.InputSpec(ndim=3)

    def _initial_kernel(self, shape: tuple, dtype: str) -> Tensor:
        left, _, right = np.linalg.svd(np.random.default_rng(self.seed).normal(size=shape), False)
        return ops.convert_to_tensor(left @ right, dtype)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        note_pass(self)
        # With the batch last all operations run on long rows, which halves a step on TensorFlow.
        # Between two such layers the transposes cancel.
        inputs = ops.transpose(ops.cast(inputs, self.variable_dtype), (1, 2, 0))
        outputs = ops.matmul(flipped(self.kernel), inputs)
        if self.bias is not None:
            outputs += ops.expand_dims(self.bias, 2)
        is_paired = self.activation == "maxmin"
        outputs = max_min(outputs, axis=1) if is_paired else ACTIVATIONS[self.activation](outputs)
        return ops.transpose(outputs, (2, 0, 1))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["kernel_initializer"], config["sum_dtype"]
        return {**config, "seed": self.seed}

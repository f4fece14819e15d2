"""The served inputs of a bare Keras model."""

from typing import Any

import keras
import numpy as np

from crn_keras.certification.certificates import INPUT_UNIT
from crn_keras.certification.fold import EXACT_INPUTS, InputError
from crn_keras.data.encoders.base import FEATURES, Encoder, Field
from crn_keras.graph import declared_inputs
from crn_keras.runtime.backend import Tensor


class ModelInputs(Encoder):
    """Passes floats on as `predict` would: one input as `features`, several under their names."""

    radius_unit = INPUT_UNIT

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.declared = declared = keras.tree.flatten(declared_inputs(model))
        if any(None in tensor.shape[1:] for tensor in declared) or declared[0].shape[1:] == ():
            shapes = [tensor.shape for tensor in declared]
            raise ValueError(f"Expected a model whose inputs have fixed shapes. Received: {shapes}")
        self.names = [tensor.name for tensor in declared] if len(declared) > 1 else [FEATURES]

    def fields(self) -> dict[str, Field]:
        fields = (Field(tensor.shape[1:], keras.config.floatx()) for tensor in self.declared)
        return dict(zip(self.names, fields, strict=True))

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        return {
            name: random.random((rows, *shape)).round(2).astype(dtype)
            for name, (shape, dtype) in self.fields().items()
        }

    def from_fields(self, values: dict[str, Tensor]) -> list[Tensor]:
        return [values[name] for name in self.names]

    def call(self, inputs: list[Tensor]) -> list[Tensor]:
        return list(map(_in_range, inputs, self.declared, strict=True))

    def feature_error(self, reading_roundoffs: float = 1.0) -> InputError:
        # The cast to float32 that follows the reading of a number is counted, with room to spare.
        return EXACT_INPUTS


def _in_range(values: Tensor, declared: Any) -> Tensor:
    """An integer `Input` would wrap what it cannot hold. Clipping stretches no distance."""
    if "int" not in declared.dtype:
        return values
    limits = np.iinfo(declared.dtype)
    highest = min(limits.max, float(np.nextafter(np.float32(limits.max + 1), np.float32(0))))
    clipped = keras.ops.clip(values, float(limits.min), float(highest))
    return keras.ops.where(keras.ops.isfinite(values), clipped, values)

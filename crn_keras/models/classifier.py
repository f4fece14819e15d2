"""What the CRN and the layerwise models have in common as Keras models."""

from typing import Any

import keras

from crn_keras.metrics import for_margin_scores
from crn_keras.runtime.backend import full_float32


class Classifier(keras.Model):
    """A model that gives one score a class."""

    num_classes: int
    input_shape: tuple

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.num_classes)

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        self._jit_compile_given = kwargs.get("jit_compile", "auto")
        super().compile(optimizer, loss, **for_margin_scores(kwargs))

    def get_compile_config(self) -> dict[str, Any]:
        # Keras stores what "auto" meant here, which on PyTorch would compile for a minute.
        return {**super().get_compile_config(), "jit_compile": self._jit_compile_given}

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Predict as `keras.Model.predict` does, but never in TF32, which no radius allows for."""
        with full_float32():
            return super().predict(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        with full_float32():
            return super().predict_on_batch(x)

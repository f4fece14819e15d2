"""A classifier together with everything that stands between it and raw data."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import scipy.special
from keras import ops

from crn_keras.feeding.labels import positions_of
from crn_keras.runtime.backend import Tensor, serializable
from crn_keras.tolerance import checked_tolerance


@serializable
class Predictor(keras.Model):
    """The model of a run: preprocessing, a trained classifier, class names and calibration.

    `predict` takes raw inputs and returns the classifier's scores. `crn_keras.certify` returns
    radii in `radius_unit`, which is about the encoder's output and not the raw input.

    Args:
        encoder: A `crn_keras.data.Encoder`, which turns raw inputs into features.
        classifier: A model from features to one score a class.
        class_names: The name of each class, in the order of the scores.
        sharpness: The inverse temperature by which `probabilities` multiplies the scores.
        tolerance: That for which the model reports its `headroom` unless it is given another.
        offsets: What the scores of each class are raised by, to set the decision for a goal. They
            are in the classifier's last bias, and `probabilities` takes them off again.
        positive: The class that the goal is about, if there is one.

    Example:

    ```python
    predictor = crn_keras.zoo.load_trained("mnist-radius-1.0")
    print(predictor.class_names, predictor.radius_unit, predictor.classifier)
    ```
    """

    def __init__(
        self,
        encoder: Any,
        classifier: keras.Model,
        class_names: Sequence[str],
        sharpness: float = 1.0,
        tolerance: Any = None,
        offsets: Sequence[float] | float = 0.0,
        positive: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.encoder, self.classifier = encoder, classifier
        self.class_names = tuple(map(str, class_names))
        self.sharpness, self.positive = float(sharpness), positive
        self.offsets = np.array(offsets, np.float32)
        # Kept from Keras's tracking, and saved as pairs: a column may be called "class_name".
        self.__dict__["tolerance"] = checked_tolerance(dict(tolerance)) if tolerance else None
        # The encoder centres float64 inputs before it narrows them.
        self.autocast = False
        self.built = True

    @property
    def radius_unit(self) -> str:
        return self.encoder.radius_unit

    @property
    def batch_size(self) -> int:
        """How many rows to score at once. A coder makes each row far larger."""
        return 64 if getattr(self.classifier, "features", None) else self.encoder.batch_size

    def __call__(self, inputs: Any, **kwargs: Any) -> Tensor:
        """Return scores for raw inputs: an array, a DataFrame or image files, as in training."""
        if ops.is_tensor(inputs) or isinstance(inputs, keras.KerasTensor):
            return super().__call__(inputs, **kwargs)
        return self.classifier(self.encoder.features(inputs), training=False)

    def call(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.encoder(inputs), training=False)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        return self.classifier.predict(
            self.encoder.features(x), batch_size or 1024, *args, **kwargs
        )

    def evaluate(self, x: Any, y: Any, batch_size: int | None = None, **kwargs: Any) -> Any:
        """Return the classifier's loss and metrics on raw inputs, with labels as class names."""
        ids = self.class_ids(y)
        if ids.min() < 0:
            raise ValueError(
                f"Expected labels among {self.class_names}. Received: {np.asarray(y)[ids < 0][0]!r}"
            )
        return self.classifier.evaluate(self.encoder.features(x), ids, batch_size or 1024, **kwargs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            "A run's model is finished. To train on, fit `model.classifier` on "
            "`model.encoder.features(x)` and `model.class_ids(y)`."
        )

    def export(self, filepath: Any, format: str = "tf_saved_model", **options: Any) -> None:
        """Export raw inputs to scores, as Keras does. `to_serving` adds labels and radii."""
        is_plain = format == "tf_saved_model" and set(options) <= {"verbose"}
        if not (is_plain and keras.backend.backend() == "tensorflow"):
            super().export(filepath, format, **options)
            return
        # Keras cannot tell the inputs, which are the encoder's. A late import, as it needs this.
        from crn_keras.export.saved_graph import write_scores

        write_scores(self, Path(filepath))

    def with_parts(self, encoder: Any, classifier: keras.Model | None = None) -> Predictor:
        """Return a model that decides as this one does, on other parts."""
        decision = self.sharpness, self.tolerance, self.offsets.tolist(), self.positive
        return Predictor(encoder, classifier or self.classifier, self.class_names, *decision)

    def class_ids(self, labels: Any) -> np.ndarray:
        """Return the index of each label among the class names, or -1."""
        return positions_of(labels, self.class_names)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Turn scores into probabilities. Without offsets the largest is that of the label."""
        return ops.softmax((scores - self.offsets) * self.sharpness)

    def probabilities_of(self, scores: np.ndarray) -> np.ndarray:
        """The same for an array."""
        return scipy.special.softmax((scores - self.offsets) * self.sharpness, axis=-1)

    def feature_batches(self, x: Any) -> Iterator[np.ndarray]:
        return self.encoder.feature_batches(x)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "classifier": keras.saving.serialize_keras_object(self.classifier),
            "class_names": list(self.class_names),
            "sharpness": self.sharpness,
            "offsets": self.offsets.tolist(),
            "positive": self.positive,
            "tolerance": self.tolerance and list(map(list, self.tolerance.items())),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Predictor:
        parts = {
            key: keras.saving.deserialize_keras_object(config[key])
            for key in ("encoder", "classifier")
        }
        return cls(**{**config, **parts})

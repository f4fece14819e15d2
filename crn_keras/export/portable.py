"""What the exports for runtimes without TensorFlow share."""

import importlib
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crn_keras.data.encoders import Encoder, ImageEncoder, TableEncoder
from crn_keras.data.encoders.base import FEATURES, Field
from crn_keras.export.extras import description_of
from crn_keras.export.signature import Signature, finite_rows
from crn_keras.export.verification import ExportError, compare
from crn_keras.models import Predictor
from crn_keras.plumbing.files import new_file, write_atomically
from crn_keras.runtime.backend import Tensor

_VALUES_COMPARED, _FEWEST_ROWS, _MOST_ROWS = 2**16, 4, 64

Runner = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


class DecodedImages(Encoder):
    """An `ImageEncoder` from where its images have been decoded and resized."""

    def __init__(self, images: ImageEncoder) -> None:
        super().__init__()
        self.images, self.radius_unit = images, images.radius_unit

    def fields(self) -> dict[str, Field]:
        return {FEATURES: Field(self.images.shape, "float32")}

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        pixels = np.random.default_rng(0).integers(256, size=(rows, *self.images.shape))
        return {FEATURES: pixels.astype(np.float32)}

    def call(self, inputs: Tensor) -> Tensor:
        features = self.images.features_of_pixels(inputs / 255)
        if self.images.network is None:
            return features
        # A network's rectifiers may turn NaN into 0.
        return tf.where(tf.expand_dims(finite_rows(inputs), 1), features, np.nan)

    def unfamiliar(self, features: Tensor, xp: Any = np) -> Tensor:
        return self.images.unfamiliar(features, xp)

    def box(self, tolerance: Any) -> Any:
        return self.images.box(tolerance)


def from_pixels(model: keras.Model) -> keras.Model:
    """Return a run on image files as one on pixels, and any other model as it is."""
    if isinstance(model, Predictor) and isinstance(model.encoder, ImageEncoder):
        return model.with_parts(encoder=DecodedImages(model.encoder))
    return model


def table_of(model: keras.Model) -> TableEncoder | None:
    encoder = model.encoder if isinstance(model, Predictor) else None
    return encoder if isinstance(encoder, TableEncoder) else None


def refuse_step(kind: str, step: str, columns: Sequence[str]) -> None:
    if columns:
        raise ExportError(
            f"{kind} cannot hold {step} in the columns {list(columns[:10])}. Export a SavedModel, "
            "or train with --ignore for them."
        )


def imported(extra: str, *modules: str) -> list[Any]:
    try:
        return [importlib.import_module(name) for name in modules]
    except ImportError as error:
        raise ExportError(f"This needs {error.name}: install crn-keras with [{extra}].") from None


def publish(
    path: Path, content: bytes, run: Runner, signature: Signature, exact: Signature, rows: int = 0
) -> Path:
    """Write a model that answers on its runtime as `exact` does, with its description beside it."""
    width = sum(math.prod(field.shape) for field in signature.fields.values())
    rows = max(rows, min(max(_VALUES_COMPARED // width, _FEWEST_ROWS), _MOST_ROWS))
    inputs = signature.encoder.made_up_inputs(rows)
    inputs = {
        name: values if values.dtype == object else values.astype(signature.fields[name].dtype)
        for name, values in inputs.items()
    }
    compare(run(inputs), inputs, exact, signature.encoder.centring_dtype == "float32")
    _check_gaps(run, inputs, exact)
    with new_file(path) as staged:
        staged.write_bytes(content)
    description = json.dumps(description_of(signature), indent=2) + "\n"
    write_atomically(path.with_name(f"{path.name}.json"), description)
    return path


def _check_gaps(run: Runner, inputs: dict[str, np.ndarray], exact: Signature) -> None:
    """Converters rewrite ops as if every number were finite."""
    odd = {name: values[:2].copy() for name, values in inputs.items()}
    for values in (values for values in odd.values() if values.dtype != object):
        values[0], values[1] = np.nan, np.inf
    served = run(odd)
    typed = zip(exact.specs.values(), exact.fields, strict=True)
    expected = exact({spec.name: tf.constant(odd[name], spec.dtype) for spec, name in typed})
    are_finite = (np.isfinite(rows).all() for rows in served.values() if rows.dtype.kind == "f")
    if (
        not all(are_finite)
        or ((served["class_id"] < 0) != (expected["class_id"] < 0).numpy()).any()
    ):
        raise ExportError("The export treats NaN or infinity otherwise than the Keras model does.")

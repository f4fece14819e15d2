"""The served function as a LiteRT model, of built-in ops and in float32."""

import copy
import re
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crn_keras.certification.forward import classifier_of
from crn_keras.data.encoders import ArrayEncoder, TableEncoder
from crn_keras.export import portable
from crn_keras.export.loaded_version import SIGNATURE
from crn_keras.export.saved_graph import write_graph
from crn_keras.export.signature import Signature
from crn_keras.export.verification import ExportError
from crn_keras.graph import all_layers
from crn_keras.layers import ContractiveDense
from crn_keras.models import Predictor
from crn_keras.plumbing.streams import silenced_errors

FILE = "model.tflite"
# A column this many deviations from 0 keeps four digits of them in float32.
_FARTHEST_FROM_ZERO = 2**11


def write_litert(model: keras.Model, folder: Path, **options: Any) -> Path:
    """`options` are those of `Signature`."""
    (runtime,) = portable.imported("litert", "ai_edge_litert.interpreter")
    model = portable.from_pixels(model)
    if table := portable.table_of(model):
        strings = [name for name, field in table.fields().items() if field.dtype == "string"]
        portable.refuse_step("LiteRT", "the reading of categories, dates or text", strings)
    exact, signature = Signature(model, **options), Signature(_in_float32(model), **options)
    content = _converted(signature)

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            with silenced_errors():
                return runtime.Interpreter(model_content=content).get_signature_runner()(**inputs)
        except RuntimeError as error:
            raise ExportError(f"LiteRT cannot run a step of this model: {error}") from error

    return portable.publish(folder / FILE, content, run, signature, exact)


def _in_float32(model: keras.Model) -> keras.Model:
    """Return a twin without float64. Its certificate allows for the greater rounding."""
    classifier = classifier_of(model)
    if _wide_layers(classifier):
        classifier = copy.deepcopy(classifier)
        for layer in _wide_layers(classifier):
            layer.sum_dtype = "float32"
    if not isinstance(model, Predictor):
        return classifier
    encoder = model.encoder
    if isinstance(encoder, ArrayEncoder | TableEncoder):
        far = [c.name for c in encoder.columns() if abs(c.zero) > _FARTHEST_FROM_ZERO]
        portable.refuse_step("LiteRT", "the centring in float64 of values far from 0", far)
        encoder = type(encoder).from_config(encoder.get_config())
        encoder.centring_dtype = "float32"
    return model.with_parts(encoder=encoder, classifier=classifier)


def _wide_layers(model: keras.Model) -> list[ContractiveDense]:
    dense = (layer for layer in all_layers(model) if isinstance(layer, ContractiveDense))
    return [layer for layer in dense if layer.sum_dtype == "float64"]


def _converted(signature: Signature) -> bytes:
    with tempfile.TemporaryDirectory() as scratch, silenced_errors():
        write_graph(Path(scratch), signature)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, [SIGNATURE])
        try:
            return converter.convert()
        except Exception as error:  # Its own class is not public.
            steps = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
            cause = ", ".join(steps) or str(error).strip().splitlines()[0][:300]
            raise ExportError(f"LiteRT has no built-in op for a step: {cause}") from None

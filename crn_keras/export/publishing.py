"""Exporting a model: checked first, and then published whole."""

import errno
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from crn_keras.certification import forward
from crn_keras.certification.columns import tolerance_of
from crn_keras.certification.regression import refuse_regression
from crn_keras.export.extras import write_extras
from crn_keras.export.litert_format import write_litert
from crn_keras.export.loaded_version import versions_in
from crn_keras.export.model_inputs import ModelInputs
from crn_keras.export.onnx_format import write_onnx
from crn_keras.export.other_backends import export_on_tensorflow
from crn_keras.export.saved_graph import write_graph
from crn_keras.export.signature import Signature
from crn_keras.export.verification import ExportError, verify
from crn_keras.plumbing.files import flush_to_disk, staging_folder
from crn_keras.runtime.internals import logits_behind


def to_serving(
    model: keras.Model,
    folder: str | os.PathLike,
    *,
    class_names: Sequence[str] | None = None,
    tolerance: Any = None,
) -> Path:
    """Export a model as the next version in a TF Serving model folder.

    `serving_default` takes the model's raw inputs and returns `label`, `class_id`, `scores`,
    `probabilities` and, if the model has a certificate, `radius`. The export is run in graph mode
    and compared with the model, and only then published, by one rename. On JAX and PyTorch, a
    second process with the TensorFlow backend does this from a `.keras` file.

    Args:
        model: Any model of `crn_keras.models`, or a Keras classifier.
        folder: The model's base folder. Versions already there are never touched.
        class_names: The `label` of each class. The default is a run's own, or else the indices.
        tolerance: That of the output `headroom`; see `crn_keras.headroom`. The default is the
            model's own. Without one there is no such output.

    Returns:
        The new version's folder.

    Raises:
        ValueError: The model is compiled for regression.
        ExportError: The export fails the check. Nothing is published.

    Example:

    ```python
    version = to_serving(model, "serving/digits", class_names=list("0123456789"))
    ```
    """
    return _export(to_serving, _write_version, model, folder, class_names, tolerance)


def to_onnx(
    model: keras.Model,
    folder: str | os.PathLike,
    *,
    class_names: Sequence[str] | None = None,
    tolerance: Any = None,
) -> Path:
    """Write `model.onnx` into a folder, and return its path. It needs the `onnx` extra.

    It has the arguments, inputs and outputs of `to_serving`, but takes pixels in place of image
    files. It is run on ONNX Runtime and compared with the model before it replaces any file.

    Raises:
        ExportError: ONNX cannot hold a step, which is named, or the export fails the check.

    Example:

    ```python
    import onnxruntime

    session = onnxruntime.InferenceSession(to_onnx(model, "exported"))
    labels, radii = session.run(["label", "radius"], {"features": x})
    ```
    """
    return _export(to_onnx, write_onnx, model, folder, class_names, tolerance)


def to_litert(
    model: keras.Model,
    folder: str | os.PathLike,
    *,
    class_names: Sequence[str] | None = None,
    tolerance: Any = None,
) -> Path:
    """Like `to_onnx`, for `model.tflite` and the `litert` extra. All inputs are float32 numbers.

    Example:

    ```python
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(to_litert(model, "exported")))
    radii = interpreter.get_signature_runner()(features=x)["radius"]
    ```
    """
    return _export(to_litert, write_litert, model, folder, class_names, tolerance)


def _export(
    public: Callable,
    write: Callable[..., Path],
    model: keras.Model,
    folder: str | os.PathLike,
    class_names: Sequence[str] | None,
    tolerance: Any,
) -> Path:
    _check_classifier(model)
    if keras.backend.backend() == "tensorflow":
        return write(model, Path(folder), class_names=class_names, tolerance=tolerance)
    tolerance = tolerance_of(model, tolerance)
    return export_on_tensorflow(public.__name__, model, folder, class_names, tolerance)


def _write_version(model: keras.Model, folder: Path, **options: Any) -> Path:
    signature = Signature(model, **options)
    with staging_folder(folder) as staging:
        try:
            write_graph(staging, signature)
            write_extras(staging, signature)
        except tf.errors.OpError as error:
            cause = error.message.strip().splitlines()[0]
            raise ExportError(f"Cannot write the export to '{folder}': {cause}") from error
        verify(staging, signature)
        flush_to_disk(staging)
        return _publish(staging)


def _check_classifier(model: keras.Model) -> None:
    if not isinstance(model, keras.Model) or not model.built:
        raise ValueError(f"Expected a built Keras model. Received: {model!r}")
    if model.compiled:
        outputs = forward.call(model, list(ModelInputs(model).made_up_inputs(1).values()))
        refuse_regression(model, outputs.shape[1], logits_behind(outputs) is not None)


def _publish(staging: Path) -> Path:
    while True:
        version = staging.parent / str(max(versions_in(staging.parent), default=0) + 1)
        try:
            return staging.rename(version)
        except OSError as error:
            # Another export took the number first; a rename never replaces a filled folder.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise

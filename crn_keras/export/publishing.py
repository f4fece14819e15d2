"""Writing a new version of a served model."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from crn_keras.certification import forward
from crn_keras.certification.columns import tolerance_of
from crn_keras.certification.regression import refuse_regression
from crn_keras.data.encoders.base import FEATURES
from crn_keras.export.extras import write_extras
from crn_keras.export.loaded_version import SIGNATURE, version_numbers
from crn_keras.export.model_inputs import ModelInputs
from crn_keras.export.other_backends import export_on_tensorflow
from crn_keras.export.signature import Signature
from crn_keras.export.verification import ExportError, verify
from crn_keras.plumbing.files import flush_to_disk, staging_folder
from crn_keras.runtime.internals import logits_behind, parse_saved_model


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
    """
    _check_classifier(model)
    if keras.backend.backend() != "tensorflow":
        return export_on_tensorflow(model, folder, class_names, tolerance_of(model, tolerance))
    signature = Signature(model, class_names, tolerance)
    with staging_folder(Path(folder)) as staging:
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


def write_graph(folder: Path, signature: Signature) -> None:
    # The model is not tracked, so only the variables that the graph reads are written.
    archive = keras.export.ExportArchive()
    archive.add_endpoint(SIGNATURE, lambda inputs: signature(inputs), [signature.specs])
    archive.write_out(str(folder), verbose=False)
    _name_inputs(folder, signature)


def write_scores(model: keras.Model, folder: Path) -> None:
    """Write what `keras.Model.export` does: an endpoint `serve` that returns the model's scores."""
    signature = Signature(model)
    archive = keras.export.ExportArchive()
    is_one = list(signature.fields) == [FEATURES]

    def serve(inputs: Any) -> Any:
        tensors = [inputs] if is_one else [inputs[name] for name in signature.specs]
        features = signature.features(dict(zip(signature.fields, tensors, strict=True)))
        return forward.call(signature.served, features)

    archive.add_endpoint("serve", serve, [signature.specs[FEATURES] if is_one else signature.specs])
    archive.write_out(str(folder), verbose=False)
    _name_inputs(folder, signature)


def _name_inputs(folder: Path, signature: Signature) -> None:
    """Give inputs the names of their columns. A server takes any name; tracing does not."""
    if list(signature.specs) == list(signature.fields):
        return
    names = dict(zip(signature.specs, signature.fields, strict=True))
    path = folder / "saved_model.pb"
    saved = parse_saved_model(path.read_bytes())
    inputs = saved.meta_graphs[0].signature_def[SIGNATURE].inputs
    tensors = {new: inputs[old].SerializeToString() for old, new in names.items()}
    inputs.clear()
    for name, tensor in tensors.items():
        inputs[name].ParseFromString(tensor)
    path.write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)


def _publish(staging: Path) -> Path:
    while True:
        version = staging.parent / str(max(version_numbers(staging.parent), default=0) + 1)
        try:
            return staging.rename(version)
        except OSError as error:
            # Another export took the number first; a rename never replaces a filled folder.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise

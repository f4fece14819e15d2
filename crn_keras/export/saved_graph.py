"""A signature's graph as a SavedModel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from crn_keras.certification import forward
from crn_keras.data.encoders.base import FEATURES
from crn_keras.export.loaded_version import SIGNATURE
from crn_keras.export.signature import Signature
from crn_keras.runtime.internals import parse_saved_model


def write_graph(folder: Path, signature: Signature) -> None:
    _write(folder, signature, SIGNATURE, lambda inputs: signature(inputs), signature.specs)


def write_scores(model: keras.Model, folder: Path) -> None:
    """Write what `keras.Model.export` does: an endpoint `serve` that returns the model's scores."""
    signature = Signature(model)
    is_one = list(signature.fields) == [FEATURES]

    def serve(inputs: Any) -> Any:
        tensors = [inputs] if is_one else [inputs[name] for name in signature.specs]
        features = signature.features(dict(zip(signature.fields, tensors, strict=True)))
        return forward.call(signature.served, features)

    specs = signature.specs[FEATURES] if is_one else signature.specs
    _write(folder, signature, "serve", serve, specs)


def _write(folder: Path, signature: Signature, name: str, serve: Callable, specs: Any) -> None:
    # The model is not tracked, so only the variables that the graph reads are written.
    archive = keras.export.ExportArchive()
    archive.add_endpoint(name, serve, [specs])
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

"""The check that an export must pass before it is published."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from crn_keras.certification import forward
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.export.signature import Signature
from crn_keras.runtime.backend import full_float32

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_ROWS = 8
_COARSE_SHARE = 0.01


class ExportError(ValueError):
    """An export would fail in the server, or answer differently from the Keras model.

    Example:

    ```python
    try:
        to_serving(model, "serving/digits")
    except ExportError as error:
        print("Nothing was published:", error)
    ```
    """


def verify(folder: Path, signature: Signature) -> None:
    """Run the export in graph mode and compare it with the Keras model, or raise `ExportError`."""
    inputs = signature.encoder.made_up_inputs(_ROWS)
    with full_float32():
        try:
            version = LoadedVersion(folder)
            _refuse_unservable_ops(version.meta_graph.graph_def)
            served = version.run(inputs)
        except tf.errors.OpError as error:
            raise ExportError(f"The export fails in graph mode: {error.message}") from error
    compare(served, inputs, signature)


def compare(
    served: dict[str, np.ndarray],
    inputs: dict[str, np.ndarray],
    signature: Signature,
    is_coarse: bool = False,
) -> None:
    """Raise `ExportError` unless an export's answers are the model's, and its proofs no larger.

    One that `is_coarse` has centred its inputs in float32.
    """
    with full_float32():
        tensors = {n: tf.constant(v, signature.fields[n].dtype) for n, v in inputs.items()}
        features = signature.features(tensors)
        expected = forward.decide(signature.classifier, signature.is_squashed, features)[0].numpy()

    chosen = expected[np.arange(len(expected)), served["class_id"]]
    found = np.column_stack([served["scores"], chosen])
    wanted = np.column_stack([expected, expected.max(axis=1)])
    difference = np.abs(found - wanted).max()
    is_near = is_coarse and difference <= _COARSE_SHARE * np.abs(wanted).max()
    if not (is_near or forward.are_alike(found, wanted, signature.classifier)):
        raise ExportError(f"The export's scores differ from the Keras model's by {difference:.3g}.")
    if signature.prover is not None:
        proven = signature.prover.prove(list(map(np.asarray, features)), served["scores"])
        if not all((served[name] <= values).all() for name, values in proven.items()):
            raise ExportError("The export's radii or headroom exceed those computed in float64.")


def _refuse_unservable_ops(graph: tf.compat.v1.GraphDef) -> None:
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    for node in nodes:
        if node.op in _PYTHON_OPS:
            raise ExportError(f"The model calls Python ('{node.name}'), which a server cannot.")
        if node.op.startswith("Xla") or (
            "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        ):
            raise ExportError(
                f"The model needs XLA ('{node.name}'), which a server has turned off."
            )

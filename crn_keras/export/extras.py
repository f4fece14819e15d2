"""The files beside the graph: warm-up requests, a description and an example request."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from crn_keras import __version__
from crn_keras.export.loaded_version import SIGNATURE
from crn_keras.export.signature import Signature

EXTRAS = "assets.extra"
EXAMPLE_REQUEST = f"{EXTRAS}/example_request.json"
_WARM_UP_ROWS = (1, 8)


def write_extras(folder: Path, signature: Signature) -> None:
    (folder / EXTRAS).mkdir()
    _write_warm_up(folder / EXTRAS / "tf_serving_warmup_requests", signature)
    row = {
        name: _as_json(values)[0] for name, values in signature.encoder.made_up_inputs(1).items()
    }
    (folder / EXAMPLE_REQUEST).write_text(json.dumps({"instances": [row]}) + "\n")
    description = description_of(signature) | {"example_request": EXAMPLE_REQUEST}
    (folder / EXTRAS / "description.json").write_text(json.dumps(description, indent=2) + "\n")


def description_of(signature: Signature) -> dict[str, Any]:
    return {
        "written_by": f"crn-keras {__version__}",
        "inputs": {name: field._asdict() for name, field in signature.fields.items()},
        "class_names": signature.class_names,
        "radius_unit": signature.radius_unit if signature.prover else None,
        "tolerance": signature.tolerance,
        "no_radius_because": signature.no_radius_because,
    }


def _write_warm_up(path: Path, signature: Signature) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for rows in _WARM_UP_ROWS:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = SIGNATURE
            for name, values in signature.encoder.made_up_inputs(rows).items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())


def _as_json(values: np.ndarray) -> list[Any]:
    if values.dtype != object:
        # Through text, so that 0.1 does not become 0.10000000149.
        return values.astype(str).astype(float).tolist()
    return [v if isinstance(v, str) else {"b64": base64.b64encode(v).decode()} for v in values]

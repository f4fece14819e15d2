"""Ask TF Serving for labels and radii over gRPC, on the stubs of tensorflow-serving-api.

python export/grpc_client.py HOST:PORT MODEL VERSION_FOLDER

It sends the example request of that exported version. The server's port is 8500 by default.
"""

import base64
import json
import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def predict(address, model, columns, dtypes):
    """Return an array for each output. Unlike JSON, a tensor must have its input's exact type."""
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = model, "serving_default"
    for name, values in columns.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(values, dtypes[name]))
    with grpc.insecure_channel(address) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
    return {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}


def raw(value):
    return base64.b64decode(value["b64"]) if isinstance(value, dict) else value


if __name__ == "__main__":
    if len(sys.argv) != 4:
        raise SystemExit(__doc__)
    extras = Path(sys.argv[3], "assets.extra")
    inputs = json.loads((extras / "description.json").read_bytes())["inputs"]
    rows = json.loads((extras / "example_request.json").read_bytes())["instances"]
    columns = {name: [raw(row[name]) for row in rows] for name in inputs}
    outputs = predict(*sys.argv[1:3], columns, {name: inputs[name]["dtype"] for name in inputs})
    for position, label in enumerate(outputs["label"]):
        proofs = (f"{n} {outputs[n][position]}" for n in ("radius", "headroom") if n in outputs)
        print(label.decode(), *proofs)

"""The example clients in export/."""

import io
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from servers import serving
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from crn_keras import certify
from crn_keras.data import encoder_for
from crn_keras.data.encoders import ImageEncoder
from crn_keras.export import to_serving
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.layers import SVMHead
from crn_keras.models import Predictor

TABLE = pd.DataFrame({"Age": [20.0, 30, None, 60], "größe": ["S", "S", "XL", "XL"]})


def model_on(encoder, shape, tolerance=None):
    classifier = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), SVMHead(2)])
    classifier.set_weights(
        [np.random.default_rng(0).normal(size=w.shape) for w in classifier.weights]
    )
    return Predictor(encoder, classifier, ["no", "yes"], tolerance=tolerance)


@pytest.fixture
def client(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(Path(__file__).parents[2] / "export" / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_rest_with_a_table_an_array_and_images(client, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 4, 4), dtype=np.uint8)
    (tmp_path / "images").mkdir()
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"images/{number}.png")
    TABLE.rename(columns=str.upper).rename(columns={"GRÖSSE": "Größe"}).to_csv(
        tmp_path / "a.csv", sep=";"
    )
    pd.DataFrame(pixels.reshape(5, 16)).assign(label=1).to_csv(tmp_path / "b.csv", index=False)
    cases = [
        (model_on(encoder_for(TABLE), (4,), {"age": 1}), "a.csv", TABLE),
        (model_on(encoder_for(pixels), (4, 4)), "b.csv", pixels),
        (model_on(ImageEncoder((4, 4, 1)), (4, 4, 1)), "images", pixels),
    ]
    versions = [to_serving(model, tmp_path / "staged") for model, *_ in cases]
    (tmp_path / "m").mkdir()
    versions[0].rename(tmp_path / "m/1")
    with serving(tmp_path / "m", "m") as server:
        url = f"http://127.0.0.1:{server.port}/v1/models/m:predict"
        with pytest.raises(SystemExit, match="lacks the columns"):
            client("client.py", url, tmp_path / "b.csv")
        assert "headroom" in client(
            "client.py", url, tmp_path / "m/1/assets.extra/example_request.json"
        )
        for number, (model, name, x) in enumerate(cases, 1):
            if number > 1:
                versions[number - 1].rename(tmp_path / f"m/{number}")
                server.wait_for(f"/v1/models/m/versions/{number}")
            found = pd.read_csv(io.StringIO(client("client.py", url, tmp_path / name)))
            labels, radii, _ = certify(model, x)
            assert found.label.tolist() == [model.class_names[label] for label in labels]
            np.testing.assert_allclose(found.radius, radii, atol=1e-3)


def test_grpc(client, tmp_path):
    version = to_serving(model_on(encoder_for(TABLE), (4,)), tmp_path)

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "m" and request.inputs["Age"].dtype == tf.float64
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            outputs = LoadedVersion(version).run(inputs, request.model_spec.signature_name)
            return predict_pb2.PredictResponse(
                outputs={name: tf.make_tensor_proto(rows) for name, rows in outputs.items()}
            )

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        label, name, radius = client("grpc_client.py", f"127.0.0.1:{port}", "m", version).split()
    finally:
        server.stop(0)
    assert label in ("no", "yes") and name == "radius" and float(radius) > 0

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import c_loader
import keras
import numpy as np
import pytest
import tensorflow as tf
from c_loader import LoaderError, run_in_c_loader
from helpers import blobs
from keras import layers
from tensorflow_serving.apis import prediction_log_pb2

from crn_keras import certify
from crn_keras.export import ExportError, publishing, to_serving
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.layers import ContractiveConv2D, ContractiveDense, PatchCoder, SVMHead
from crn_keras.models import CRN, DCN, R2SVM, LinearSVM, convolutional_body

X, Y = blobs(features=16)
IMAGES = X.reshape(-1, 4, 4)
needs_c_loader = pytest.mark.skipif(
    not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library"
)


def sequential(*stack):
    return keras.Sequential([keras.Input((4, 4)), layers.Flatten(), *stack])


def fitted(model, **options):
    if options:
        model.compile(**options)
    model.fit(IMAGES, Y, verbose=0)
    return model


MODELS = {
    "crn": (lambda: fitted(CRN(3, (8, 8))), True),
    "crn compiled with XLA": (lambda: fitted(CRN(3, (8,)), jit_compile=True), True),
    "convolutional crn": (
        lambda: fitted(CRN(3, body=convolutional_body((4, 4), width=8, depth=1, hidden_units=[8]))),
        True,
    ),
    "linear": (lambda: fitted(LinearSVM(3)), True),
    "r2svm on patches": (
        lambda: fitted(R2SVM(3, depth=3, C=1.0, width=0, features=PatchCoder(4, patch_size=2))),
        False,
    ),
    "dcn": (lambda: fitted(DCN(3, depth=2, C=1.0, gain=1.0, hidden_units=8)), False),
    "own": (
        lambda: sequential(
            layers.Reshape((4, 4, 1)),
            ContractiveConv2D(4, 3, 2),
            layers.Flatten(),
            ContractiveDense(8),
            layers.Dropout(0.5),
            SVMHead(2),
        ),
        True,
    ),
    "own without a bound": (lambda: sequential(layers.LayerNormalization(), SVMHead(3)), False),
}


@needs_c_loader
@pytest.mark.parametrize("name", MODELS)
def test_the_servers_loader_answers_as_keras_does(name, tmp_path):
    make, has_radius = MODELS[name]
    model = make()
    served = run_in_c_loader(to_serving(model, tmp_path), {"features": IMAGES})
    scores = model(IMAGES).numpy()
    np.testing.assert_allclose(served["scores"], scores, atol=1e-5)
    assert (
        served["class_id"]
        == scores.argmax(axis=1).tolist()
        == np.argmax(served["probabilities"], 1).tolist()
    )
    assert served["label"] == list(map(str, served["class_id"]))
    assert ("radius" in served) == has_radius
    if has_radius:
        exact = certify(model, IMAGES).radius
        assert (served["radius"] <= exact).all()
        np.testing.assert_allclose(served["radius"], exact, atol=2e-3)


@pytest.mark.parametrize("head", [(3, "softmax"), (1, "sigmoid")])
@pytest.mark.parametrize("hidden", [layers.ReLU, layers.LayerNormalization])
def test_a_models_own_probabilities_are_kept(head, hidden, tmp_path):
    model = sequential(hidden(), layers.Dense(*head))
    served = LoadedVersion(to_serving(model, tmp_path)).run({"features": IMAGES})
    np.testing.assert_allclose(served["probabilities"][:, -head[0] :], model(IMAGES), atol=1e-5)


class InPython(layers.Layer):
    def call(self, inputs):
        return tf.ensure_shape(tf.numpy_function(np.abs, [inputs], tf.float32), inputs.shape)


class InXla(layers.Layer):
    def call(self, inputs):
        return tf.function(tf.abs, jit_compile=True)(inputs)


class Drifting(layers.Layer):
    def call(self, inputs):
        return inputs if tf.executing_eagerly() else 2 * inputs


@pytest.mark.parametrize(
    ("layer", "message"), [(InPython, "Python"), (InXla, "XLA"), (Drifting, "differ")]
)
def test_a_faulty_export_publishes_nothing(layer, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        to_serving(sequential(layer(), SVMHead(3)), tmp_path)
    assert not list(tmp_path.iterdir())


@needs_c_loader
@pytest.mark.parametrize(("layer", "message"), [(InPython, "PyFunc"), (InXla, "XLA")])
def test_the_c_loader_fails_on_a_broken_export(layer, message, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "verify", lambda *_: None)
    with pytest.raises(LoaderError, match=message):
        run_in_c_loader(to_serving(sequential(layer(), SVMHead(3)), tmp_path), {"features": IMAGES})


@needs_c_loader
def test_the_server_refuses_rows_of_the_wrong_width(trained_crn, tmp_path):
    with pytest.raises(LoaderError, match="shape"):
        run_in_c_loader(to_serving(trained_crn, tmp_path), {"features": X[:4, :3]})


def test_a_non_finite_row_affects_no_other(trained_crn, tmp_path):
    version = LoadedVersion(to_serving(trained_crn, tmp_path, class_names=["a", "b", "c"]))
    x = blobs()[0][:5]
    clean = version.run({"features": x})
    x[1, 0], x[2, 3] = np.nan, -np.inf
    served = version.run({"features": x})
    assert served["class_id"].tolist() == [0, -1, -1, 0, 1]
    assert served["label"].tolist() == [b"a", b"", b"", b"a", b"b"]
    assert served["radius"][1:3].tolist() == [0, 0]
    for name, values in served.items():
        np.testing.assert_array_equal(values[[0, 3, 4]], clean[name][[0, 3, 4]])


@pytest.mark.parametrize("scale", [1e-22, 1e-6, 1e6, 1e18])
def test_served_radii_stay_below_the_exact_ones_at_any_scale(scale, tmp_path):
    model = sequential(layers.Dense(8, "relu"), layers.Dense(3))
    x = IMAGES * np.float32(scale)
    served = LoadedVersion(to_serving(model, tmp_path)).run({"features": x})
    assert (served["radius"] <= certify(model, x).radius).all()


def test_holds_no_optimizer_state_and_nothing_of_size_classes_squared_times_units(tmp_path):
    model = CRN(1000, (64,), radius=1.0)
    model.fit(X, Y, verbose=0)
    size = sum(path.stat().st_size for path in to_serving(model, tmp_path).rglob("*"))
    weights = 4 * model.count_params()
    stored = sum(
        np.prod(shape)
        for _, shape in tf.train.list_variables(str(tmp_path / "1/variables/variables"))
    )
    assert stored <= model.count_params() + 1
    assert size < weights + 3 * 4 * 1000**2


def test_extras_describe_and_warm_up_the_version(trained_crn, tmp_path):
    folder = to_serving(trained_crn, tmp_path)
    description = json.loads((folder / "assets.extra/description.json").read_text())
    assert description["inputs"] == {"features": {"shape": [6], "dtype": "float32"}}
    assert description["radius_unit"] == "units of the model's input"
    records = list(tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")))
    assert records
    for record in records:
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert (
            LoadedVersion(folder).run(inputs, request.model_spec.signature_name)["class_id"].min()
            >= 0
        )


def test_versions_count_up_and_none_is_overwritten(trained_crn, tmp_path):
    (tmp_path / "9").mkdir()
    (tmp_path / "notes").mkdir()
    assert to_serving(trained_crn, tmp_path) == tmp_path / "10"
    assert not list((tmp_path / "9").iterdir())


def test_simultaneous_exports_get_versions_of_their_own(tmp_path):
    def publish(number):
        (tmp_path / f".{number}").mkdir()
        (tmp_path / f".{number}" / "who").write_text(str(number))
        return publishing._publish(tmp_path / f".{number}")

    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(publish, range(200)))
    assert [int((folder / "who").read_text()) for folder in folders] == list(range(200))


def test_a_killed_export_leaves_no_version(trained_crn, tmp_path):
    trained_crn.save(tmp_path / "model.keras")
    code = """
import os, sys, keras
from crn_keras.export import publishing
publishing.write_extras = lambda *_: os._exit(9)
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
publishing.to_serving(model, sys.argv[1] + "/serving")
"""
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True).returncode == 9
    )
    assert [path.name[0] for path in (tmp_path / "serving").iterdir()] == ["."]
    assert to_serving(trained_crn, tmp_path / "serving").name == "1"


def test_unbuilt_models_and_wrong_class_names_are_errors(trained_crn, tmp_path):
    with pytest.raises(ValueError, match="built"):
        to_serving(CRN(3), tmp_path)
    with pytest.raises(ValueError, match="3 distinct"):
        to_serving(trained_crn, tmp_path, class_names=["a", "a", "b"])


def test_certified_products_stay_off_a_servers_gpu(trained_crn, tmp_path):
    graph = LoadedVersion(to_serving(trained_crn, tmp_path)).meta_graph.graph_def
    nodes = [node for function in graph.library.function for node in function.node_def]
    assert {node.device for node in nodes if node.op == "MatMul"} == {"/device:CPU:0"}


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_a_served_label_is_that_of_predict_whatever_the_input_casts(dtype, tmp_path):
    model = keras.Sequential(
        [keras.Input((1,), dtype=dtype), layers.Rescaling(1.0), layers.Dense(2)]
    )
    model.set_weights([np.array([[-1.0, 1.0]]), np.array([200.55, -200.55])])
    x = np.linspace(190, 255, 3000, dtype=np.float32)[:, None]
    version = LoadedVersion(to_serving(model, tmp_path))
    served = version.run({"features": x})
    np.testing.assert_array_equal(served["class_id"], model.predict(x, 3000, verbose=0).argmax(1))
    assert served["radius"][-1] > 40
    for sign in (-1, 1):
        moved = version.run({"features": x + sign * served["radius"][:, None]})
        np.testing.assert_array_equal(moved["class_id"], served["class_id"])


def in_groups(shape, convolution):
    inner = keras.Sequential([keras.Input(shape), convolution])
    return keras.Sequential([layers.Reshape(shape), inner])


@needs_c_loader
def test_grouped_and_channels_first_convolutions_need_neither_xla_nor_onednn(tmp_path, monkeypatch):
    options = {"groups": 2, "activation": "relu", "bias_initializer": "random_normal"}
    first = {"data_format": "channels_first", "padding": "same"}
    body = keras.Sequential(
        [
            in_groups((8, 2), layers.Conv1D(2, 2, padding="causal", dilation_rate=2, **options)),
            in_groups((4, 2, 2), layers.Conv2D(4, 2, use_bias=False, **first)),
            in_groups((2, 2, 2, 2), layers.Conv3D(4, 2, **options)),
        ]
    )
    model = CRN(3, body=body)
    model.build(X.shape)
    version = to_serving(model, tmp_path)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    served = run_in_c_loader(version, {"features": X})
    np.testing.assert_allclose(served["scores"], model(X), atol=1e-5)
    np.testing.assert_allclose(served["radius"], certify(model, X).radius, atol=1e-3)

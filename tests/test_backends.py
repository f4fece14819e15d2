"""What has to hold on every backend, with and without compilation."""

import sys

import c_loader
import keras
import numpy as np
import pytest
from helpers import accuracy, blobs, largest_hidden_norm, run_python, spirals
from keras.ops import convert_to_numpy

import crn_keras
from crn_keras import callbacks, layers, losses, metrics
from crn_keras.certification import forward, minimum_norm_attack
from crn_keras.distribution.strategies import KerasDevice
from crn_keras.models import CRN, DCN, R2SVM, LinearSVM
from crn_keras.numerics.placement import Placement
from crn_keras.numerics.svm import Design, solve_svm
from crn_keras.runtime.backend import full_float32, gradient_of_sum

X, Y = blobs()
OTHER_BACKEND = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[
    keras.backend.backend()
]


@pytest.fixture(params=[False, True], ids=["plain", "jit"])
def jit(request):
    return request.param


def assert_sound(model, x):
    certificate = crn_keras.certify(model, x)
    assert np.median(certificate.radius) > 0.3
    assert (minimum_norm_attack(model, x).distance >= certificate.radius).all()
    assert (model.predict(x, verbose=0).argmax(axis=1) == certificate.label).all()


def test_a_crn_trains_and_is_certified(jit):
    model = CRN(3, (16, 16), seed=0)
    model.compile(jit_compile=jit, metrics=["accuracy", metrics.CertifiedAccuracy(0.5)])
    history = model.fit(X, Y, batch_size=40, epochs=15, validation_data=(X, Y), verbose=0).history
    assert model.jit_compile == jit
    assert history["val_accuracy"][-1] == 1
    assert largest_hidden_norm(model) <= 1 + 1e-5
    expected = crn_keras.certify(model, X).accuracy(Y, 0.5)
    assert history["val_certified_accuracy"][-1] == pytest.approx(expected, abs=0.01)
    assert_sound(model, X)


@pytest.mark.parametrize("deferred", [False, True])
def test_the_building_blocks_train(jit, deferred):
    hidden = layers.ContractiveDense(16, "maxmin")
    model = keras.Sequential([keras.Input((6,)), hidden, layers.SVMHead(3, C=100.0)])
    model.compile(keras.optimizers.SGD(0.05), losses.SVMLoss(), jit_compile=jit)
    schedule = [callbacks.SVDProjection(every=4)] if deferred else []
    model.fit(X, Y, batch_size=40, epochs=5, callbacks=schedule, verbose=0)
    assert accuracy(model, X, Y) > 0.98
    assert largest_hidden_norm(model) <= 1 + 1e-5


@pytest.mark.parametrize(
    ("kind", "jit"), [(LinearSVM, False), (R2SVM, False), (R2SVM, True), (DCN, True)]
)
def test_layerwise_models_predict_alike_when_compiled(kind, jit):
    model = kind(3, C=1.0, seed=0, **({} if kind is LinearSVM else {"depth": 2}))
    model.compile(jit_compile=jit)
    model.fit(X, Y, verbose=0)
    expected = convert_to_numpy(model(X))
    np.testing.assert_allclose(model.predict(X, 240, verbose=0), expected, atol=1e-3)
    assert model.evaluate(X, Y, 240, verbose=0, return_dict=True)["accuracy"] == 1


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_rounds_only_in_training(policy):
    model = CRN(3, (16, 16), seed=0, dtype=policy)
    model.fit(X, Y, epochs=15, verbose=0)
    exact = CRN(3, (16, 16))
    exact.build(X.shape)
    exact.set_weights(model.get_weights())
    np.testing.assert_array_equal(convert_to_numpy(model(X)), convert_to_numpy(exact(X)))
    assert (convert_to_numpy(model(X, training=True)) != convert_to_numpy(exact(X))).any()
    assert_sound(model, X)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="Only its results hold graphs.")
def test_an_attacks_steps_keep_no_graph(trained_crn):
    inputs, weights = map(keras.ops.convert_to_tensor, (X, np.ones((len(X), 3), np.float32)))
    found = gradient_of_sum(lambda rows: (trained_crn(rows), rows), inputs, weights)
    assert found[2].any() and not any(tensor.requires_grad for tensor in found)


def tf32_is_allowed():
    if keras.backend.backend() == "tensorflow":
        return sys.modules["tensorflow"].config.experimental.tensor_float_32_execution_enabled()
    if keras.backend.backend() == "jax":
        return sys.modules["jax"].config.jax_default_matmul_precision != "highest"
    torch = sys.modules["torch"]
    return torch.get_float32_matmul_precision() != "highest" or torch.backends.cudnn.allow_tf32


def test_tf32_is_off_wherever_a_certified_label_is_computed(trained_crn, monkeypatch):
    if keras.backend.backend() == "torch":
        sys.modules["torch"].set_float32_matmul_precision("high")
    seen = []

    def watched(method):
        return lambda *args, **kwargs: seen.append(tf32_is_allowed()) or method(*args, **kwargs)

    monkeypatch.setattr(keras.Model, "predict_on_batch", watched(keras.Model.predict_on_batch))
    monkeypatch.setattr(keras.ops, "matmul", watched(keras.ops.matmul))
    assert tf32_is_allowed()
    for activation in (None, "softmax"):
        model = keras.Sequential(
            [keras.Input((6,)), layers.ContractiveDense(4), keras.layers.Dense(3, activation)]
        )
        count = len(seen)
        crn_keras.certify(model, np.tile(X, (20, 1)))
        assert len(seen) > count
    count = len(seen)
    watcher = keras.callbacks.LambdaCallback()
    watcher.on_predict_batch_end = lambda *_, **__: seen.append(tf32_is_allowed())
    trained_crn.predict(X, verbose=0, callbacks=[watcher])
    assert 0 < count < len(seen) and not any(seen)
    assert tf32_is_allowed()
    with full_float32():
        assert not tf32_is_allowed()
    if keras.backend.backend() == "torch":
        sys.modules["torch"].set_float32_matmul_precision("highest")


def test_a_predict_that_xla_may_have_compiled_in_tf32_is_not_used(monkeypatch):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
    model.compile(jit_compile=True)
    monkeypatch.setattr(forward, "graphs_may_use_tf32", lambda: True)
    monkeypatch.setattr(forward, "predict", lambda *_: pytest.fail("It was used."))
    rows = np.tile(X, (20, 1))
    expected = rows.astype(float) @ model.get_weights()[0]
    assert (crn_keras.certify(model, rows).label == expected.argmax(axis=1)).all()


def test_the_solver_gives_the_same_answer_on_a_device():
    class OnDevices(Placement):
        def devices(self, values, dtype):
            on_host = super().devices(values, dtype)
            return on_host if dtype == np.float64 else [KerasDevice("cpu:0") for _ in range(2)]

    x, y = blobs(3000, 50, spread=0.3)
    design = Design([x], x.shape, placement=OnDevices())
    assert all(keras.ops.is_tensor(block) for _, block, _ in design.products._kept)
    found, expected = (solve_svm(rows, y, 3, tolerance=1e-4) for rows in (design, x))
    assert found.objective == pytest.approx(expected.objective, rel=1e-4)


@pytest.mark.slow
def test_files_move_to_another_backend(tmp_path, trained_crn, monkeypatch):
    x, y = spirals(300)
    images = np.random.default_rng(0).random((60, 8, 8), np.float32)
    stack = R2SVM(2, depth=3, C=1.0, gain=2.0)
    coded = LinearSVM(2, features=layers.PatchCoder(8, patch_size=3))
    stack.fit(x, y, verbose=0)
    coded.fit(images, y[:60], verbose=0)
    cases = {"crn": (trained_crn, X), "stack": (stack, x), "coded": (coded, images)}
    for name, (model, rows) in cases.items():
        model.save(tmp_path / f"{name}.keras")
        np.save(tmp_path / f"{name}.npy", rows)
    monkeypatch.setenv("KERAS_BACKEND", OTHER_BACKEND)
    code = """
import sys, crn_keras, keras, numpy as np
for path in sys.argv[1:]:
    model, x = keras.saving.load_model(path + ".keras"), np.load(path + ".npy")
    np.save(path + "-scores.npy", model.predict(x, verbose=0))
    if path.endswith("crn"):
        np.save(path + "-radii.npy", crn_keras.certify(model, x).radius)
        model.fit(x, np.arange(len(x)) % 3, verbose=0)
print(keras.backend.backend())
"""
    assert run_python(code, *(tmp_path / name for name in cases)).strip() == OTHER_BACKEND
    for name, (model, rows) in cases.items():
        scores = np.load(tmp_path / f"{name}-scores.npy")
        np.testing.assert_allclose(scores, model.predict(rows, verbose=0), atol=2e-4)
    radii = crn_keras.certify(trained_crn, X).radius
    np.testing.assert_allclose(np.load(tmp_path / "crn-radii.npy"), radii, rtol=1e-4)


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
def test_an_export_from_this_backend_runs_in_the_servers_loader(tmp_path, trained_crn):
    version = crn_keras.export.to_serving(trained_crn, tmp_path, class_names="abc")
    assert version == tmp_path / "1"
    served = c_loader.run_in_c_loader(version, {"features": X})
    certificate = crn_keras.certify(trained_crn, X)
    assert served["label"] == ["abc"[label] for label in certificate.label]
    np.testing.assert_allclose(served["radius"], certificate.radius, rtol=1e-2)


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
def test_a_graph_with_two_inputs_is_exported_with_its_radius(tmp_path):
    stock = keras.layers
    image, extra = keras.Input((4, 4, 2), name="image"), keras.Input((3,), name="Extra values")
    grouped = stock.Conv2D(4, 3, padding="same", groups=2, activation="relu")(image)
    residual = stock.Add()([grouped, stock.SeparableConv2D(4, 3, padding="same")(grouped)])
    pooled = stock.GlobalAveragePooling2D()(stock.MaxPooling2D()(residual))
    scores = stock.Dense(3, "softmax")(stock.Concatenate()([pooled, extra]))
    model, random = keras.Model([image, extra], scores), np.random.default_rng(0)
    x = {each.name: random.standard_normal((50, *each.shape[1:])) for each in model.inputs}
    served = c_loader.run_in_c_loader(crn_keras.export.to_serving(model, tmp_path), x)
    certificate = crn_keras.certify(model, x)
    assert served["class_id"] == certificate.label.tolist()
    assert (served["radius"] <= certificate.radius).all()
    np.testing.assert_allclose(served["radius"], certificate.radius, atol=1e-3)

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_array, blobs
from sklearn.metrics import hinge_loss, log_loss
from sklearn.svm import SVC, LinearSVC

from crn_keras import certify
from crn_keras.certification import training_margin
from crn_keras.layers import ContractiveDense, SVMHead
from crn_keras.losses import HardMarginLoss, RadiusLoss, SoftmaxLoss, SVMLoss
from crn_keras.metrics import Accuracy, CertifiedAccuracy
from crn_keras.models import CRN

SCORES = np.random.default_rng(0).standard_normal((20, 4)).astype(np.float32)
LABELS = np.arange(20) % 4
BINARY = np.column_stack([-SCORES[:, 0], SCORES[:, 0]])


def train_head(x, y, head, make_loss, steps=1500):
    model = keras.Sequential([keras.Input(x.shape[1:]), head])
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, steps))
    model.compile(optimizer, make_loss(model), steps_per_execution=steps)
    model.fit(tf.data.Dataset.from_tensors((x, y)).repeat(steps), verbose=0, shuffle=False)
    return model


def test_values_match_scikit_learn():
    one_vs_rest = sum(hinge_loss(c == LABELS, SCORES[:, c]) for c in range(4))
    assert float(SVMLoss()(LABELS, SCORES)) == pytest.approx(one_vs_rest)
    assert float(SVMLoss(multi_class="crammer_singer")(LABELS, SCORES)) == pytest.approx(
        hinge_loss(LABELS, SCORES)
    )
    assert float(SVMLoss()(LABELS % 2, BINARY)) == pytest.approx(
        hinge_loss(LABELS % 2, SCORES[:, 0])
    )
    assert float(SoftmaxLoss()(LABELS, SCORES)) == pytest.approx(
        log_loss(LABELS, tf.nn.softmax(SCORES))
    )


def test_every_form_of_label_gives_the_same_loss():
    hot = np.eye(4)[LABELS]
    for labels in (LABELS[:, None], LABELS.astype(float), hot, 2 * hot - 1):
        assert SVMLoss()(labels, SCORES) == SVMLoss()(LABELS, SCORES)
    for scores in (BINARY, BINARY[:, 1:]):
        assert SVMLoss()(2 * (LABELS % 2) - 1, scores) == SVMLoss()(LABELS % 2, BINARY)
        assert Accuracy()(2 * (LABELS % 2) - 1, scores) == np.mean((SCORES[:, 0] > 0) == LABELS % 2)


@pytest.mark.parametrize(
    "labels",
    [[0, 4], [0, -1], [0, 1.5], [0, np.nan], [[1, 1, 0, 0]] * 2, [[0.7, 0.1, 0.1, 0.1]] * 2],
)
def test_a_label_out_of_range_is_an_error(labels):
    with pytest.raises(ValueError, match="out of range"):
        SVMLoss()(np.array(labels), SCORES[:2])


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="it validates nothing in a trace")
def test_a_label_out_of_range_stops_fit():
    model = keras.Sequential([keras.Input((4,)), SVMHead(2)])
    model.compile("sgd", SVMLoss(), jit_compile=False)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="out of range"):
        model.fit(SCORES, LABELS % 3 - 1, verbose=0)


def test_head_and_loss_minimise_equation_21_as_liblinear_does():
    x, y = blobs(spread=0.7)
    model = train_head(x, y, SVMHead(3, C=5.0), lambda _: SVMLoss(squared=True))
    peer = LinearSVC(C=5.0 / len(x), intercept_scaling=100, tol=1e-8, dual=False).fit(x, y)
    np.testing.assert_allclose(as_array(model(x)), peer.decision_function(x), atol=0.01)


def test_hard_margin_reaches_the_margin_that_libsvm_finds():
    x, y = blobs(60, 2, classes=2, spread=5.0)
    best = 1 / np.linalg.norm(SVC(kernel="linear", C=1e6).fit(x, y).coef_)
    model = train_head(x, y, SVMHead(2, C=None), lambda model: HardMarginLoss(model=model))
    assert 0.97 * best <= training_margin(model, x, y).certified <= 1.001 * best


def test_radius_loss_is_a_hinge_on_certified_radii():
    x, _ = blobs()
    model = keras.Sequential([keras.Input((6,)), ContractiveDense(8, "maxmin"), SVMHead(3)])
    labels, radii, _ = certify(model, x)
    loss = RadiusLoss(2.0, model=model, softness=1e-3, reduction=None)(labels, model(x))
    np.testing.assert_allclose(as_array(loss), np.maximum(1 - radii / 2, 0), atol=2e-3)


def test_saturation_keeps_small_losses_and_flattens_large_ones():
    x, y = blobs()
    model = keras.Sequential([keras.Input((6,)), SVMHead(3)])
    plain, flat = (
        as_array(RadiusLoss(0.5, model=model, saturation=s, reduction=None)(y, model(x)))
        for s in (None, 2.0)
    )
    assert plain.max() > 4
    np.testing.assert_allclose(flat, 2 * np.log1p(plain / 2), rtol=1e-4, atol=1e-6)


def test_radius_loss_without_a_model_says_so():
    with pytest.raises(ValueError, match="model=model"):
        RadiusLoss(1.0)(LABELS, SCORES)


def test_a_loaded_loss_and_metric_watch_the_loaded_model(tmp_path):
    x, y = blobs()
    model = keras.Sequential([keras.Input((6,)), ContractiveDense(8, "maxmin"), SVMHead(3, C=None)])
    metrics = [CertifiedAccuracy(0.5)]
    model.compile(keras.optimizers.Adam(0.05), RadiusLoss(1.0), metrics=metrics)
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    expected = model.evaluate(x, y, verbose=0)
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    assert loaded.evaluate(x, y, verbose=0) == expected


@pytest.mark.parametrize("make_loss", [lambda: RadiusLoss(1.0), HardMarginLoss])
def test_one_loss_serves_two_models_in_turn(make_loss):
    (x, y), loss = blobs(), make_loss()
    first = keras.Sequential([keras.Input((6,)), keras.layers.Rescaling(3.0), SVMHead(3, C=None)])
    second = CRN(3, (5,))
    for model in (first, second):
        model.compile("adam", loss)
    for model in (first, second):
        model.fit(x, y, verbose=0)
    for model in (first, second, first):
        named = type(loss).from_config({**loss.get_config(), "model": model})
        expected = float(named(y, model(x)))
        second(x)
        assert model.evaluate(x, y, batch_size=len(x), verbose=0, return_dict=True)[
            "loss"
        ] == pytest.approx(expected, rel=1e-4)


def test_a_loss_never_reads_a_model_that_it_is_not_compiled_into():
    x, y = blobs()
    keras.Sequential([keras.Input((6,)), SVMHead(3)])(x)
    stock = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
    stock.compile("adam", RadiusLoss(1.0))
    with pytest.raises((ValueError, RuntimeError), match="model=model"):
        stock.evaluate(x, y, verbose=0)
    stock.compile("adam", RadiusLoss(1.0, model=stock))
    assert stock.evaluate(x, y, verbose=0) > 0


def test_the_target_follows_the_steepest_scaling_of_a_branching_model():
    x, y = blobs()
    inputs, head = keras.Input((6,)), SVMHead(3, C=None)
    branches = [keras.layers.Rescaling(scale)(inputs) for scale in (2.0, 4.0)]
    branching = keras.Model(inputs, head(keras.layers.Maximum()(branches)))
    plain, scores = keras.Sequential([keras.Input((6,)), head]), branching(x)
    assert float(RadiusLoss(0.5, model=branching)(y, scores)) == pytest.approx(
        float(RadiusLoss(2.0, model=plain)(y, scores))
    )

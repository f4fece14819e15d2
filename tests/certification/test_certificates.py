import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_array, blobs, spectral_norm
from keras import layers

from crn_keras import certify
from crn_keras.certification import (
    Certificate,
    lipschitz_bound,
    minimum_norm_attack,
    training_margin,
)
from crn_keras.certification.forward import scores_of
from crn_keras.data.encoders import ArrayEncoder
from crn_keras.export import to_serving
from crn_keras.layers import ContractiveDense, MaxMin, SVMHead
from crn_keras.losses import SVMLoss
from crn_keras.models import CRN, Predictor

X, Y = blobs()
# From its second batch on, `certify` may use the compiled `predict`.
BATCHES = tf.data.Dataset.from_tensor_slices(X).batch(80)


def sequential(*stack):
    return keras.Sequential([keras.Input((6,)), *stack])


def with_random_weights(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        values = random.standard_normal(weight.shape)
        weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def test_radius_is_the_formula_less_a_small_allowance():
    model = with_random_weights(sequential(layers.Dense(9, "relu"), layers.Dense(4)))
    hidden, _, head, _ = (weight.astype(np.float64) for weight in model.get_weights())
    labels, radii, _ = certify(model, X)
    for scores, label, radius in zip(as_array(model(X)), labels, radii, strict=True):
        gaps = [
            (scores[label] - scores[j]) / np.linalg.norm(head[:, label] - head[:, j])
            for j in range(4)
            if j != label
        ]
        assert label == scores.argmax()
        assert (
            min(gaps) / spectral_norm(hidden) - 1e-3 <= radius < min(gaps) / spectral_norm(hidden)
        )


STACKS = {
    "scaling": lambda: [
        layers.Rescaling(-3.0, 2.0),
        layers.Normalization(mean=1.0, variance=0.01, axis=None),
    ],
    "batch norm": lambda: [layers.Dense(5), layers.BatchNormalization(), layers.Dropout(0.5)],
    "reshaped": lambda: [layers.Reshape((3, 2)), layers.Dense(4, "gelu"), layers.Flatten()],
    "steep leaks": lambda: [
        layers.LeakyReLU(3.0),
        layers.PReLU(),
        layers.ELU(2.0),
        layers.ReLU(negative_slope=2.0),
    ],
    "nested": lambda: [keras.Sequential([layers.Dense(8), MaxMin()]), layers.Activation("selu")],
}
HEADS = {"svm": lambda: [SVMHead(3)], "softmax": lambda: [layers.Dense(3), layers.Softmax()]}


@pytest.mark.parametrize(("stack", "head"), list(zip(STACKS, [*HEADS] * 3, strict=False)))
def test_no_attack_beats_a_certificate(stack, head):
    model = with_random_weights(sequential(*STACKS[stack](), *HEADS[head]()))
    certificate, attack = certify(model, X), minimum_norm_attack(model, X)
    np.testing.assert_array_equal(certificate.label, np.argmax(as_array(model(X)), axis=1))
    assert np.isfinite(attack.distance).mean() > 0.5
    assert (certificate.radius > 0).mean() > 0.9
    assert (certificate.radius <= attack.distance).all()


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1.0, 1e8])
def test_sound_to_the_last_bit_at_any_scale_of_weights(scale):
    """The worst change to a linear model is known, so it can be tried in float32."""
    random = np.random.default_rng(0)
    model = keras.Sequential([keras.Input((300,)), layers.Dense(300), layers.Dense(1)])
    direction = random.standard_normal((300, 1))
    model.set_weights([scale * np.eye(300), np.zeros(300), direction, np.zeros(1)])
    x = random.standard_normal((500, 300)).astype(np.float32)
    labels, radii, _ = certify(model, x)
    moved = x - ((2 * labels - 1) * radii)[:, None] * direction.T / np.linalg.norm(direction)
    np.testing.assert_array_equal(as_array(model(moved))[:, 0] > 0, labels)
    np.testing.assert_allclose(
        radii, np.abs(x @ direction)[:, 0] / np.linalg.norm(direction), atol=0.02
    )


def test_follows_the_weights_as_they_change():
    model = sequential(ContractiveDense(8), SVMHead(3))
    before = certify(model, X).radius
    model.layers[0].kernel.assign(5 * model.layers[0].kernel)
    assert lipschitz_bound(model) == pytest.approx(5, rel=1e-5)
    np.testing.assert_allclose(certify(model, X).radius, before, rtol=1e-3, atol=1e-5)


def test_ties_and_non_finite_values_get_radius_zero():
    model = with_random_weights(sequential(layers.Dense(8, "relu"), SVMHead(3)))
    x = X[:4].copy()
    x[1, 0], x[2, 0] = np.nan, -np.inf
    assert (certify(model, x).radius > 0).tolist() == [True, False, False, True]
    model.layers[1].set_weights([np.ones((8, 3)), np.zeros(3)])
    assert not certify(model, X).radius.any()
    model.layers[0].kernel.assign(np.full((6, 8), np.nan))
    assert not certify(model, X).radius.any()


def test_half_precision_gets_a_wider_allowance():
    full, half = (
        with_random_weights(sequential(layers.Dense(8, "relu", dtype=policy), SVMHead(3)))
        for policy in ("float32", "mixed_bfloat16")
    )
    assert (certify(half, X).radius < certify(full, X).radius).all()


class Doubling(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.LayerNormalization(name="culprit"),
        lambda: layers.Dense(4, "exponential", name="culprit"),
        lambda: layers.ReLU(threshold=0.5, name="culprit"),
        lambda: Doubling(4, name="culprit"),
    ],
)
def test_a_layer_with_no_bound_is_refused_by_name(layer):
    with pytest.raises(ValueError, match="culprit"):
        certify(sequential(layer(), SVMHead(3)), X)


def test_a_model_with_its_own_call_is_refused():
    class Reversed(CRN):
        def call(self, inputs):
            return -super().call(inputs)

    model = Reversed(3, (4,))
    model(X)
    with pytest.raises(ValueError, match="Reversed"):
        certify(model, X)


def test_an_untrained_crn_is_refused():
    with pytest.raises(ValueError, match="no weights"):
        certify(CRN(3), X)


def test_datasets_and_empty_arrays(trained_crn):
    batches = tf.data.Dataset.from_tensor_slices((X, Y)).batch(100)
    np.testing.assert_allclose(
        certify(trained_crn, batches).radius, certify(trained_crn, X).radius, atol=1e-5
    )
    assert len(certify(trained_crn, X[:0]).radius) == 0


def test_the_margin_obeys_equation_20():
    x, y = blobs(classes=2)
    model = CRN(2, (16,), objective="hinge", C=1e3)
    model.fit(x, y, epochs=30, verbose=0)
    margin = training_margin(model, x, y)
    assert margin.functional > 0.5
    assert margin.certified == pytest.approx(margin.functional * margin.svm_bound, rel=1e-3)
    assert margin.certified <= minimum_norm_attack(model, x).distance.min()
    assert training_margin(model, x, 1 - y).certified == 0


@pytest.mark.parametrize(("units", "squashing"), [(3, "softmax"), (1, "sigmoid")])
@pytest.mark.parametrize(("as_layer", "steepness"), [(False, 1000), (True, 1000), (False, 0.1)])
def test_probabilities_cost_no_radius_however_saturated(units, squashing, as_layer, steepness):
    raw = sequential(layers.Dense(units))
    ending = [layers.Dense(units), layers.Activation(squashing)]
    model = sequential(*(ending if as_layer else [layers.Dense(units, squashing)]))
    model.set_weights([steepness * weight for weight in raw.get_weights()])
    expected, found = certify(raw, X), certify(model, BATCHES)
    # On some processors a saturated softmax stops one roundoff short of 1.
    assert (np.isin(as_array(model(X)).round(6), (0, 1)).mean() > 0.8) == (steepness > 1)
    np.testing.assert_array_equal(found.label, expected.label)
    np.testing.assert_allclose(found.radius, expected.radius, atol=1e-3)
    assert np.median(found.radius / minimum_norm_attack(model, X).distance) > 0.9


@pytest.mark.parametrize("head", [(3, "sigmoid"), (1, "softmax"), (1, "relu")], ids=str)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_an_end_that_gives_no_single_label_is_refused(head):
    with pytest.raises(ValueError, match="no single label"):
        certify(sequential(layers.Dense(*head)), X)


def pinball(y_true, y_pred):
    return keras.ops.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true))


def own_hinge(y_true, y_pred):
    return keras.ops.relu(1 - y_true * y_pred)


REGRESSIONS = [
    "mse",
    "MAE",
    ["log_cosh"],
    "poisson",
    "cosine_similarity",
    keras.losses.Huber(),
    pinball,
]
CLASSIFICATIONS = ["hinge", "sparse_categorical_crossentropy", SVMLoss(), own_hinge, None]


@pytest.mark.parametrize("head", [(1,), (1, "sigmoid"), (3,)], ids=str)
def test_a_model_compiled_for_regression_is_refused(head, tmp_path):
    model = sequential(layers.Dense(*head))
    for loss in REGRESSIONS:
        model.compile("sgd", loss)
        with pytest.raises(ValueError, match="regression"):
            certify(model, X)
    with pytest.raises(ValueError, match="regression"):
        to_serving(model, tmp_path)
    for loss in CLASSIFICATIONS:
        model.compile("sgd", loss)
        assert certify(model, X).radius.any()


def test_a_softmax_is_a_classifier_under_any_loss():
    model = sequential(layers.Dense(3, "softmax"))
    model.compile("sgd", "mse")
    assert certify(model, X).radius.any()


def test_accuracy_takes_labels_in_any_form_that_training_does():
    certificate = Certificate(np.array([0, 1, 1, 0]), np.array([3.0, 1.0, 3.0, 3.0]))
    y = np.array([0, 1, 1, 1])
    for labels in (y, y[:, None] * 1.0, 2 * y - 1, np.eye(2)[y], 2 * np.eye(2)[y] - 1, y.tolist()):
        assert (certificate.accuracy(labels), certificate.accuracy(labels, 2.0)) == (0.75, 0.5)
    assert certificate.accuracy([-1, 1, 2, 0]) == 0.5
    with pytest.raises(ValueError, match="4 labels"):
        certificate.accuracy([1])


@pytest.mark.parametrize("names", [(1, 2, 3), (-1, 0, 1), (2, 0, 1), ("a", "b", "c")], ids=str)
def test_accuracy_of_a_run_takes_its_class_names(names, trained_crn):
    model = Predictor(ArrayEncoder((6,)), trained_crn, names)
    certificate = certify(model, X)
    assert certificate.accuracy(np.array(names)[Y]) == certificate.accuracy(np.eye(3)[Y]) == 1
    assert certificate.accuracy(np.array(names)[Y - 1]) == 0


def test_follows_statistics_that_a_compiled_function_would_hold_as_constants():
    scaling, head = layers.Normalization(), layers.Dense(3)
    model = sequential(scaling, head)
    for scale in (1, 10):
        scaling.adapt(scale * X)
        fresh = sequential(layers.Normalization(-1, scaling.mean[0], scaling.variance[0]), head)
        found, expected = certify(model, BATCHES).radius, certify(fresh, X).radius
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_follows_a_model_that_has_changed_since_predict_was_compiled():
    model = sequential(layers.Dense(3), layers.Dense(3))
    model.predict(X, verbose=0)
    model.pop()
    expected = certify(sequential(model.layers[0]), X).radius
    np.testing.assert_allclose(certify(model, BATCHES).radius, expected, atol=1e-5)


@pytest.mark.parametrize(("units", "squashing"), [(3, "softmax"), (1, "sigmoid")])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_leads_read_back_from_probabilities_are_not_overstated(units, squashing, dtype):
    scales = np.geomspace(1e-3, 200, 5000)[:, None]
    logits = (scales * np.random.default_rng(0).standard_normal((5000, units))).astype(dtype)
    probabilities = as_array(keras.activations.get(squashing)(keras.ops.convert_to_tensor(logits)))
    read = as_array(scores_of(probabilities, is_squashed=True)).astype(float)
    exact = as_array(scores_of(logits)).astype(float)
    found, leads = (scores.max(axis=1, keepdims=True) - scores for scores in (read, exact))
    assert (found <= leads + 16 * np.finfo(dtype).eps).all()
    np.testing.assert_allclose(found[leads < 2], leads[leads < 2], atol=200 * np.finfo(dtype).eps)

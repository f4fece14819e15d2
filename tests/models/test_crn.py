import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import accuracy, as_array, blobs, largest_hidden_norm
from sklearn.datasets import load_digits

from crn_keras import certify
from crn_keras.certification import lipschitz_bound, training_margin
from crn_keras.models import CRN

X, Y = blobs()


def fitted(*data, epochs=3, fit_options=None, **options):
    model = CRN(**{"num_classes": 3, "hidden_units": (16,), "seed": 0, **options})
    model.fit(*(data or (X, Y)), epochs=epochs, verbose=0, **(fit_options or {}))
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "paper"},
        {"objective": "squared_hinge", "activation": "relu"},
        {"objective": "crammer_singer", "projection": 4},
    ],
    ids=str,
)
def test_recipes_learn_and_stay_contractive(options):
    model = fitted(epochs=20, **options)
    assert accuracy(model, *blobs(seed=1)) > 0.97
    assert largest_hidden_norm(model) <= 1 + 1e-5


@pytest.mark.parametrize("recipe", ["unconstrained_svm", "unconstrained_softmax"])
def test_baselines_are_unconstrained(recipe):
    model = fitted(epochs=10, recipe=recipe)
    assert accuracy(model, X, Y) > 0.97
    assert lipschitz_bound(model) > 1.02


def test_hard_margin_ends_with_the_constraints_of_equation_19():
    x, y = blobs(classes=2)
    margin = training_margin(fitted(x, y, epochs=40, num_classes=2, objective="hard_margin"), x, y)
    assert margin.functional == pytest.approx(1, rel=1e-4)
    assert 0.5 < margin.certified == pytest.approx(margin.svm_bound, rel=1e-3)


def test_hard_margin_says_when_there_is_none():
    with pytest.warns(UserWarning, match="no hard margin"):
        fitted(*blobs(spread=0), objective="hard_margin")


def test_scale_and_offset_of_the_inputs_do_not_matter():
    x, y = load_digits(return_X_y=True)
    results = []
    for scale, offset in ((1, 0), (1e3, 1e5), (1e-3, 0)):
        moved = x * scale + offset
        model = fitted(moved[::2], y[::2], epochs=15, num_classes=10, hidden_units=(64,))
        certificate = certify(model, moved[1::2])
        results.append((certificate.accuracy(y[1::2]), certificate.accuracy(y[1::2], 2 * scale)))
    assert results[0][0] > 0.95
    assert np.ptp(results, axis=0).max() < 0.005


def test_a_larger_target_gives_more_rows_that_radius():
    x, y = load_digits(return_X_y=True)
    models = [fitted(x, y, epochs=10, num_classes=10, hidden_units=(64,), radius=r) for r in (1, 8)]
    small, large = (certify(model, x).accuracy(y, 6) for model in models)
    assert large > small + 0.1


def test_the_seed_fixes_the_model():
    first, same, other = (as_array(fitted(seed=seed)(X)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, same)
    assert not np.allclose(first, other)


def test_keras_seed_fixes_an_unseeded_model():
    keras.utils.set_random_seed(5)
    first = CRN(3).seed
    keras.utils.set_random_seed(5)
    assert CRN(3).seed == first != CRN(3).seed


def test_every_form_of_label_trains_the_same_model():
    x, y = blobs(classes=2)
    forms = [(y, {0: 3.0}), (2 * y - 1, {-1: 3.0}), (np.eye(2)[y], {0: 3.0})]
    scores = [
        as_array(fitted(x, labels, num_classes=2, fit_options={"class_weight": w})(x))
        for labels, w in forms
    ]
    scores.append(
        as_array(fitted(x, y, num_classes=2, fit_options={"sample_weight": 3.0 - 2 * y})(x))
    )
    assert scores[0].shape == (len(x), 2)
    for other in scores[1:]:
        np.testing.assert_allclose(other, scores[0], atol=1e-5)
    assert not np.allclose(as_array(fitted(x, y, num_classes=2)(x)), scores[0], atol=1e-3)


def test_datasets_and_generators():
    order = np.argsort(Y)
    by_class = tf.data.Dataset.from_tensor_slices((X[order], Y[order])).batch(20)
    model = fitted(
        by_class.filter(lambda *_: True), epochs=15, fit_options={"validation_data": by_class}
    )
    np.testing.assert_allclose(model.body.layers[1].centre.numpy(), X.mean(axis=0), atol=1e-5)
    assert model.history.history["val_accuracy"][-1] > 0.97
    generator = (
        (X[rows], Y[rows]) for rows in np.random.default_rng(0).integers(240, size=(150, 32))
    )
    assert accuracy(fitted(generator, epochs=1), X, Y) > 0.97


def test_callbacks_that_watch_batches_see_each_one():
    seen = []
    spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(batch))
    model = fitted(epochs=1, fit_options={"callbacks": [spy], "validation_split": 0.2})
    assert seen == list(range(6))
    assert "val_accuracy" in model.history.history


def test_steps_per_epoch_is_exact():
    assert fitted(epochs=2, fit_options={"steps_per_epoch": 21}).optimizer.iterations.numpy() == 42


def test_compile_overrides_and_still_projects():
    model = CRN(3, (16,))
    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(X, Y, epochs=3, verbose=0)
    assert model.optimizer.learning_rate == np.float32(0.05)
    assert largest_hidden_norm(model) <= 1 + 1e-5


def test_train_on_batch_projects_after_a_fit():
    model = fitted(epochs=1, recipe="paper", learning_rate=0.5)
    before = model.get_weights()[3]
    model.train_on_batch(X[:32], (Y[:32] + 1) % 3)
    assert np.abs(model.get_weights()[3] - before).max() > 0.01
    assert largest_hidden_norm(model) <= 1 + 1e-5


def test_a_loaded_model_trains_on_as_the_original_does(tmp_path):
    model = fitted()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(X, Y, epochs=2, verbose=0)
    np.testing.assert_allclose(as_array(loaded(X)), as_array(model(X)), atol=1e-5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y + 1), "out of range"),
        ((np.where(X > 6, np.nan, X), Y), "finite features"),
        ((X, Y[:-1]), "one a row"),
        ((X, None), "Expected labels"),
        ((X, Y.astype(str)), "numeric labels"),
    ],
)
def test_bad_data_are_refused_before_training(data, message):
    model = CRN(3)
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    assert not model.built


@pytest.mark.parametrize(
    "options",
    [
        {"C": 1.0},
        {"recipe": "paper", "radius": 1.0},
        {"radius": -1},
        {"contractive": False, "projection": 3},
    ],
)
def test_options_that_cannot_apply_are_errors(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        CRN(3, **options)

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import accuracy, as_array, blobs, spirals
from scipy.special import expit
from sklearn.datasets import make_moons
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from crn_keras import certify
from crn_keras.certification import minimum_norm_attack
from crn_keras.layers import PatchCoder
from crn_keras.models import DCN, R2SVM, LinearSVM
from crn_keras.numerics.svm import solve_svm

X, Y = blobs(spread=0.8)
MODELS = {
    "linear": lambda: LinearSVM(3),
    "r2svm": lambda: R2SVM(3, depth=4, C=1.0, width=32, gain=1.0, seed=0),
    "dcn": lambda: DCN(3, depth=4, C=1.0, hidden_units=32, gain=1.0, seed=0),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def fit(model, *data, **options):
    model.fit(*(data or (X, Y)), verbose=0, **options)
    return model


def liblinear(x):
    return LinearSVC(C=0.1, dual=False, tol=1e-10, intercept_scaling=1e3, max_iter=10_000).fit(x, Y)


@pytest.mark.parametrize("mixing", ["random", "deterministic", "concatenate"])
def test_the_paper_recipe_is_the_formula(mixing):
    model = fit(R2SVM(3, depth=4, beta=0.2, C=0.1, recipe="paper", mixing=mixing, tolerance=1e-9))
    d = x = X.astype(np.float64)
    outputs, thetas = [], []
    for mixer in [*model.stack.mixers[1:], None]:
        svm = liblinear(x)
        outputs.append(svm.decision_function(x))
        thetas.append(svm.coef_)
        if mixing == "concatenate":
            x = expit(np.hstack([d, *outputs]))
        elif mixer:
            w = mixer.kernel.numpy() if mixing == "random" else np.vstack(thetas)
            x = expit(d + 0.2 * np.hstack(outputs) @ w)
    np.testing.assert_allclose(model.predict(X, verbose=0), outputs[-1], atol=2e-3)


def test_every_layer_draws_a_fresh_standard_normal_projection():
    model = fit(R2SVM(3, depth=3, C=0.1, recipe="paper"), *blobs(features=500))
    first, second = (mixer.kernel.numpy() for mixer in model.stack.mixers[1:])
    assert (second.mean(), second.std()) == pytest.approx((0, 1), abs=0.06)
    assert abs(np.corrcoef(first.ravel(), second[:3].ravel())[0, 1]) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_lemma_3_1(seed):
    """Some shift of each class, here along the SVM's own weights, lowers the objective."""
    x, y = blobs(spread=0.5, seed=seed)
    before = solve_svm(x, y, 3, loss="hinge", tolerance=1e-6)
    signs = 2 * np.eye(3) - 1
    shifts = 0.1 * signs @ np.linalg.pinv(before.weights, rcond=1e-9)
    assert (
        solve_svm(x + shifts[y], y, 3, loss="hinge", tolerance=1e-6).objective
        < 0.99 * before.objective
    )


def test_a_dcn_module_is_ridge_regression_on_sigmoids_of_all_that_came_before():
    model = fit(MODELS["dcn"]())
    inputs = (X - X.mean(axis=0)) / X.std(axis=0)
    for module in model.stack.mixers:
        hidden = expit(inputs.astype(np.float64) @ module.kernel.numpy() + module.bias.numpy())
        outputs = Ridge(alpha=0.5).fit(hidden, 2 * np.eye(3)[Y] - 1).predict(hidden)
        inputs = np.hstack([inputs, outputs])
    np.testing.assert_allclose(as_array(model(X)), outputs, atol=1e-3)


def test_linear_svm_matches_liblinear_and_has_exact_radii():
    model = fit(LinearSVM(3, C=0.1, tolerance=1e-9))
    np.testing.assert_allclose(as_array(model(X)), liblinear(X).decision_function(X), atol=1e-3)
    np.testing.assert_allclose(
        certify(model, X).radius, minimum_norm_attack(model, X).distance, rtol=2e-3, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [lambda seed: make_moons(600, noise=0.05, random_state=seed), lambda seed: spirals(1500, seed)],
    ids=["moons", "spirals"],
)
def test_defaults_separate_moons_and_spirals(data):
    assert accuracy(fit(R2SVM(2, seed=0), *data(0)), *data(1)) >= 0.995


def test_choosing_a_depth_makes_weights_only_for_the_layers_that_it_tries(monkeypatch):
    stacks, new_stack = [], DCN._new_stack
    monkeypatch.setattr(DCN, "_new_stack", lambda *a: stacks.append(new_stack(*a)) or stacks[-1])
    DCN(3, hidden_units=8, C=1.0, gain=1.0, seed=0).fit(*blobs(), verbose=0)
    tried = [[head.built for head in stack.heads] for stack in stacks[1:-1]]
    assert tried and all(len(built) == 30 and 1 < sum(built) < 10 for built in tried)


def test_defaults_do_not_lose_to_the_first_layer_on_linear_data():
    train, test = (blobs(rows, 20, spread=0.4, seed=rows) for rows in (300, 3000))
    history = R2SVM(3, seed=0).fit(*train, validation_data=test, verbose=0).history["val_accuracy"]
    assert history[-1] >= history[0] - 0.01


@each_model
def test_history_has_one_entry_a_layer_and_ends_as_evaluate_does(make):
    model, validation = make(), blobs(spread=0.8, seed=1)
    history = model.fit(X, Y, validation_data=validation, verbose=0).history
    assert {len(values) for values in history.values()} == {model.plan["depth"]}
    for prefix, data in (("", (X, Y)), ("val_", validation)):
        for name, value in model.evaluate(*data, verbose=0, return_dict=True).items():
            assert history[prefix + name][-1] == pytest.approx(value, rel=1e-3)


@each_model
def test_a_dataset_trains_the_same_model(make):
    batches = tf.data.Dataset.from_tensor_slices((X, np.eye(3)[Y])).batch(50)
    np.testing.assert_array_equal(as_array(fit(make(), batches)(X)), as_array(fit(make())(X)))


@each_model
def test_class_weights_are_sample_weights(make):
    weighted = as_array(fit(make(), class_weight={0: 9.0})(X))
    np.testing.assert_array_equal(
        weighted, as_array(fit(make(), sample_weight=np.where(Y == 0, 9.0, 1))(X))
    )
    assert np.sum(np.argmax(weighted, 1) == 0) > np.sum(np.argmax(as_array(fit(make())(X)), 1) == 0)


@pytest.mark.parametrize("option", ["epochs", "batch_size", "shuffle", "steps_per_epoch"])
def test_a_fit_argument_that_cannot_apply_is_an_error(option):
    with pytest.raises(ValueError, match=option):
        R2SVM(3).fit(X, Y, **{option: 1})


def test_early_stopping_and_checkpoints_keep_the_best_depth(tmp_path):
    first = {"monitor": "rank", "mode": "min"}
    callbacks = [
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda layer, logs: logs.update(rank=abs(layer - 1))
        ),
        keras.callbacks.EarlyStopping(restore_best_weights=True, **first),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True, **first),
    ]
    model = fit(MODELS["r2svm"](), callbacks=callbacks)
    expected = as_array(fit(R2SVM(3, depth=2, C=1.0, width=32, gain=1.0, seed=0))(X))
    assert len(model.history.epoch) == 3
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-5)
    np.testing.assert_allclose(
        as_array(keras.saving.load_model(tmp_path / "best.keras")(X)), expected, atol=1e-5
    )


def test_a_second_fit_starts_afresh():
    model = fit(MODELS["r2svm"](), X, (Y + 1) % 3)
    model.predict(X, verbose=0)
    fresh = fit(MODELS["r2svm"]())
    np.testing.assert_allclose(fit(model).predict(X, verbose=0), as_array(fresh(X)), atol=1e-5)
    assert len(model.weights) == len(fresh.weights)


def test_held_out_scores_keep_noise_from_being_learned():
    x, y = blobs(200, 100, 2, spread=0)
    options = {"depth": 8, "C": 0.1, "beta": 1.0, "recipe": "paper", "seed": 0}
    plain, folded = (fit(R2SVM(2, score_folds=folds, **options), x, y) for folds in (None, 4))
    assert folded.history.history["loss"][-1] > 1.5 * plain.history.history["loss"][-1]


def test_no_radius_is_given_behind_a_patch_coder():
    images = np.random.default_rng(0).integers(256, size=(30, 8, 8)).astype(np.uint8)
    model = fit(LinearSVM(3, features=PatchCoder(4, name="culprit")), images, Y[:30])
    with pytest.raises(ValueError, match="culprit"):
        certify(model, images)


def test_a_widened_first_layer_is_the_svm_on_all_its_features():
    model = fit(R2SVM(3, depth=1, C=0.1, width=40, gain=1.0, tolerance=1e-9, seed=0))
    standardise, widen = model.stack.front
    wide = as_array(widen(standardise(X))).astype(np.float64)
    expected = liblinear(wide).decision_function(wide)
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=2e-3)


def noisy_copies(rows, seed):
    """Classes in a few strong directions, among hundreds of weak ones for a large C to fit."""
    x, y = blobs(2000, 8, 3, spread=0.5)
    random, mix = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(8, 600))
    return (x @ mix + 2 * random.normal(size=(2000, 600)))[rows], y[rows]


def test_the_search_for_c_crosses_the_values_that_all_fit_the_training_rows():
    x, y = noisy_copies(slice(120), seed=1)
    chosen, large = fit(LinearSVM(3, C=None, seed=0), x, y), fit(LinearSVM(3, C=0.1), x, y)
    others = noisy_copies(slice(120, None), seed=2)
    assert chosen.plan["C"] < 1e-3
    assert accuracy(chosen, *others) > accuracy(large, *others) + 0.02


def test_a_dcn_builds_on_its_earlier_modules_among_many_features():
    x, y = blobs(1200, 400, 3, spread=0.15)
    model = DCN(3, depth=8, hidden_units=24, C=0.1, gain=0.5, seed=0)
    curve = model.fit(x, y, validation_split=0.3, verbose=0).history["val_accuracy"]
    assert curve[-1] > curve[0] + 0.15

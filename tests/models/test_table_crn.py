import keras
import numpy as np
import pytest
from helpers import accuracy, as_float64

import crn_keras
from crn_keras.certification import minimum_norm_attack, within_tolerance_attack
from crn_keras.models import CRN, TableCRN, table_body

SMALL = {"hidden_units": (8,), "members": 2, "knots": 17, "categories": [3], "seed": 0}
FIT = {"batch_size": 100, "epochs": 2, "steps_per_epoch": 64, "verbose": 0}


def rows(count, seed):
    """The label is a band of a heavy-tailed column, or one category."""
    random = np.random.default_rng(seed)
    x = np.column_stack([random.standard_cauchy((count, 2)), random.integers(3, size=count)])
    return x.astype(np.float32), ((np.abs(x[:, 0] - 1) < 1) | (x[:, 2] == 2)).astype(int)


(X, Y), (X_TEST, Y_TEST) = rows(800, 0), rows(200, 1)


@pytest.fixture(scope="module")
def model():
    model = TableCRN(2, radius=0.1, tolerance={0: "5%", 1: 0.5}, learning_rate=5e-3, **SMALL)
    model.fit(X, Y, validation_data=(X_TEST, Y_TEST), **FIT)
    return model


def test_it_learns_thresholds_with_contractive_members_and_is_certified(model):
    assert model.history.history["val_accuracy"][-1] > 0.95 < accuracy(model, X_TEST, Y_TEST)
    kernels = model.body.layers[1].kernel.numpy()
    assert np.linalg.norm(kernels.astype(float), 2, axis=(1, 2)).max() <= 1 + 1e-5
    radii, headroom = crn_keras.certify(model, X_TEST).radius, crn_keras.headroom(model, X_TEST)
    assert np.mean(radii > 0.1) > 0.8 < np.mean(headroom >= 1)
    assert (radii <= minimum_norm_attack(model, X_TEST).distance).all()
    flipped = within_tolerance_attack(model, X_TEST)
    assert flipped.any() and not flipped[headroom >= 1].any()


def test_its_scores_are_the_mean_of_its_members(model):
    members = as_float64(model.member_scores(X_TEST))
    np.testing.assert_allclose(members.mean(axis=0), as_float64(model(X_TEST)), atol=1e-4)


def test_a_saved_file_keeps_the_tolerance_and_the_curves(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(crn_keras.headroom(loaded, X), crn_keras.headroom(model, X))
    assert loaded.curves.is_adapted


def test_a_member_does_not_learn_from_rows_of_weight_0():
    """Each member sees one copy of the rows, and the copies have opposite labels."""
    model, seen_by = TableCRN(2, learning_rate=5e-3, **SMALL), np.eye(2).repeat(len(X), axis=0)
    model.fit(np.vstack([X, X]), np.r_[Y, 1 - Y], sample_weight=seen_by, **FIT)
    first, second = as_float64(model.member_scores(X_TEST)).argmax(axis=2)
    assert np.mean(first == Y_TEST) > 0.9 < np.mean(second != Y_TEST)


def test_any_crn_takes_the_body():
    model = CRN(2, body=table_body(3, **SMALL), objective="softmax", learning_rate=0.02)
    model.fit(X, Y, **FIT)
    assert crn_keras.certify(model, X_TEST).accuracy(Y_TEST, 0.01) > 0.85

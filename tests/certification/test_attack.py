import inspect
import re

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import as_array, blobs

from crn_keras import certify
from crn_keras.certification import attack, box_attack, columns, forward, minimum_norm_attack
from crn_keras.data import encoder_for
from crn_keras.models import Predictor

X, _ = blobs()


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_finds_the_exact_distance_of_a_linear_model(scale):
    model = keras.Sequential([keras.Input((2, 3)), keras.layers.Flatten(), keras.layers.Dense(4)])
    x = scale * X.reshape(-1, 2, 3)
    found = minimum_norm_attack(model, x)
    np.testing.assert_allclose(
        found.distance, certify(model, x).radius, rtol=2e-3, atol=1e-3 * scale
    )


def test_examples_have_another_label_and_lie_at_the_stated_distance(trained_crn):
    found, certificate = minimum_norm_attack(trained_crn, X), certify(trained_crn, X)
    assert (as_array(trained_crn(found.example)).argmax(axis=1) != certificate.label).all()
    np.testing.assert_allclose(np.linalg.norm(found.example - X, axis=1), found.distance, rtol=1e-5)
    assert np.median(certificate.radius / found.distance) > 0.7
    assert (certificate.radius <= found.distance).all()


def test_a_constant_model_has_no_boundary():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(2, kernel_initializer="zeros")])
    model.layers[0].bias.assign([1.0, 0.0])
    assert np.isinf(minimum_norm_attack(model, X).distance).all()


def test_the_categories_of_a_table_stay_fixed():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.resize(["p", "q"], len(X))})
    model = Predictor(
        encoder_for(table), keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), "ny"
    )
    found = minimum_norm_attack(model, table)
    np.testing.assert_array_equal(found.example[:, 2:], model.encoder.features(table)[:, 2:])
    assert np.isfinite(found.distance).all()


def test_where_gradients_vanish_it_starts_from_another_row():
    steps = keras.layers.Lambda(keras.ops.sign)
    model = keras.Sequential([keras.Input((1,)), steps, keras.layers.Dense(1, use_bias=False)])
    x = np.array([[-3.0], [1.0], [2.0]])
    np.testing.assert_allclose(minimum_norm_attack(model, x).distance, [3, 1, 2], atol=0.01)


def test_it_shares_no_code_with_the_bound():
    for module in (attack, box_attack, columns, forward):
        imported = re.findall(
            r"crn_keras\.certification\W+(?:import )?(\w+)", inspect.getsource(module)
        )
        assert set(imported) <= {"columns", "forward"}

"""Headroom, and radii behind curves, against exact answers and exhaustive search."""

import itertools

import keras
import numpy as np
import pytest
from helpers import as_float64

import crn_keras
from crn_keras.certification import within_tolerance_attack
from crn_keras.layers import ColumnCurves
from crn_keras.tolerance import checked_tolerance

# JAX compiles for every new shape, and the tables are the same on all backends.
SEEDS = range(6 if keras.backend.backend() == "tensorflow" else 1)


def linear(weights, bias=0.0):
    model = keras.Sequential([keras.Input((len(weights),)), keras.layers.Dense(2)])
    model.set_weights([np.outer(weights, [0, 1]), np.array([0, bias])])
    return model


def wiggly(seed, columns, categories=()):
    """Return rows, and a linear classifier on random curves: steep, flat and turning back."""
    random = np.random.default_rng(seed)
    numbers = random.standard_normal((60, columns)) ** random.choice([1, 3]) + random.normal()
    x = np.column_stack([numbers, *(random.integers(n, size=60) for n in categories)])
    curves = ColumnCurves(1, knots=9, categories=categories, seed=seed)
    curves.adapt(x := x.astype(np.float32))
    curves.rises.assign(random.standard_normal(curves.rises.shape) ** 3)
    curves.rescale()
    layers = [curves, keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.layers[-1].kernel.assign(np.outer(np.ones(x.shape[1]), [0, 1]))
    # Some rows lie beyond the knots.
    x[:4, :columns] *= 30
    return model, x


def stands(model, x, moves):
    """Return whether each row keeps its label under all `moves`: (moves, rows, columns)."""
    points = np.concatenate([x[None], x + moves]).reshape(-1, x.shape[1])
    labels = as_float64(model(points)).argmax(axis=1).reshape(-1, len(x))
    return (labels == labels[0]).all(axis=0)


def grid(columns):
    steps = np.linspace(-1, 1, 1681 if columns == 1 else 41)
    return np.array(list(itertools.product(steps, repeat=columns)))[:, None]


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_radius_behind_curves_holds_and_is_near_the_truth(seed, columns):
    model, x = wiggly(seed, columns)
    ball = grid(columns) / np.maximum(1, np.linalg.norm(grid(columns), axis=2, keepdims=True))
    radii = crn_keras.certify(model, x).radius[:, None]
    assert stands(model, x, 0.9999 * ball * radii).all()
    assert stands(model, x, (2 if columns == 1 else 5) * ball * radii).mean() < 0.5


@pytest.mark.parametrize("amount", [0.05, "10%"])
@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("seed", SEEDS)
def test_headroom_behind_curves_holds_and_is_near_the_truth(seed, columns, amount):
    model, x = wiggly(seed, columns)
    widths = np.abs(x) / 10 if amount == "10%" else amount
    moves = grid(columns) * widths * crn_keras.headroom(model, x, amount)[:, None]
    assert stands(model, x, 0.9999 * moves).all()
    assert stands(model, x, (1.5 if columns == 1 else 5) * moves).mean() < 0.7


def test_a_steep_step_far_away_costs_a_row_nothing():
    curves = ColumnCurves(1, knots=4)
    curves.adapt(np.arange(4, dtype=np.float32)[:, None])
    curves.knots.assign([[0, 10, 10.001, 20]])
    curves.rises.assign([[[0, 1, 0]]])
    curves.rescale()
    model = keras.Sequential([keras.Input((1,)), curves, keras.layers.Flatten(), linear([1.0])])
    np.testing.assert_allclose(crn_keras.headroom(model, np.array([[2.0]]), 2), 4, rtol=0.25)
    # The steepest slope would give 0.0005.
    assert 3 < crn_keras.certify(model, np.array([[2.0]])).radius[0] <= 8.001


@pytest.mark.parametrize("seed", SEEDS)
def test_headroom_above_0_covers_every_category(seed):
    model, x = wiggly(seed, 1, categories=(3, 5))
    model.layers[0].vectors.assign(3 * model.layers[0].vectors.numpy())
    found = crn_keras.headroom(model, x, {0: 0.05, 2: "any"})
    assert (found <= crn_keras.headroom(model, x, {0: 0.05})).all()
    assert crn_keras.certify(model, x).unit.endswith("with categories fixed")
    moves = np.pad(grid(1)[::20] * 0.049995 * found[:, None], [(0, 0), (0, 0), (0, 2)])
    changes = np.zeros((7, 1, *x.shape))
    changes[..., 2] = np.arange(-1, 6)[:, None, None] - x[:, 2]
    assert stands(model, x, (moves + changes).reshape(-1, *x.shape))[found > 0].all()
    assert (found > 0).any()


def test_a_linear_models_headroom_is_exact_along_its_normal():
    model, x = linear([3.0, -4.0, 0.0], 1.0), np.array([[10.0, 2.0, 7.0]])
    expected = (30 - 8 + 1) / (3 * 0.3 + 4 * 0.4)
    for tolerance in ({0: 0.3, 1: 0.4}, {"0": "3%", "1": " 20 % "}):
        assert 0.999 * expected < crn_keras.headroom(model, x, tolerance)[0] <= expected


def test_the_attack_flips_exactly_the_rows_that_can_be_flipped():
    weights = np.array([1.0, -2.0, 0.5])
    x = np.random.default_rng(0).standard_normal((200, 3))
    flipped = within_tolerance_attack(linear(weights), x, {0: 0.5, 1: "25%"})
    np.testing.assert_array_equal(flipped, np.abs(x @ weights) < 0.5 + 0.5 * np.abs(x[:, 1]))


@pytest.mark.parametrize("amount", [-1, "-5%", "lots", "5%%", np.nan, np.inf, True, None, [1], ""])
def test_a_senseless_amount_names_its_column(amount):
    with pytest.raises(ValueError, match="column 'age'"):
        checked_tolerance({"income": 1, "age": amount})


@pytest.mark.parametrize(
    ("tolerance", "message"),
    [
        ({7: 1}, "no feature column '7'"),
        ({0: "any"}, "Column '0' holds numbers"),
        ({1: 0.5}, "Column '1' holds categories"),
        ({0: 0}, "lets some column move"),
        ({}, "lets some column move"),
        (None, "Pass `tolerance`"),
    ],
)
def test_a_tolerance_that_does_not_fit_the_model_is_refused(tolerance, message):
    with pytest.raises(ValueError, match=message):
        crn_keras.headroom(*wiggly(0, 1, categories=(3,)), tolerance)

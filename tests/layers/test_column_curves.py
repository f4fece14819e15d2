import keras
import numpy as np
import pytest
from helpers import as_float64, svd_clip

from crn_keras.layers import ColumnCurves, ContractiveDense, EnsembleDense
from crn_keras.numerics.knots import quantile_knots, step_knots

RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.lognormal(size=500), RANDOM.integers(3, size=500), np.ones(500)
ROWS = np.column_stack([*NUMBERS, RANDOM.integers(4, size=500)]).astype(np.float32)


@pytest.fixture(scope="module")
def curves():
    random = np.random.default_rng(1)
    layer = ColumnCurves(2, members=3, knots=9, categories=[5], seed=0)
    layer.adapt(ROWS)
    layer.rises.assign(random.standard_normal(layer.rises.shape) * (layer.rises.numpy() != 0))
    layer.rescale()
    return layer


def along(layer, column, values):
    """Return a column's outputs, as (values, members * units)."""
    rows = np.tile(ROWS[0], (len(values), 1))
    rows[:, column] = values
    return as_float64(layer(rows))[:, :, 2 * column : 2 * column + 2].reshape(len(values), -1)


def test_a_curve_is_straight_between_its_knots_and_flat_beyond_them(curves):
    knots, values = np.unique(curves.knots.numpy()[0]), np.geomspace(1e-3, 1e6, 200)
    assert (len(knots), knots[0], knots[-1]) == (9, ROWS[:, 0].min(), ROWS[:, 0].max())
    expected = [np.interp(values, knots, path) for path in along(curves, 0, knots).T]
    np.testing.assert_allclose(along(curves, 0, values).T, expected, atol=1e-5)


def test_each_member_has_about_unit_variance_and_a_constant_column_none(curves):
    variances = as_float64(curves(ROWS)).var(axis=0)
    assert (variances.sum(axis=1) > 0.7).all() and (variances.sum(axis=1) < 1.001).all()
    assert not along(curves, 2, [-5.0, 1.0, 9.0]).any()


def test_a_code_out_of_range_counts_as_code_0(curves):
    outputs = along(curves, 3, [0, 5, -1, 1e12, np.nan, 1])
    assert (outputs[:5] == outputs[0]).all() and (outputs[5] != outputs[0]).all()


@pytest.mark.parametrize("wild", [999_999, -1e30, 3e38])
def test_wild_values_take_no_knots_from_the_usual_range(wild):
    random = np.random.default_rng(1)
    usual = random.normal(50, 10, 1000)
    knots = quantile_knots(np.r_[usual, [wild] * 3], 33)
    inside = knots[np.abs(knots) < 1000]
    assert len(inside) == len(knots) - 1 >= 28
    np.testing.assert_allclose(inside[[0, -1]], [usual.min(), usual.max()], rtol=1e-6)


def test_a_value_that_most_rows_share_takes_one_knot():
    random = np.random.default_rng(1)
    assert len(quantile_knots(np.r_[np.zeros(950), random.random(50)], 33)) >= 28


@pytest.mark.parametrize("form", ["classes", "signs", "one-hot"])
def test_knots_enclose_a_threshold_that_only_a_rare_class_minds(form):
    random = np.random.default_rng(1)
    x = random.lognormal(size=(3000, 2)).astype(np.float32)
    y = ((x[:, 0] > 4.5) & (random.random(3000) < 0.6)).astype(int)
    layer = ColumnCurves(knots=17)
    layer.adapt(x, {"classes": y, "signs": 2 * y - 1, "one-hot": np.eye(2)[y]}[form])
    telling, idle = layer.knots.numpy()
    first = x[y == 1, 0].min()
    assert {x[x[:, 0] < first, 0].max(), first} < set(telling)
    np.testing.assert_array_equal(np.unique(idle), quantile_knots(x[:, 1], 17))


@pytest.mark.parametrize("most", [4, 5, 6, 9, 33])
def test_steps_never_overrun_the_knots_and_a_gentle_trend_gets_none(most):
    random = np.random.default_rng(1)
    values = np.r_[random.random(8000), -1e9, 1e9]
    steps = step_knots(values, (values * 40).astype(int) % 20, most)
    assert set(steps.astype(np.float32)) <= set(knots := quantile_knots(values, most, steps))
    assert len(knots) <= most
    assert not len(step_knots(values, (random.random(8002) < values).astype(int), most))


def test_too_few_columns_are_refused():
    with pytest.raises(ValueError, match="at least the 2 columns"):
        ColumnCurves(categories=[2, 2]).adapt(ROWS[:, :1])


def test_each_member_of_an_ensemble_is_a_contractive_dense_layer():
    random = np.random.default_rng(1)
    x = random.standard_normal((7, 3, 5)).astype(np.float32)
    ensemble, single = EnsembleDense(4, seed=0), ContractiveDense(4, "maxmin")
    ensemble.build(x.shape)
    single.build((None, 5))
    kernels, biases = (random.standard_normal(weight.shape) for weight in ensemble.weights)
    ensemble.set_weights([kernels, biases])
    for member in range(3):
        single.set_weights([kernels[member], biases[member]])
        expected = as_float64(single(x[:, member]))
        np.testing.assert_allclose(as_float64(ensemble(x))[:, member], expected, atol=1e-5)

    model = keras.Sequential([keras.Input((3, 5)), ensemble])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.train_on_batch(x, np.zeros((7, 3, 4)))
    np.testing.assert_allclose(ensemble.kernel.numpy(), list(map(svd_clip, kernels)), atol=1e-4)

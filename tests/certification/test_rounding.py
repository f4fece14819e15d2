"""The allowance for rounding, and what it assumes of the backend's libraries."""

import keras
import numpy as np
import pytest
import scipy.special
from helpers import as_array, as_float64
from keras import activations, layers, ops

from crn_keras import certify
from crn_keras.certification.bound import SUMMATION_ORDERS
from crn_keras.certification.fold import bound_of
from crn_keras.certification.rules.activations import CURVES
from crn_keras.graph import Graph
from crn_keras.layers import ContractiveDense
from crn_keras.models import CRN
from crn_keras.numerics.precision import FLOAT32


def error_bound(model, rows):
    graph = Graph(model)
    slope, floor = bound_of(graph, graph.output).error
    return slope * np.linalg.norm(rows.reshape(len(rows), -1).astype(float), axis=1) + floor


def lopsided(terms, share):
    """Return 1 and then values whose squares are this share of what rounds 1 up."""
    return np.float32([1.0, *[np.sqrt(share * FLOAT32.roundoff)] * (terms - 1)])


def test_it_covers_a_sum_that_rounds_the_same_way_at_every_step():
    weights = lopsided(20_000, 0.99)
    model = keras.Sequential([keras.Input(weights.shape), layers.Dense(1, use_bias=False)])
    model.set_weights([weights[:, None]])
    error = np.square(weights, dtype=float).sum() - np.cumsum(np.square(weights))[-1]
    assert 0.9 * error_bound(model, weights[None]) < error <= error_bound(model, weights[None])


@pytest.mark.parametrize("hidden", ["none", "dense", "convolution"])
def test_weights_set_to_make_rounding_flip_the_label(hidden):
    """The two rows nearly coincide, but each small term is lost in one and doubled in the other."""
    terms, width = 4096, 1 if hidden == "none" else 64
    x = np.stack([lopsided(terms, 0.98), lopsided(terms, 1.02)] * 16)
    kernel = np.tile(lopsided(terms, 1.0)[:, None], width) / np.float32(np.sqrt(width))
    stack, weights = {
        "none": ([], []),
        "dense": ([layers.Dense(width, use_bias=False)], [kernel]),
        "convolution": (
            [layers.Reshape((4, -1)), layers.Conv1D(width, 4, use_bias=False), layers.Flatten()],
            [kernel.reshape(4, -1, width)],
        ),
    }[hidden]
    model = keras.Sequential([keras.Input((terms,)), *stack, layers.Dense(1)])
    model.set_weights(
        [*weights, np.full((width, 1), width**-0.5) if stack else kernel, np.zeros(1)]
    )
    # Only just past the lower score, so that the higher one leads by all the rounding.
    model.layers[-1].bias.assign(-as_array(model(x))[0] * (1 + 2.0**-22))
    labels, radii, _ = certify(model, x)
    assert labels[:2].tolist() == [0, 1]
    assert not radii.any()


def test_sums_in_float64_round_once_and_are_charged_for_no_more():
    weights = lopsided(20_000, 0.99) / 2
    layer = ContractiveDense(1, None, sum_dtype="float64")
    model = keras.Sequential([keras.Input(weights.shape), layer])
    model.set_weights([weights[:, None], np.zeros(1)])
    # The two large terms cancel, and in float32 would take the small ones with them.
    x = np.stack([weights, weights])
    x[1, 0], x[1, -1] = 2.0**10, -(2.0**10) * weights[0] / weights[-1]
    exact = x.astype(float) @ weights
    for found in (model.predict_on_batch(x), as_array(model(x))):
        np.testing.assert_allclose(found[:, 0], exact, rtol=1e-6)
    assert abs(found[0, 0] - exact[0]) <= error_bound(model, x)[0] < 4 * FLOAT32.roundoff * exact[0]


@pytest.mark.parametrize("shape", [(1, 999, 255), (3, 1000, 127), (33, 999, 255), (9, 2000, 999)])
def test_a_product_sums_its_outputs_in_few_orders(shape):
    """Equal columns give equal bits if they are summed in the same order."""
    (rows, terms, width), random = shape, np.random.default_rng(0)
    model, results = keras.Sequential([keras.Input((terms,)), layers.Dense(width)]), []
    for _ in range(6):
        model.layers[0].kernel.assign(np.tile(random.standard_normal((terms, 1)), width))
        x = random.standard_normal((rows, terms), np.float32)
        results += [model.predict_on_batch(x), as_array(model(x))]
    for results_of_a_row in np.stack(results, axis=-1):
        for route in (slice(0, None, 2), slice(1, None, 2)):
            assert len(np.unique(results_of_a_row[:, route], axis=0)) <= SUMMATION_ORDERS


@pytest.mark.parametrize("rows", [1, 17])
def test_a_convolution_sums_products_in_few_orders_and_transforms_nothing(rows):
    """Winograd's method or an FFT would spread a huge value's rounding beyond its windows."""
    random = np.random.default_rng(0)
    model = keras.Sequential([keras.Input((8, 8, 67)), layers.Conv2D(63, 3)])
    model.layers[0].kernel.assign(np.tile(random.standard_normal((3, 3, 67, 1)), 63))
    x = random.standard_normal((rows, 8, 8, 67), np.float32)
    clean, x[:, 0, 0] = model.predict_on_batch(x), 1e30
    assert max(len(np.unique(place)) for place in clean.reshape(-1, 63)) <= SUMMATION_ORDERS
    places = model.predict_on_batch(x).reshape(rows, -1, 63)
    np.testing.assert_array_equal(places[:, 1:], clean.reshape(rows, -1, 63)[:, 1:])


def softplus(x):
    return np.logaddexp(0, x)


IN_FLOAT64 = {
    activations.leaky_relu: lambda x: np.maximum(x, 0.2 * x),
    activations.tanh: np.tanh,
    activations.softplus: softplus,
    activations.softsign: lambda x: x / (1 + np.abs(x)),
    activations.elu: lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    activations.sigmoid: scipy.special.expit,
    activations.hard_sigmoid: lambda x: np.clip(x / 6 + 0.5, 0, 1),
    activations.silu: lambda x: x * scipy.special.expit(x),
    activations.hard_silu: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    activations.mish: lambda x: x * np.tanh(softplus(x)),
    activations.gelu: lambda x: x * scipy.special.ndtr(x),
    activations.selu: lambda x: (
        1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(np.minimum(x, 0)))
    ),
}


@pytest.mark.parametrize(
    "activation", [f for f, curve in CURVES.items() if not curve.is_exact], ids=lambda f: f.__name__
)
def test_the_libraries_compute_activations_as_accurately_as_assumed(activation):
    model = keras.Sequential([keras.Input((1,)), layers.Activation(activation)])
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 30, 30_000)])
    x = np.float32([*sizes, *-sizes])[:, None]
    error = np.abs(as_float64(model(x)) - IN_FLOAT64[activation](x.astype(float)))[:, 0]
    assert (error <= error_bound(model, x)).all()


def test_float16_underflows_gradually():
    tiny = ops.convert_to_tensor(np.float16([[2.0**-20]]))
    assert as_float64(ops.matmul(tiny, ops.ones_like(tiny)) * 0.5) == 2.0**-21


def threshold_at_1000(*front, dtype="float32", head=None):
    model = keras.Sequential([keras.Input((1,), dtype=dtype), *front, head or layers.Dense(2)])
    model.set_weights([np.array([[-1.0, 1.0]]), np.array([1000.3, -1000.3])])
    return model


def under_a_mixed_policy():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        return threshold_at_1000(head=layers.Dense(2, dtype="float32"))
    finally:
        keras.config.set_dtype_policy("float32")


CASTS = {
    "input": lambda: threshold_at_1000(dtype="float16"),
    "integer input": lambda: threshold_at_1000(dtype="int32"),
    "nested input": lambda: threshold_at_1000(
        keras.Sequential([keras.Input((1,), dtype="bfloat16"), layers.Flatten()])
    ),
    "layer": lambda: threshold_at_1000(layers.Identity(dtype="mixed_float16")),
    "policy": under_a_mixed_policy,
    "softmax": lambda: threshold_at_1000(dtype="float16", head=layers.Dense(2, "softmax")),
    "half softmax": lambda: threshold_at_1000(head=layers.Dense(2, "softmax", dtype="float16")),
}


@pytest.mark.parametrize("name", CASTS)
def test_every_cast_counts_and_the_label_is_that_of_predict(name):
    model, x = CASTS[name](), np.linspace(950, 1050, 2001)[:, None]
    labels, radii, _ = certify(model, x)
    predicted = model.predict(x, len(x), verbose=0).astype(np.float32).argmax(axis=1)
    np.testing.assert_array_equal(labels, predicted)
    to_another_label = np.where(predicted[:, None] != predicted, np.abs(x - x.T), np.inf).min(
        axis=1
    )
    assert (radii <= to_another_label).all()
    assert radii.max() > 10


def test_values_that_an_integer_input_cannot_hold_are_refused():
    with pytest.raises(ValueError, match="uint8"):
        certify(threshold_at_1000(dtype="uint8"), np.array([[300]]))


def test_no_radius_reaches_an_overflow():
    """Above 655 the hidden unit is infinite, and so both scores are NaN."""
    hidden = layers.Dense(1, use_bias=False, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((1,)), hidden, layers.Dense(2)])
    model.set_weights([np.array([[100.0]]), np.zeros((1, 2)), np.array([0.0, 1.0])])
    assert np.isnan(model.predict(np.array([[700.0]]), verbose=0)).all()
    assert 10 < certify(model, np.array([[1.0]])).radius < 654


def test_a_bare_model_counts_its_cast_of_unix_times():
    x = 1.8e9 + np.linspace(0, 20_000, 2001)[:, None]
    model = CRN(2, (4,), seed=0)
    model.fit(x, (x[:, 0] > x.mean()) * 1, epochs=3, verbose=0)
    labels, radii, _ = certify(model, x)
    to_another_label = np.where(labels[:, None] != labels, np.abs(x - x.T), np.inf).min(axis=1)
    assert (radii <= to_another_label).all()
    assert radii.max() > 2000

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_array, blobs, largest_hidden_norm

from crn_keras.layers import ContractiveDense, MaxMin, SVMHead
from crn_keras.losses import SVMLoss


def network(**options):
    return keras.Sequential([keras.Input((6,)), ContractiveDense(8, **options), SVMHead(3, C=100)])


@pytest.mark.parametrize("width", [1, 2, 7, 8])
def test_max_min_sorts_pairs(width):
    x = np.random.default_rng(0).standard_normal((5, width)).astype(np.float32)
    half = width // 2
    first, second = x[:, :half], x[:, half : 2 * half]
    expected = np.hstack([np.maximum(first, second), np.minimum(first, second), x[:, 2 * half :]])
    np.testing.assert_allclose(MaxMin()(x), expected, atol=1e-6)


def test_half_abs_folds_every_second_unit():
    layer = ContractiveDense(3, "half_abs", kernel_initializer="identity")
    found = as_array(layer(np.float32([[-1, -2, -3], [4, 5, 6]])))
    np.testing.assert_array_equal(found, [[1, -2, 3], [4, 5, 6]])


def test_starts_contractive_whatever_the_initializer():
    assert largest_hidden_norm(network(kernel_initializer="ones")) <= 1 + 1e-5


@pytest.mark.parametrize("use_ema", [False, True])
def test_stays_contractive_with_no_callback(use_ema):
    model = network()
    model.compile(keras.optimizers.Adam(0.1, use_ema=use_ema, ema_momentum=0.5), SVMLoss())
    model.fit(*blobs(spread=0.3), verbose=0)
    assert largest_hidden_norm(model) <= 1 + 1e-5


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the loop is TensorFlow's")
def test_stays_contractive_in_a_custom_loop():
    model, optimizer, (x, y) = network(activation="maxmin"), keras.optimizers.SGD(1.0), blobs()
    before = model.layers[0].kernel.numpy()
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = SVMLoss()(y, model(x))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        assert largest_hidden_norm(model) <= 1 + 1e-5
    assert np.abs(model.layers[0].kernel.numpy() - before).max() > 0.01


def test_weights_of_a_stock_dense_are_projected_on_loading(tmp_path):
    plain = keras.layers.Dense(8, kernel_initializer="ones")
    layer = ContractiveDense(8)
    for each in (plain, layer):
        each.build((None, 6))
    store = {}
    plain.save_own_variables(store)
    layer.load_own_variables(store)
    np.testing.assert_allclose(layer.kernel.numpy(), np.full((6, 8), 48**-0.5), atol=1e-6)


def test_an_expanding_activation_is_refused():
    with pytest.raises(ValueError, match="activation"):
        ContractiveDense(4, "selu")

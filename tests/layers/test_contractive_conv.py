import keras
import numpy as np
import pytest
from helpers import as_array, spectral_norm

from crn_keras import certify
from crn_keras.callbacks import SVDProjection
from crn_keras.certification import minimum_norm_attack
from crn_keras.layers import ContractiveConv2D, SVMHead
from crn_keras.losses import SVMLoss
from crn_keras.models import CRN


def matrix_of(layer, shape):
    """One row for each pixel of the input."""
    pixels = np.eye(np.prod(shape) + 1, np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    outputs = as_array(layer(pixels)).reshape(len(pixels), -1)
    return outputs[:-1] - outputs[-1]


def scrambled(layer, channels):
    layer.build((None, None, None, channels))
    random = np.random.default_rng(0)
    layer.set_weights([5 * random.standard_normal(weight.shape) for weight in layer.weights])
    return layer


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        (3, 1, "same"),
        ((4, 1), (2, 3), "same"),
        ((2, 5), (3, 2), "valid"),
    ],
)
def test_any_weights_give_a_contractive_convolution_with_the_whole_window(size, strides, padding):
    layer = scrambled(ContractiveConv2D(3, size, strides, None, padding=padding), 2)
    alone = ContractiveConv2D(3, size, strides, None, padding="valid")
    alone.build((None, None, None, 2))
    alone.set_weights(layer.get_weights())
    kernel = matrix_of(alone, (*layer.kernel_size, 2)).reshape(*layer.kernel_size, 2, 3)
    assert np.abs(kernel).max(axis=(2, 3)).min() > 1e-4
    stock = keras.layers.Conv2D(3, size, strides, padding, use_bias=False)
    stock.build((None, 7, 8, 2))
    stock.set_weights([kernel])
    matrix = matrix_of(layer, (7, 8, 2))
    np.testing.assert_allclose(matrix, matrix_of(stock, (7, 8, 2)), atol=1e-5)
    assert layer.compute_output_shape((1, 7, 8, 2)) == stock.compute_output_shape((1, 7, 8, 2))
    assert 0.9 < spectral_norm(matrix) <= 1 + 2e-5


def test_it_starts_as_the_identity():
    np.testing.assert_array_equal(
        matrix_of(ContractiveConv2D(3, 5, activation=None), (4, 4, 3)), np.eye(48)
    )


@pytest.mark.parametrize("callbacks", [[], [SVDProjection("epoch")]])
def test_it_stays_contractive_in_a_stock_model_for_images_of_any_size(callbacks):
    layer = ContractiveConv2D(2, (2, 3), 2, None)
    pooling = keras.layers.GlobalMaxPooling2D()
    model = keras.Sequential([keras.Input((None, None, 1)), layer, pooling, SVMHead(2, C=100)])
    model.compile(keras.optimizers.Adam(0.3), SVMLoss())
    before = matrix_of(layer, (9, 6, 1))
    random = np.random.default_rng(0)
    batches = [(random.random((8, side, 5, 1), np.float32), np.arange(8) % 2) for side in (4, 7)]
    model.fit((batch for batch in 2 * batches), callbacks=callbacks, shuffle=False, verbose=0)
    after = matrix_of(layer, (9, 6, 1))
    assert np.abs(after - before).max() > 0.05
    assert spectral_norm(after) <= 1 + 2e-5


def test_it_learns_a_texture_is_certified_tightly_and_is_saved(tmp_path):
    y, random = np.arange(160) % 2, np.random.default_rng(0)
    stripes = (np.indices((6, 6))[y] + random.integers(2, size=(160, 1, 1))) % 2
    x = (stripes + 0.1 * random.standard_normal(stripes.shape)).astype(np.float32)[..., None] - 0.5
    body = keras.Sequential([keras.Input((6, 6, 1)), ContractiveConv2D(8, 3, 2, seed=0)])
    model = CRN(2, body=body, radius=0.5, learning_rate=0.02, seed=0)
    model.fit(x, y, batch_size=20, epochs=6, verbose=0)
    certificate = certify(model, x[:40])
    assert certificate.accuracy(y[:40], radius=0.3) > 0.95
    shares = certificate.radius / minimum_norm_attack(model, x[:40], steps=5).distance
    assert shares.min() > 0.5 and shares.max() <= 1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(certify(loaded, x[:40]).radius, certificate.radius, atol=1e-5)


def test_the_bound_follows_every_factor():
    layer = ContractiveConv2D(2, 2, activation=None)
    model = keras.Sequential([keras.Input((3, 3, 2)), layer, keras.layers.Flatten(), SVMHead(2)])
    x = np.random.default_rng(0).standard_normal((5, 3, 3, 2), np.float32)
    radii = certify(model, x).radius
    for factor in layer.factors:
        factor.kernel.assign(2 * factor.kernel)
    np.testing.assert_allclose(certify(model, x).radius, radii, atol=1e-4)


def test_impossible_windows_are_refused():
    with pytest.raises(ValueError, match="kernel_size"):
        ContractiveConv2D(4, (3, 3, 3))
    with pytest.raises(ValueError, match="does not fit"):
        ContractiveConv2D(4, 5, padding="valid").build((None, 4, 9, 1))

import keras
import numpy as np
import pytest
from helpers import accuracy, as_array, blobs, largest_hidden_norm
from keras import layers

from crn_keras import certify
from crn_keras.certification import minimum_norm_attack
from crn_keras.layers import ContractiveDense, InputScaling
from crn_keras.models import CRN, convolutional_body

X, Y = blobs(features=16)
IMAGES = X.reshape(-1, 4, 4)


def residual():
    image = keras.Input((4, 4, 1))
    first = layers.Conv2D(2, 3, padding="same", activation="relu")(image)
    both = layers.Add()([first, layers.Conv2D(2, 3, padding="same")(first)])
    return keras.Model(image, ContractiveDense(4, "maxmin")(layers.MaxPooling2D()(both)))


def test_a_body_trains_is_certified_and_is_saved(tmp_path):
    model = CRN(3, body=residual(), seed=0)
    model.fit(IMAGES, Y, batch_size=40, epochs=15, verbose=0)
    assert accuracy(model, IMAGES, Y) > 0.97
    assert largest_hidden_norm(model) <= 1 + 1e-5
    radii = certify(model, IMAGES).radius
    assert (radii > 0).all()
    assert (radii <= minimum_norm_attack(model, IMAGES, steps=5).distance).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(certify(loaded, IMAGES).radius, radii, atol=1e-5)
    assert loaded.evaluate(IMAGES, Y, verbose=0) == pytest.approx(
        model.evaluate(IMAGES, Y, verbose=0)
    )


def test_the_default_body_written_out_trains_as_the_default_does():
    default = CRN(3, (8,), seed=0)
    given = CRN(3, body=keras.Sequential([InputScaling(), ContractiveDense(8, "maxmin")]), seed=0)
    for model in (default, given):
        model.build(X.shape)
    given.set_weights(default.get_weights())
    for model in (default, given):
        model.fit(100 * X + 500, Y, epochs=2, verbose=0)
    assert given.radius == default.radius
    np.testing.assert_allclose(as_array(given(100 * X)), as_array(default(100 * X)), atol=1e-4)


def test_the_convolutional_body_learns_a_texture_and_is_certified_tightly(tmp_path):
    random, y = np.random.default_rng(0), np.arange(240) % 2
    # Stripes in either phase, so that no linear model tells which way they run.
    stripes = (np.indices((11, 10))[y] + random.integers(2, size=(240, 1, 1))) % 2
    x = (stripes + 0.2 * random.standard_normal(stripes.shape)).astype(np.float32)
    body = convolutional_body((11, 10), width=16, depth=2, hidden_units=(8,), jitter=0.5, seed=0)
    model = CRN(2, body=body, method="tangent_muon", learning_rate=0.01, seed=0)
    model.fit(x, y, batch_size=40, epochs=8, verbose=0)
    certificate = certify(model, x)
    assert certificate.accuracy(y, radius=model.radius) > 0.95
    assert largest_hidden_norm(model) <= 1 + 1e-5
    shares = certificate.radius[:40] / minimum_norm_attack(model, x[:40], steps=5).distance
    assert shares.min() > 0.3 and shares.max() <= 1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(certify(loaded, x).radius, certificate.radius, atol=1e-5)


class Squares(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = ContractiveDense(8)

    def call(self, inputs):
        return self.dense(keras.ops.square(inputs))


def test_a_body_with_no_bound_trains_and_is_refused_by_name():
    model = CRN(3, body=Squares(), seed=0)
    model.fit(X, Y, epochs=10, verbose=0)
    assert accuracy(model, X, Y) > 0.9
    assert largest_hidden_norm(model) <= 1 + 1e-5
    with pytest.raises(ValueError, match="Squares"):
        certify(model, X)


def test_rows_in_another_layout_are_refused():
    with pytest.raises(ValueError, match=r"shape \(4, 4, 1\)"):
        CRN(3, body=residual()).fit(X.reshape(-1, 2, 8), Y, verbose=0)


@pytest.mark.parametrize("option", [{"hidden_units": (8,)}, {"activation": "relu"}])
def test_options_of_the_default_body_do_not_apply(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        CRN(3, body=residual(), **option)


def test_a_body_is_a_model_with_one_input():
    inputs = [keras.Input((2,)), keras.Input((2,))]
    for body in (layers.Dense(4), keras.Model(inputs, layers.Add()(inputs))):
        with pytest.raises(ValueError, match="one input"):
            CRN(3, body=body)

import numpy as np
import pytest
from helpers import accuracy, as_array, blobs

from crn_keras.layers import Jitter
from crn_keras.models import CRN


@pytest.mark.parametrize("mirror", [False, True])
def test_the_given_share_moves_and_only_in_training(mirror):
    images = np.zeros((4000, 5, 8, 2), np.float32)
    images[:, 2, 2] = [1, 2]
    layer = Jitter(0.45, mirror=mirror, seed=0)
    np.testing.assert_array_equal(as_array(layer(images)), images)
    moved = as_array(layer(images, training=True))
    assert (moved.sum(axis=(1, 2)) == [1, 2]).all()
    expected = np.zeros((5, 8))
    expected[1:4, 1:4], expected[2, 2] = 0.05, 0.6
    expected = (expected + expected[:, ::-1]) / 2 if mirror else expected
    np.testing.assert_allclose(moved[..., 0].mean(axis=0), expected, atol=0.02)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3)])
def test_lighting_varies_brightness_and_contrast_within_its_share(shape):
    image = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    images, layer = np.stack([image] * 500), Jitter(0.0, lighting=0.25, seed=0)
    np.testing.assert_array_equal(as_array(layer(images)), images)
    greys = as_array(layer(images, training=True)).reshape(500, 20, -1).mean(axis=2)
    grey = image.reshape(20, -1).mean(axis=1)
    for factors in (greys.mean(axis=1) / grey.mean(), greys.std(axis=1) / grey.std()):
        np.testing.assert_allclose(np.quantile(factors, [0, 0.5, 1]), [0.75, 1, 1.25], atol=0.04)


def test_jitter_teaches_what_the_training_images_do_not_show():
    x, y = np.zeros((200, 7, 7), np.float32), np.arange(200) % 2
    x[y == 0, 1, 1] = x[y == 1, 5, 5] = 1
    moves = [(down, across) for down in (-1, 1) for across in (-1, 0, 1)]
    moved = np.concatenate([np.roll(x[:2], move, (1, 2)) for move in moves])
    found = []
    for jitter in (0.0, 1.0):
        model = CRN(2, (16,), jitter=jitter, seed=0)
        model.fit(x, y, epochs=20, verbose=0)
        found.append(accuracy(model, moved, np.resize([0, 1], len(moved))))
    assert found[0] < found[1] == 1


def test_jitter_needs_images():
    with pytest.raises(ValueError, match="jitter"):
        CRN(3, jitter=0.5).fit(*blobs())

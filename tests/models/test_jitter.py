import numpy as np
import pytest
from helpers import accuracy, blobs

from crn_keras.models import CRN
from crn_keras.models._batches import array_batches, with_shifts


def test_the_given_share_moves_by_at_most_a_pixel():
    images, labels = np.zeros((4000, 5, 6, 2), np.float32), np.arange(4000)
    images[:, 2, 3] = [1, 2]
    batches = with_shifts(array_batches((images, labels), 4000, seed=None), (5, 6, 2), 1, 0.45, 0)
    moved, same_labels = next(batches.as_numpy_iterator())
    assert (same_labels == labels).all() and (moved.sum(axis=(1, 2)) == [1, 2]).all()
    expected = np.zeros((5, 6))
    expected[1:4, 2:5], expected[2, 3] = 0.05, 0.6
    np.testing.assert_allclose(moved[..., 0].mean(axis=0), expected, atol=0.02)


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

import numpy as np
import pytest
from helpers import as_array

from crn_keras.layers import ChannelShift, NormPooling, SpaceToDepth

IMAGES = np.random.default_rng(0).standard_normal((2, 5, 7, 17), np.float32)


def test_each_place_holds_one_patch_with_zeros_beyond_the_edge():
    found = as_array(SpaceToDepth(3)(IMAGES))
    padded = np.pad(IMAGES, [(0, 0), (0, 1), (0, 2), (0, 0)])
    assert found.shape == (2, 2, 3, 9 * 17)
    for row, column in np.ndindex(2, 3):
        patch = padded[:, 3 * row : 3 * row + 3, 3 * column : 3 * column + 3]
        np.testing.assert_array_equal(found[:, row, column], patch.reshape(2, -1))


def test_each_place_gets_channels_of_its_four_neighbours():
    found = as_array(ChannelShift()(IMAGES))
    for group, (row, column) in enumerate([(4, 0), (1, 0), (0, 6), (0, 1)]):
        channels = slice(2 * group, 2 * group + 2)
        np.testing.assert_array_equal(found[:, 0, 0, channels], IMAGES[:, row, column, channels])
    np.testing.assert_array_equal(found[..., 8:], IMAGES[..., 8:])
    with pytest.raises(ValueError, match="channels"):
        ChannelShift()(IMAGES[..., :3])


def test_pooling_takes_each_channels_norm_with_zeros_beyond_the_edge():
    found = as_array(NormPooling(3)(IMAGES))
    assert found.shape == NormPooling(3).compute_output_shape(IMAGES.shape) == (2, 2, 3, 17)
    for row, column in np.ndindex(2, 3):
        square = IMAGES[:, 3 * row : 3 * row + 3, 3 * column : 3 * column + 3]
        np.testing.assert_allclose(found[:, row, column], np.linalg.norm(square, axis=(1, 2)), 1e-5)

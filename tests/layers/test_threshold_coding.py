import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs

from crn_keras.layers import PatchCoder, VectorCoder
from crn_keras.numerics.codebooks import omp1_codebook, zca

IMAGES = np.random.default_rng(0).integers(256, size=(20, 11, 13, 3)).astype(np.uint8)


def coded(responses):
    return np.maximum(np.concatenate([responses, -responses], axis=-1) - 0.25, 0)


@pytest.mark.parametrize(("images", "stride", "power"), [(IMAGES, 1, 1), (IMAGES[..., 0], 2, 2)])
def test_patch_features_equal_a_loop_over_patches(images, stride, power):
    coder = PatchCoder(5, patch_size=4, stride=stride, square_root=power == 2)
    coder.adapt(images)
    rows, columns = range(0, 8, stride), range(0, 10, stride)
    patches = np.array(
        [[images[0, r : r + 4, c : c + 4].ravel() for c in columns] for r in rows], float
    )
    patches = (patches - patches.mean(2, keepdims=True)) / np.sqrt(
        patches.var(2, keepdims=True) + 10
    )
    codes = coded(patches @ coder.filters.numpy() - coder.offsets.numpy())
    cells = [cell for band in np.array_split(codes, 2) for cell in np.array_split(band, 2, axis=1)]
    expected = np.concatenate([cell.mean(axis=(0, 1)) for cell in cells])
    np.testing.assert_allclose(coder.encode(images)[0] ** power, expected, atol=1e-4)


def test_patch_features_do_not_depend_on_the_range_of_pixels():
    features = []
    for images in (IMAGES, IMAGES / 255):
        coder = PatchCoder(5, seed=0)
        coder.adapt(tf.data.Dataset.from_tensor_slices(images).batch(7))
        features.append(coder.encode(images))
    np.testing.assert_allclose(*features, atol=0.02)


def test_vector_codes_are_thresholds_of_white_unit_responses():
    x = blobs(2000)[0] * np.float32([1, 10, 100, 1, 1, 1])
    coder = VectorCoder(8, threshold=0.0, zca_epsilon=1e-6)
    coder.adapt(x)
    positive, negative = np.split(coder.encode(x), 2, axis=1)
    assert not (positive * negative).any()
    np.testing.assert_allclose((positive - negative).var(axis=0), 1, atol=1e-3)


def test_zca_is_symmetric_and_whitens():
    x = blobs(500)[0].astype(np.float64)
    mean, whitening = zca(x, 1e-12)
    np.testing.assert_allclose(whitening, whitening.T, atol=1e-12)
    np.testing.assert_allclose(
        np.cov((x - mean) @ whitening, rowvar=False, bias=True), np.eye(6), atol=1e-8
    )


def test_omp1_recovers_planted_codes():
    random = np.random.default_rng(0)
    planted = np.linalg.qr(random.standard_normal((12, 4)))[0].T
    rows = planted[random.integers(4, size=2000)] * random.standard_normal((2000, 1))
    codes = omp1_codebook(rows + 0.01 * random.standard_normal(rows.shape), 12, random)
    assert np.abs(planted @ codes).max(axis=1).min() > 0.999


def test_a_coder_that_was_never_adapted_is_an_error():
    with pytest.raises(ValueError, match="adapt"):
        PatchCoder()(IMAGES)

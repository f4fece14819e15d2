import keras
import numpy as np
import pytest
from helpers import as_array

from crn_keras.layers import ContractiveDense
from crn_keras.numerics.orthogonality import normal_part, retract
from crn_keras.optimizers import TangentAdam

RANDOM = np.random.default_rng(0)
FRAME = np.linalg.qr(RANDOM.standard_normal((30, 12)))[0].astype(np.float32)


@pytest.mark.parametrize("stretch", [0.7, 1.2, 10.0, 1e3])
def test_retraction_converges_from_far_and_near(stretch):
    matrix = keras.ops.convert_to_tensor(FRAME * np.float32([stretch] + [1] * 11))
    for _ in range(8):
        matrix = retract(matrix)
    np.testing.assert_allclose(matrix, FRAME, atol=1e-3)


def test_without_its_normal_part_a_direction_keeps_the_columns_orthonormal():
    direction = RANDOM.standard_normal(FRAME.shape).astype(np.float32)
    change = FRAME.T @ (
        direction - as_array(normal_part(*map(keras.ops.convert_to_tensor, (FRAME, direction))))
    )
    np.testing.assert_allclose(change, -change.T, atol=1e-5)


def test_unconstrained_variables_get_plain_adam():
    ours, stock = keras.Variable(np.ones(5, "float32")), keras.Variable(np.ones(5, "float32"))
    optimizers = TangentAdam(0.1), keras.optimizers.Adam(0.1, epsilon=1e-12)
    for gradient in RANDOM.standard_normal((5, 5)).astype("float32"):
        for optimizer, variable in zip(optimizers, (ours, stock), strict=True):
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [variable])
    np.testing.assert_allclose(ours.numpy(), stock.numpy(), atol=1e-5)


def test_solves_the_procrustes_problem():
    target = RANDOM.standard_normal((8, 20)).astype("float32")
    layer, optimizer = ContractiveDense(20), TangentAdam(0.01, refresh_every=2)
    layer.build((None, 8))
    optimizer.anneal(0, 150)
    for _ in range(150):
        optimizer.apply([-target], [layer.kernel])
    assert np.sum(layer.kernel.numpy() * target) >= 0.995 * np.linalg.norm(target, "nuc")

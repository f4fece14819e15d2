import keras
import numpy as np
import pytest
from helpers import as_array, spectral_norm

from crn_keras.layers import ContractiveDense
from crn_keras.numerics.orthogonality import flattened_spectrum, normal_part, retract
from crn_keras.optimizers import TangentAdam, TangentMuon

RANDOM = np.random.default_rng(0)
FRAME = np.linalg.qr(RANDOM.standard_normal((30, 12)))[0].astype(np.float32)


@pytest.mark.parametrize("stretch", [0.7, 1.2, 10.0, 1e3])
def test_retraction_converges_from_far_and_near(stretch):
    matrix = keras.ops.convert_to_tensor(FRAME * np.float32([stretch] + [1] * 11))
    for _ in range(8):
        matrix = retract(matrix)
    np.testing.assert_allclose(matrix, FRAME, atol=1e-3)


def test_without_its_normal_part_a_direction_keeps_the_columns_orthonormal():
    random = np.random.default_rng(1)
    direction = random.standard_normal(FRAME.shape).astype(np.float32)
    change = FRAME.T @ (
        direction - as_array(normal_part(*map(keras.ops.convert_to_tensor, (FRAME, direction))))
    )
    np.testing.assert_allclose(change, -change.T, atol=1e-5)


@pytest.mark.parametrize(("scale", "rows"), [(1e-9, 30), (1.0, 14), (1e9, 30)])
def test_a_flattened_spectrum_keeps_its_directions(scale, rows):
    random = np.random.default_rng(1)
    frame = np.linalg.qr(random.standard_normal((rows, 12)))[0]
    turn = np.linalg.qr(random.standard_normal((12, 12)))[0]
    matrix = (frame * np.geomspace(scale / 10, scale, 12) @ turn).astype(np.float32)
    values = frame.T @ as_array(flattened_spectrum(keras.ops.convert_to_tensor(matrix))) @ turn.T
    np.testing.assert_allclose(values, np.diag(np.diag(values).clip(0.65, 1.21)), atol=1e-3)


@pytest.mark.parametrize("kind", [TangentAdam, TangentMuon])
def test_unconstrained_variables_get_plain_adam(kind):
    random = np.random.default_rng(1)
    ours, stock = keras.Variable(np.ones(5, "float32")), keras.Variable(np.ones(5, "float32"))
    optimizers = kind(0.1, beta_2=0.999), keras.optimizers.Adam(0.1, epsilon=1e-12)
    for gradient in random.standard_normal((5, 5)).astype("float32"):
        for optimizer, variable in zip(optimizers, (ours, stock), strict=True):
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [variable])
    np.testing.assert_allclose(ours.numpy(), stock.numpy(), atol=1e-5)


@pytest.mark.parametrize("make", [lambda: TangentAdam(0.01, refresh_every=2), TangentMuon])
def test_solves_the_procrustes_problem(make):
    random = np.random.default_rng(1)
    target = random.standard_normal((8, 20)).astype("float32")
    layer, optimizer = ContractiveDense(20), make()
    layer.build((None, 8))
    optimizer.anneal(0, 200)
    for _ in range(200):
        optimizer.apply([-target], [layer.kernel])
    assert np.sum(layer.kernel.numpy() * target) >= 0.995 * np.linalg.norm(target, "nuc")


@pytest.mark.parametrize("rate", [1e-2, 1.0])
def test_muon_stays_near_the_constraint_by_itself_at_any_rate(rate):
    random = np.random.default_rng(1)
    layer, optimizer = ContractiveDense(12), TangentMuon(rate)
    layer.build((None, 30))
    layer.pause.is_certain = True
    for gradient in random.standard_normal((30, 30, 12)).astype("float32"):
        optimizer.apply([gradient], [layer.kernel])
        assert 0.99 < spectral_norm(layer.kernel) < 1 + 12 * rate

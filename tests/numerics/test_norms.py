import numpy as np
import pytest
from helpers import spectral_norm
from scipy.spatial.distance import cdist

from crn_keras.numerics.neighbours import class_gap
from crn_keras.numerics.norms import column_distance_bounds, is_contraction, spectral_norm_bound


@pytest.mark.parametrize("scale", [1e-200, 1e-20, 1.0, 1e20, 1e200])
@pytest.mark.parametrize("shape", [(1, 1), (40, 7), (7, 40)])
def test_norm_bound_is_above_and_tight_at_any_scale(shape, scale):
    matrix = np.random.default_rng(0).standard_normal(shape)
    assert 1 <= spectral_norm_bound(matrix * scale) / scale / spectral_norm(matrix) <= 1 + 1e-10


def test_norm_bound_of_degenerate_matrices():
    assert spectral_norm_bound(np.zeros((2, 2))) == 0
    assert spectral_norm_bound([[np.nan]]) == np.inf


def test_distances_are_bounded_from_above_also_between_near_twins():
    columns = np.random.default_rng(0).standard_normal((30, 6)) + 100
    columns[:, 1] = columns[:, 0] + 1e-9
    exact, bounds = cdist(columns.T, columns.T), column_distance_bounds(columns)
    assert (bounds >= exact).all()
    np.testing.assert_allclose(bounds, exact, atol=1e-5)


def test_is_contraction():
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((9, 5)))[0]
    assert is_contraction(rotation)
    assert not is_contraction(1.0001 * rotation.T)
    assert not is_contraction(np.nan * rotation)


def test_class_gap_ignores_copies_with_another_label():
    rows = np.array([[0.0], [0.0], [4.0], [4.0]])
    assert class_gap(rows, np.array([0, 1, 0, 1])) == 2
    assert class_gap(rows, np.zeros(4, int)) == 0

import re
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_array, blobs, largest_hidden_norm, spectral_norm, svd_clip

from crn_keras.constraints import Contraction
from crn_keras.numerics import clipping


def with_spectrum(shape, values, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.standard_normal((n, len(values))))[0] for n in shape)
    return ((left * values) @ right.T).astype(np.float32)


KERNELS = {
    "tall": with_spectrum((90, 40), np.linspace(0.2, 3, 40)),
    "wide": with_spectrum((30, 200), np.linspace(0.2, 3, 30)),
    "rank-deficient": with_spectrum((60, 50), [9.0, 2.0, 0.5]),
    "zero": np.zeros((8, 5), np.float32),
    "one column": np.full((7, 1), 2, np.float32),
    "tiny": with_spectrum((40, 20), np.full(20, 1e-30)),
    "large": with_spectrum((40, 20), np.linspace(1e8, 3e8, 20)),
    "huge": with_spectrum((40, 20), np.linspace(1e37, 3e37, 20)),
    "one huge value": with_spectrum((60, 30), [3e3, *np.linspace(0.5, 1.5, 29)]),
    "wide spectrum": with_spectrum((60, 30), np.logspace(-3, 6, 30)),
    "beyond TensorFlow's eigensolver": with_spectrum((700, 660), np.linspace(0.1, 6, 660)),
}
ROUTES = {"eager": Contraction()}
if keras.backend.backend() == "tensorflow":
    ROUTES["graph"] = tf.function(Contraction(), autograph=False)
elif keras.backend.backend() == "jax":
    ROUTES["traced"] = sys.modules["jax"].jit(Contraction())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", KERNELS)
def test_equals_a_float64_svd(name, route):
    projected = as_array(ROUTES[route](KERNELS[name]))
    np.testing.assert_allclose(projected, svd_clip(KERNELS[name]), atol=1e-5)
    assert spectral_norm(projected) <= 1 + 1e-5


@pytest.mark.skipif("graph" not in ROUTES, reason="JAX and PyTorch have other eigensolvers")
@pytest.mark.parametrize("has_gpu", [False, True])
def test_equals_a_float64_svd_under_tensorflows_xla(has_gpu, monkeypatch):
    monkeypatch.setattr(clipping, "graphs_may_use_tf32", lambda: has_gpu)
    project = tf.function(Contraction(), autograph=False, jit_compile=True)
    graph = str(project.get_concrete_function(KERNELS["wide spectrum"]).graph.as_graph_def())
    solver_types = re.findall(r'op: "SelfAdjointEigV2".*?type: (\w+)', graph, re.DOTALL)
    # A GPU has no TF32 for products in float64.
    assert ("DT_FLOAT" in solver_types) != has_gpu
    for top in (1.01, 30, 3e3, 1e6):
        kernel = with_spectrum((60, 30), [top, top / 2, *np.linspace(0.5, min(top, 1.5), 28)])
        np.testing.assert_allclose(project(kernel), svd_clip(kernel), atol=1e-5)
        assert spectral_norm(project(kernel)) <= 1 + 1e-5


@pytest.mark.parametrize("seed", range(8 if keras.backend.backend() == "jax" else 30))
def test_random_spectra(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 80, 2)
    values = 10 ** random.uniform(-2, random.uniform(0, 5), random.integers(1, shape.min() + 1))
    kernel = with_spectrum(shape, values, seed)
    projected = as_array(Contraction()(kernel))
    np.testing.assert_allclose(projected, svd_clip(kernel), atol=1e-5)
    assert spectral_norm(projected) <= 1 + 1e-5


def test_a_contraction_keeps_every_bit():
    kernel = with_spectrum((40, 20), np.linspace(0, 0.99, 20))
    np.testing.assert_array_equal(Contraction()(kernel), kernel)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_kernel_is_an_error(value, route):
    if route == "traced":
        assert np.isnan(ROUTES[route](np.float32([[1, value], [0, 1]]))).all()
        return
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="finite kernel"):
        ROUTES[route](np.float32([[1, value], [0, 1]]))


def test_a_convolution_kernel_is_refused():
    with pytest.raises(ValueError, match="a matrix"):
        Contraction()(np.ones((3, 3, 2, 2), np.float32))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_constrains_a_stock_dense(jit_compile):
    model = keras.Sequential(
        [keras.layers.Dense(8, kernel_constraint=Contraction()), keras.layers.Dense(3)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.2), loss, jit_compile=jit_compile)
    model.fit(*blobs(), batch_size=60, verbose=0)
    assert largest_hidden_norm(model) == pytest.approx(1, abs=1e-5)

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

from crn_keras.numerics.convolution_norms import (
    Window,
    averaging_norm_bound,
    convolution_norm_bound,
)


def shifts(window):
    """Return each tap's matrix, from a padded identity."""
    length, taps, stride, dilation, padding = window
    span = (taps - 1) * dilation
    same = max(0, span + 1 - (length % stride or stride))
    ends = {"valid": (0, 0), "causal": (span, 0), "same": (same // 2, same - same // 2)}[padding]
    padded = np.pad(np.eye(length), [ends, (0, 0)])
    return [padded[tap * dilation :][: len(padded) - span : stride] for tap in range(taps)]


def exact_norm(kernel, windows):
    norms = []
    for group in np.moveaxis(kernel, -3, 0):
        pieces = itertools.product(*(enumerate(shifts(window)) for window in windows))
        matrix = sum(
            functools.reduce(scipy.sparse.kron, [*parts, group[taps].T], scipy.sparse.eye(1))
            for taps, parts in (zip(*piece, strict=True) for piece in pieces)
        ).tocsr()
        if min(matrix.shape) < 100:
            norms.append(np.linalg.norm(matrix.toarray(), 2))
        else:
            norms += [*scipy.sparse.linalg.svds(matrix, 1, tol=1e-6, rng=0)[1]]
    return max(norms)


def random_window(random, longest):
    padding = random.choice(["valid", "same", "causal"])
    taps, stride, dilation = map(int, random.integers(1, [6, 4, 4]))
    shortest = (taps - 1) * dilation + 1 if padding == "valid" else 1
    return Window(shortest + int(random.integers(longest)), taps, stride, dilation, padding)


@pytest.mark.parametrize("rank", [1, 2])
def test_it_is_never_below_the_norm_of_the_matrix(rank):
    random = np.random.default_rng(rank)
    for trial in range(300 if rank == 1 else 60):
        windows = [
            random_window(random, 200 if rank == 1 and trial % 3 == 0 else 9) for _ in range(rank)
        ]
        kernel = random.standard_normal([*(w.taps for w in windows), *random.integers(1, 3, 3)])
        kernel = np.abs(kernel) if trial % 2 else kernel
        assert convolution_norm_bound(kernel, windows) >= exact_norm(kernel, windows) * (1 - 1e-9)


def test_the_torus_alone_is_never_below_it(monkeypatch):
    monkeypatch.setattr("crn_keras.numerics.convolution_norms._ROOMY_TORUS", 0)
    test_it_is_never_below_the_norm_of_the_matrix(1)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("taps", "dilation", "channels"),
    [
        (3, 1, (8, 8)),
        (4, 1, (1, 2)),
        (5, 1, (3, 4)),
        (7, 1, (1, 1)),
        (11, 1, (1, 2)),
        (3, 4, (3, 4)),
    ],
)
def test_at_stride_1_on_32_pixels_it_is_within_5_percent(taps, dilation, channels, padding):
    windows = [Window(32, taps, 1, dilation, padding)] * 2
    kernel = np.random.default_rng(0).standard_normal((taps, taps, 1, *channels))
    for each in (kernel, np.abs(kernel)):
        assert 1 <= convolution_norm_bound(each, windows) / exact_norm(each, windows) <= 1.05


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (np.nan, np.inf), (1e-200, 3e-200)])
def test_kernels_of_any_size(value, expected):
    bound = convolution_norm_bound(np.full((3, 1, 1, 1), value), [Window(1000, 3)])
    assert bound == pytest.approx(expected, rel=0.01, abs=0)


def test_averages_are_bounded_closely():
    random = np.random.default_rng(0)
    for _ in range(200):
        window = random_window(random, 30)._replace(
            dilation=1, padding=random.choice(["same", "valid"])
        )
        window = window._replace(length=window.length + window.taps)
        matrix = sum(shifts(window))
        exact = np.linalg.norm(matrix / matrix.sum(axis=1, keepdims=True), 2)
        assert exact * (1 - 1e-12) <= averaging_norm_bound(window) <= 1.02 * exact

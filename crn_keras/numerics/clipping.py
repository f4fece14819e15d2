"""The nearest contraction to a matrix (An et al., 2015, equation 23)."""

from functools import partial

import scipy.linalg
from keras import ops

from crn_keras._backend import (
    Tensor,
    as_tensor,
    cond,
    float64_allowed,
    full_float32,
    is_concrete,
    is_on_cpu,
    require,
    transposed,
    wide_linalg,
)

# An eigenvalue of W'W is off by about eps * the largest one. Those near or above 1 decide the
# result, so each precision serves up to this ratio of the largest to max(smallest, 1).
_WIDEST_SPREAD = {"float32": 40.0, "float64": 1e9}
# TensorFlow's eigensolver errs several times more, so in float32 it serves only up to this value.
_NEARLY_CONTRACTIVE = 2.0
# Beyond this, an entry's square nears the end of float32's range.
_LARGEST_GRAM_ENTRY = 1e12


def clip_singular_values(matrix: Tensor) -> Tensor:
    """Return `U min(1, S) V'` for `matrix = U S V'`.

    This solves `min ||P - matrix||_F subject to ||P||_2 <= 1`. It diagonalises the smaller Gram
    matrix, in float32 where the spectrum allows and else in float64, and takes an SVD only for
    spectra too wide for both.

    Raises:
        ValueError: The matrix holds NaN or infinity.
    """
    matrix = as_tensor(matrix)
    if matrix.shape[0] < matrix.shape[1]:
        return transposed(clip_singular_values(transposed(matrix)))
    largest = ops.max(ops.abs(matrix))
    is_finite = ops.all(ops.isfinite(matrix))
    # An SVD of NaN may never end.
    finite = cond(is_finite, lambda: matrix, lambda: ops.zeros_like(matrix))
    with full_float32(), float64_allowed():
        clipped = cond(
            largest < _LARGEST_GRAM_ENTRY,
            partial(_clip_by_gram, finite, "float32"),
            partial(_clip_by_svd, finite),
        )
    return require(
        is_finite,
        "Expected a finite kernel, received one with NaN or infinity. "
        "Training has diverged, or the inputs are not finite.",
        clipped,
    )


def _clip_by_gram(matrix: Tensor, dtype: str) -> Tensor:
    # Operators, because on JAX and PyTorch most of `keras.ops` narrows float64 to float32.
    tall = ops.cast(matrix, dtype)
    values, vectors = _eigh(transposed(tall) @ tall)
    floored = ops.maximum(values, 1.0)

    def shrink() -> Tensor:
        gains = ops.cast(ops.rsqrt(floored), dtype)
        # The basis is orthogonal only to rounding. Subtracting the excess keeps that error off
        # the directions that stay, but cancels badly where most of the matrix goes.
        clipped = cond(
            floored[-1] < 4.0,
            lambda: tall - tall @ _from_spectrum(vectors, 1.0 - gains),
            lambda: tall @ _from_spectrum(vectors, gains),
        )
        return ops.cast(clipped, matrix.dtype)

    if dtype == "float32":
        more_precisely = partial(_clip_by_gram, matrix, "float64")
    else:
        more_precisely = partial(_clip_by_svd, matrix)
    if dtype == "float32" and not _uses_lapack(vectors):
        accurate = floored[-1] <= _NEARLY_CONTRACTIVE
    else:
        accurate = floored[-1] <= _WIDEST_SPREAD[dtype] * floored[0]
    return cond(accurate, shrink, more_precisely)


def _from_spectrum(vectors: Tensor, values: Tensor) -> Tensor:
    return (vectors * values) @ transposed(vectors)


def _clip_by_svd(matrix: Tensor) -> Tensor:
    left, values, right = wide_linalg().svd(ops.cast(matrix, "float64"), full_matrices=False)
    return ops.cast((left * ops.cast(ops.minimum(values, 1.0), "float64")) @ right, matrix.dtype)


def _uses_lapack(gram: Tensor) -> bool:
    """On large matrices LAPACK's divide and conquer is three times faster than TensorFlow's."""
    return gram.shape[0] > 640 and is_concrete(gram) and is_on_cpu(gram)


def _eigh(gram: Tensor) -> tuple[Tensor, Tensor]:
    if not _uses_lapack(gram):
        return wide_linalg().eigh(gram)
    values, vectors = scipy.linalg.eigh(
        ops.convert_to_numpy(gram), driver="evd", check_finite=False
    )
    return ops.convert_to_tensor(values), ops.convert_to_tensor(vectors)

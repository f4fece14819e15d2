"""The nearest contraction to a matrix (An et al., 2015, equation 23)."""

import numpy as np
import scipy.linalg
from keras import ops

from crn_keras.runtime.backend import (
    Tensor,
    as_tensor,
    cond,
    float64_allowed,
    full_float32,
    graphs_may_use_tf32,
    is_concrete,
    is_on_cpu,
    repeat_while,
    require,
    transposed,
    wide_linalg,
)

# An eigenvalue of W'W is off by a share of the largest one, and those near or above 1 decide the
# result. So each solver may shrink eigenvalues by at most this factor in one pass.
_LAPACK_FLOAT32_REACH, _OTHER_FLOAT32_REACH, _FLOAT64_REACH = 40.0, 2.0, 1e9
# XLA's Jacobi method stops at a millionth in any precision, and any graph may be handed to XLA.
_TRACED_REACH = 4.0
# Beyond this, an entry's square nears the end of float32's range.
_LARGEST_FLOAT32_ENTRY = 1e12


def clip_singular_values(matrix: Tensor) -> Tensor:
    """Return `U min(1, S) V'` for `matrix = U S V'`, or for each matrix in a stack.

    This solves `min ||P - matrix||_F subject to ||P||_2 <= 1`. It diagonalises the smaller Gram
    matrix: once in float32 where the spectrum allows, and else in float64, in as many passes as
    the spectrum's width needs.

    Raises:
        ValueError: The matrix holds NaN or infinity.
    """
    matrix = as_tensor(matrix)
    if len(matrix.shape) == 3:
        return _clip_each(matrix)
    if matrix.shape[0] < matrix.shape[1]:
        return transposed(clip_singular_values(transposed(matrix)))
    is_finite = ops.all(ops.isfinite(matrix))
    # An eigensolver may never end on NaN.
    finite = cond(is_finite, lambda: matrix, lambda: ops.zeros_like(matrix))
    with full_float32(), float64_allowed():
        if graphs_may_use_tf32() and not is_concrete(matrix):
            clipped = _clip_in_float64(finite)
        else:
            fits = ops.max(ops.abs(finite)) < _LARGEST_FLOAT32_ENTRY
            clipped = cond(fits, lambda: _clip_in_float32(finite), lambda: _clip_in_float64(finite))
    return require(
        is_finite,
        "Expected a finite kernel, received one with NaN or infinity. "
        "Training has diverged, or the inputs are not finite.",
        clipped,
    )


def _clip_each(stack: Tensor) -> Tensor:
    if not (is_concrete(stack) and ops.all(ops.isfinite(stack))):
        return ops.stack(list(map(clip_singular_values, ops.unstack(stack))))
    # The matrices of a stack are small, and eager operations on each would take ten times as long.
    wide = ops.convert_to_numpy(stack).astype(np.float64)
    left, values, right = np.linalg.svd(wide, full_matrices=False)
    return ops.convert_to_tensor((left * np.minimum(values[:, None], 1)) @ right, stack.dtype)


def _clip_in_float32(matrix: Tensor) -> Tensor:
    tall = ops.cast(matrix, "float32")
    values, vectors = _gram_spectrum(tall)
    if _uses_lapack(vectors):
        is_accurate = values[-1] <= _LAPACK_FLOAT32_REACH * ops.maximum(values[0], 1.0)
    else:
        is_accurate = values[-1] <= _OTHER_FLOAT32_REACH
    return cond(
        is_accurate,
        lambda: ops.cast(_shrunk(tall, values, vectors, 1.0), matrix.dtype),
        lambda: _clip_in_float64(matrix),
    )


def _clip_in_float64(matrix: Tensor) -> Tensor:
    """Lower the ceiling pass by pass. Each multiplies from the right, so errors stay relative."""
    reach = _FLOAT64_REACH if is_concrete(matrix) else _TRACED_REACH

    def one_pass(tall: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = _gram_spectrum(tall)
        lowest = values[-1] / reach
        # The larger of it and 1, which `ops.maximum` would narrow to float32.
        ceiling = (lowest + 1.0 + abs(lowest - 1.0)) / 2
        return lowest > 1.0, _shrunk(tall, values, vectors, ceiling)

    return ops.cast(repeat_while(one_pass, ops.cast(matrix, "float64")), matrix.dtype)


def _shrunk(tall: Tensor, values: Tensor, vectors: Tensor, ceiling: Tensor) -> Tensor:
    """Return `tall` with the eigenvalues of its Gram matrix lowered to `ceiling`."""
    gains = ops.cast(ops.rsqrt(ops.maximum(values / ceiling, 1.0)), tall.dtype)
    # The basis is orthogonal only to rounding. Subtracting the excess keeps that error off the
    # directions that stay, but cancels badly where most of the matrix goes.
    return cond(
        gains[-1] > 0.5,
        lambda: tall - tall @ _gram(transposed(vectors * _root(1.0 - gains))),
        lambda: tall @ _gram(transposed(vectors * _root(gains))),
    )


def _uses_lapack(tall: Tensor) -> bool:
    """On large matrices LAPACK's divide and conquer is three times faster than TensorFlow's."""
    return tall.shape[1] > 640 and is_concrete(tall) and is_on_cpu(tall)


def _root(values: Tensor) -> Tensor:
    return abs(values) ** 0.5


def _gram(tall: Tensor) -> Tensor:
    if not _uses_lapack(tall):
        # Operators, here and above, since on JAX and PyTorch most of `keras.ops` narrows float64.
        return transposed(tall) @ tall
    # NumPy sees that the product is symmetric, and computes only half.
    rows = ops.convert_to_numpy(tall)
    return ops.convert_to_tensor(rows.T @ rows)


def _gram_spectrum(tall: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues of `tall' tall`, ascending, and its eigenvectors."""
    gram = _gram(tall)
    if not _uses_lapack(gram):
        return wide_linalg().eigh(gram)
    values, vectors = scipy.linalg.eigh(
        ops.convert_to_numpy(gram), driver="evd", check_finite=False
    )
    return ops.convert_to_tensor(values), ops.convert_to_tensor(vectors)

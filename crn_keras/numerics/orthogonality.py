"""Cheap moves on and towards the matrices with orthonormal columns.

All take a tall matrix, or a stack of them.
"""

from keras import ops

from crn_keras.runtime.backend import Tensor

# Muon's odd polynomial. It more than triples small singular values, and keeps all below 1.21.
_STEEP_QUINTIC = (3.4445, -4.775, 2.0315)
_QUINTIC_STEPS = 3


def retract(matrix: Tensor) -> Tensor:
    """Take one Newton-Schulz step towards `W'W = I`.

    The usual factor 1/2 diverges for singular values above `sqrt(5)`. This step uses the factor
    that maps the largest one to 1, so it is safe after a long move, and tends to 1/2 after a short.
    """
    excess = _products(matrix, matrix) - ops.eye(matrix.shape[-1], dtype=matrix.dtype)
    # An estimate suffices: it only paces the step, and no certificate rests on it.
    probes = excess[..., :8]
    for _ in range(3):
        probes = ops.matmul(excess, probes * ops.rsqrt(_column_squares(probes) + 1e-30))
    largest_square = 1.0 + ops.sqrt(ops.max(_column_squares(probes), axis=-1, keepdims=True))
    return matrix - ops.matmul(matrix, excess / (largest_square + ops.sqrt(largest_square)))


def normal_part(matrix: Tensor, direction: Tensor) -> Tensor:
    """Return the part of `direction` that changes the singular values: `W sym(W' direction)`.

    The result is rescaled by least squares, so it is never longer than `direction` even where
    `W` is only roughly orthonormal.
    """
    product = _products(matrix, direction)
    normal = ops.matmul(matrix, product + flipped(product))
    return normal * (_total(normal * direction) / (_total(ops.square(normal)) + 1e-30))


def flattened_spectrum(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values near 1. The very small ones only grow."""
    matrix = matrix * ops.rsqrt(_total(ops.square(matrix)) + 1e-30)
    rows, columns = matrix.shape[-2:]
    if rows <= 2 * columns:
        for _ in range(_QUINTIC_STEPS):
            matrix = ops.matmul(matrix, _quintic_factor(_products(matrix, matrix)))
        return matrix
    # All steps multiply from the right, so they can be taken on the small Gram matrix.
    gram = _products(matrix, matrix)
    whole = _quintic_factor(gram)
    for _ in range(_QUINTIC_STEPS - 1):
        whole = ops.matmul(whole, _quintic_factor(_products(whole, ops.matmul(gram, whole))))
    return ops.matmul(matrix, whole)


def _quintic_factor(gram: Tensor) -> Tensor:
    linear, cubic, quintic = _STEEP_QUINTIC
    identity = ops.eye(gram.shape[-1], dtype=gram.dtype)
    return linear * identity + cubic * gram + quintic * ops.matmul(gram, gram)


def flipped(matrix: Tensor) -> Tensor:
    """Return the transpose of a matrix, or of each in a stack."""
    return ops.transpose(matrix, (1, 0) if len(matrix.shape) == 2 else (0, 2, 1))


def _products(left: Tensor, right: Tensor) -> Tensor:
    return ops.matmul(flipped(left), right)


def _total(matrix: Tensor) -> Tensor:
    return ops.sum(matrix, axis=(-2, -1), keepdims=True)


def _column_squares(matrix: Tensor) -> Tensor:
    return ops.sum(ops.square(matrix), axis=-2, keepdims=True)

"""The Newton step of a machine that has fewer rows on its margin than there are features."""

import numpy as np
from scipy.linalg import get_lapack_funcs


def step_through_rows(
    rows: np.ndarray, curvature: np.ndarray, penalty: np.ndarray, gradient: np.ndarray
) -> np.ndarray | None:
    """Solve `(diag(penalty) + rows' diag(curvature) rows) d = -gradient` by Woodbury's identity.

    The last column is the intercept's, and has no penalty. `rows` is overwritten. Returns None
    where the penalty is so small that rounding would hide it.
    """
    roots = np.sqrt(curvature)
    scales = np.append(penalty[:-1] ** -0.5, 0.0)
    with np.errstate(over="ignore", invalid="ignore"):
        rows *= scales.astype(rows.dtype)
        kernel = rows @ rows.T
        kernel *= roots
        kernel *= roots[:, None]
        if not np.trace(kernel) * np.finfo(rows.dtype).eps < 0.1:
            return None
    np.einsum("ii->i", kernel)[:] += 1
    slope = scales * gradient
    sides = roots * np.stack([np.ones_like(roots), rows @ slope.astype(rows.dtype)])
    # NumPy's solvers would compute in float64.
    (solve,) = get_lapack_funcs(("posv",), (kernel,))
    _, solved, failure = solve(kernel.T, sides.T, overwrite_a=True)
    if failure:
        return None
    for_intercept, for_slope = roots * solved.T
    intercept = (for_slope.sum() - gradient[-1]) / for_intercept.sum()
    pulls = (intercept * for_intercept - for_slope).astype(rows.dtype)
    direction = -scales * (slope + pulls @ rows)
    direction[-1] = intercept
    return direction

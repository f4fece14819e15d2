"""One-vs-rest linear SVMs, all classes together."""

from crn_keras.numerics.svm.design import Design
from crn_keras.numerics.svm.solver import (
    LOSSES,
    ConvergenceWarning,
    Solution,
    solve_least_squares,
    solve_svm,
)

__all__ = ["LOSSES", "ConvergenceWarning", "Design", "Solution", "solve_least_squares", "solve_svm"]

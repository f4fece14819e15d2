import numpy as np
import pytest
import scipy.optimize
from helpers import blobs
from sklearn.linear_model import Ridge
from sklearn.svm import SVC, LinearSVC

from crn_keras.numerics.svm import (
    ConvergenceWarning,
    Design,
    newton_step,
    solve_least_squares,
    solve_svm,
    solver,
)
from crn_keras.numerics.svm.few_rows import step_through_rows

X, Y = blobs(300, 8, 4, spread=0.8)


def objective(x, y, weights, intercepts, C, power=2, sample_weight=1.0):
    classes = np.arange(weights.shape[1]) + (weights.shape[1] == 1)
    signs = np.where(y[:, None] == classes, 1, -1)
    slack = np.maximum(1 - signs * (x.astype(np.float64) @ weights + intercepts), 0)
    return np.sum(weights**2) / 2 + C * np.sum(sample_weight * np.sum(slack**power, axis=1))


def liblinear_objective(x, y, C, sample_weight=None):
    """Centred data and a large intercept scale leave liblinear's intercept all but unpenalised."""
    centred = x.astype(np.float64) - x.mean(axis=0, dtype=np.float64)
    peer = LinearSVC(C=C, dual=False, tol=1e-10, intercept_scaling=100, max_iter=10_000)
    peer.fit(centred, y, sample_weight)
    weights = 1.0 if sample_weight is None else sample_weight
    return objective(centred, y, peer.coef_.T, peer.intercept_, C, sample_weight=weights)


PROBLEMS = {
    "small": (X, Y),
    "binary": (X, Y % 2),
    "tall, in float32": blobs(6000, 40, 5, spread=0.4),
    "wide": blobs(40, 900, 4, spread=0.2),
    "wide with repeated rows": tuple(np.repeat(part, 2, axis=0) for part in blobs(12, 50, 3)),
    "many classes": blobs(900, 12, 150, spread=2),
    "separable": blobs(200, 5, 3, spread=20),
    "constant and duplicate columns": (np.hstack([X, X, np.full((300, 2), 7.0)]), Y),
    "far from the origin": (X.astype(np.float64) + 1e7, Y),
}


@pytest.mark.parametrize("C", [0.01, 100.0])
@pytest.mark.parametrize("name", PROBLEMS)
def test_reaches_the_objective_of_liblinear(name, C):
    x, y = PROBLEMS[name]
    found = solve_svm(x, y, y.max() + 1, C=C)
    reached = objective(x, y, found.weights, found.intercepts, C)
    assert found.converged
    assert found.objective == pytest.approx(reached, rel=1e-4)
    assert reached <= liblinear_objective(x, y, C) * 1.001


@pytest.mark.parametrize("C", [0.01, 10.0])
@pytest.mark.parametrize(
    "name", ["binary", "wide", "separable", "constant and duplicate columns", "tall, in float32"]
)
def test_hinge_reaches_the_objective_of_libsvm(name, C):
    x, y = PROBLEMS[name]
    x, y = x[:3500], (y[:3500] == 1).astype(int)
    found, peer = (
        solve_svm(x, y, 2, C=C, loss="hinge"),
        SVC(kernel="linear", C=C, tol=1e-4).fit(x, y),
    )
    assert found.converged
    reached = objective(x, y, found.weights, found.intercepts, C, power=1)
    assert reached <= objective(x, y, peer.coef_.T, peer.intercept_, C, power=1) * 1.001


@pytest.mark.parametrize("rows", [300, 20_000])
def test_badly_scaled_columns(rows):
    x, y = blobs(rows, 8, 2, spread=0.5)
    scales, signs = np.logspace(-6, 9, 8), 2 * y - 1

    def in_unit_columns(point):
        slack = np.maximum(1 - signs * (x @ point[:-1] + point[-1]), 0)
        pull = 2 * signs * slack
        gradient = np.append(point[:-1] / scales**2 - pull @ x, -pull.sum())
        return np.sum((point[:-1] / scales) ** 2) / 2 + slack @ slack, gradient

    steps = np.append(np.minimum(scales * rows**0.5, 1), 1)
    best = scipy.optimize.minimize(
        lambda u: (lambda f, g: (f, g * steps))(*in_unit_columns(u * steps)), np.zeros(9), jac=True
    )
    found = solve_svm(x * scales, y, 2)
    assert found.converged
    assert objective(x * scales, y, found.weights, found.intercepts, 1.0) == pytest.approx(
        best.fun, rel=1e-3
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_gap_bounds_the_distance_from_the_optimum(seed):
    random = np.random.default_rng(seed)
    x, y = blobs(*random.integers([10, 1, 2], [200, 60, 5]), spread=random.random(), seed=seed)
    options = {"C": 10 ** random.uniform(-3, 3), "loss": solver.LOSSES[seed % 2]}
    rough, fine = (solve_svm(x, y, y.max() + 1, tolerance=t, **options) for t in (0.1, 1e-7))
    assert rough.gap <= 0.1
    assert -1e-6 <= 1 - fine.objective / rough.objective <= rough.gap + 1e-9


def test_weights_count_as_copies():
    copies = np.random.default_rng(0).integers(3, size=len(X))
    for loss in solver.LOSSES:
        weighted = solve_svm(X, Y, 4, sample_weight=copies, loss=loss, tolerance=1e-6)
        repeated = solve_svm(
            np.repeat(X, copies, axis=0), np.repeat(Y, copies), 4, loss=loss, tolerance=1e-6
        )
        np.testing.assert_allclose(weighted.weights, repeated.weights, atol=1e-2)


@pytest.mark.parametrize("name", ["small", "wide"])
def test_a_warm_start_saves_steps(name):
    x, y = PROBLEMS[name]
    design = Design.of(x)
    cold = solve_svm(design, y, 4)
    assert cold.iterations > 0 == solve_svm(design, y, 4, start=cold).iterations


def test_one_shared_factor_and_small_groups_give_the_same_answer(monkeypatch):
    expected = solve_svm(X, Y, 4, tolerance=1e-8)
    monkeypatch.setattr(newton_step, "_TINY", 0)
    monkeypatch.setattr(newton_step, "_MOST_FACTOR_BYTES", 0)
    monkeypatch.setattr(solver, "_GROUP_VALUES", 3 * len(X))
    np.testing.assert_allclose(
        solve_svm(X, Y, 4, tolerance=1e-8).weights, expected.weights, atol=1e-3
    )


def test_an_absent_class_is_never_predicted():
    found = solve_svm(X, Y, 5)
    assert found.converged
    np.testing.assert_allclose(X @ found.weights[:, 4] + found.intercepts[4], -1)


def test_says_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        assert not solve_svm(X, Y, 4, max_iterations=1).converged


@pytest.mark.parametrize("name", ["small", "wide"])
def test_least_squares_is_ridge_regression(name):
    x, y = PROBLEMS[name]
    weights = np.linspace(0.5, 2, len(x))
    found = solve_least_squares(x, y, 4, C=0.1, sample_weight=weights)
    peer = Ridge(alpha=5.0).fit(x.astype(np.float64), 2 * np.eye(4)[y] - 1, weights)
    np.testing.assert_allclose(x @ found.weights + found.intercepts, peer.predict(x), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(X > 3, np.inf, X)}, "finite features"),
        ({"labels": Y + 1}, "labels from 0 to 3"),
        ({"sample_weight": -np.ones(300)}, "non-negative"),
        ({"C": 0}, "`C`"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        solve_svm(**{"x": X, "labels": Y, "num_classes": 4, **change})


@pytest.mark.parametrize("seed", range(5))
def test_a_step_through_few_rows_solves_newtons_system(seed):
    random = np.random.default_rng(seed)
    rows = np.column_stack([random.standard_normal((1 + 4 * seed, 30)), np.ones(1 + 4 * seed)])
    curvature, gradient = random.uniform(0.1, 9, len(rows)), random.standard_normal(31)
    penalty = np.append(10 ** random.uniform(-2, 2, 30), 0)
    expected = np.linalg.solve(np.diag(penalty) + rows.T * curvature @ rows, -gradient)
    found = step_through_rows(rows.copy(), curvature, penalty, gradient)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
    assert step_through_rows(rows, curvature, 1e-20 * penalty, gradient) is None


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("columns", [1.0, np.geomspace(1e-3, 1e4, 120)], ids=["even", "uneven"])
def test_exact_steps_reach_the_same_objective(loss, columns, monkeypatch):
    x, y = blobs(1200, 120, 3, spread=0.6)
    expected, calls = solve_svm(x * columns, y, 3, loss=loss).objective, []
    monkeypatch.setattr(newton_step, "_WIDE", 0)
    spy = lambda *given: calls.append(1) or step_through_rows(*given)  # noqa: E731
    monkeypatch.setattr(newton_step, "step_through_rows", spy)
    assert solve_svm(x * columns, y, 3, loss=loss).objective == pytest.approx(expected, rel=2e-3)
    assert calls


def test_similar_scores_shorten_a_solve_and_wrong_ones_change_nothing():
    x, y = blobs(900, 520, 3, spread=0.3)
    cold = solve_svm(x, y, 3, C=0.01)
    scores = x @ cold.weights + cold.intercepts
    hints = (scores, -scores, np.full_like(scores, np.nan))
    guided, *misled = (solve_svm(x, y, 3, C=0.01, similar_scores=hint) for hint in hints)
    assert guided.iterations <= 1 and cold.iterations >= 4
    for found in (guided, *misled):
        assert found.objective == pytest.approx(cold.objective, rel=2e-3)

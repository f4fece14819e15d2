"""Time one SVM solve against the faster of liblinear's primal and dual solvers.

Ours runs at its defaults. liblinear gets centred float64 data, and for each solver the loosest of
several tolerances that comes within 0.1% of our objective. Only that one run is timed.
"""

import multiprocessing
import warnings
from functools import partial

import numpy as np
from common import (
    load_letter,
    load_patch_features,
    load_pixels,
    print_header,
    print_row,
    run_parts,
    timed,
)
from sklearn import datasets
from sklearn.svm import LinearSVC

from crn_keras.numerics.svm import solve_svm

# Tolerance and intercept scaling; a larger scaling weakens liblinear's penalty on the intercept.
SETTINGS = {
    "dual": [(0.3, 1), (0.1, 1), (0.1, 10), (1e-2, 10), (1e-3, 100)],
    "primal": [(1e-3, 1), (1e-4, 1), (1e-4, 10), (1e-5, 100), (1e-6, 100)],
}
LONGEST_SECONDS = 150


def objective(x, y, weights, intercepts, C):
    signs = np.where(y[:, None] == np.arange(weights.shape[1]) + (weights.shape[1] == 1), 1, -1)
    slack = np.maximum(1 - signs * (x @ weights + intercepts), 0)
    return np.sum(weights**2) / 2 + C * np.sum(slack**2)


def fastest_of(function, seconds=0.5):
    """Repeat a quick call, and return its shortest time with its result."""
    runs = [timed(function)]
    while sum(run[0] for run in runs) < seconds:
        runs.append(timed(function))
    return min(runs, key=lambda run: run[0])


def run_liblinear(x, y, options, sender):
    warnings.simplefilter("ignore")
    seconds, svm = fastest_of(
        lambda: LinearSVC(max_iter=100_000, random_state=0, **options).fit(x, y)
    )
    sender.send((seconds, svm.coef_.T, svm.intercept_))


def time_liblinear(x, y, C, goal):
    """Return the faster solver and its seconds. A run is stopped once it cannot be the faster."""
    x, best = x - x.mean(axis=0, dtype=np.float64), ("neither", LONGEST_SECONDS)
    for solver, settings in SETTINGS.items():
        for tolerance, scaling in settings:
            options = {
                "C": C,
                "dual": solver == "dual",
                "tol": tolerance,
                "intercept_scaling": scaling,
            }
            receiver, sender = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=run_liblinear, args=(x, y, options, sender)
            )
            process.start()
            result = receiver.recv() if receiver.poll(best[1] + 1.5) else None
            process.kill()
            if result is None:
                break
            if objective(x, y, *result[1:], C) <= 1.001 * goal:
                best = min(best, (solver, result[0]), key=lambda pair: pair[1])
                break
    return best


def compare(problems):
    """Print a row for each problem and value of C, and return the ratios."""
    ratios = []
    print_header("Problem", "C", "Ours, s", "liblinear, s", "Its solver", "Ratio")
    for name, (x, y, *_), values in problems:
        for C in values:
            seconds, found = fastest_of(partial(solve_svm, x, y, y.max() + 1, C=C))
            solver, theirs = time_liblinear(
                x, y, C, objective(x, y, found.weights, found.intercepts, C)
            )
            ratios.append(theirs / seconds)
            print_row(name, C, f"{seconds:.3g}", f"{theirs:.3g}", solver, f"{ratios[-1]:.1f}")
    return ratios


def large(folder):
    ratios = compare(
        [
            ("letter", load_letter(folder), (0.1, 10)),
            ("Fashion-MNIST", load_pixels("fashion_mnist", folder), (0.01, 0.1)),
            ("CIFAR-10 patches", load_patch_features(folder), (0.001, 0.01)),
        ]
    )
    print(f"Geometric mean: {np.exp(np.log(ratios).mean()):.1f}")


def correlated(folder):
    """Dense features that share a few causes, or have a falling spectrum."""
    random, problems = np.random.default_rng(0), []
    for classes, name, strengths, values in [
        (10, "20 causes", np.where(np.arange(400) < 20, 1, 0.03), (0.001, 0.1)),
        (2, "20 causes", np.where(np.arange(400) < 20, 1, 0.03), (0.001, 0.1)),
        (10, "spectrum 1/k", 3 / np.arange(1, 401), (0.001,)),
    ]:
        causes = random.standard_normal((20_000, 400)) * strengths
        scores = causes @ random.standard_normal((400, classes))
        y = (scores + random.standard_normal(scores.shape)).argmax(axis=1)
        x = np.float32(causes @ random.standard_normal((400, 400)) / 4)
        problems.append((f"20,000 x 400, {name}, {classes} classes", (x, y), values))
    compare(problems)


def small(folder):
    wide = np.random.default_rng(0).random((250, 12_800), np.float32), np.arange(250) % 10
    x, y = datasets.make_blobs(6000, 64, centers=300, cluster_std=12, random_state=0)
    problems = [
        ("250 x 12,800, random", wide, (0.01, 1)),
        (
            "250 x 400, CIFAR-10 patches",
            [part[:250] for part in load_patch_features(folder)],
            (0.1,),
        ),
        ("6,000 x 64, 300 classes", (x / 12, y), (0.1,)),
    ]
    for name in ("iris", "wine", "breast_cancer", "digits"):
        problems.append(
            (f"{name}, unscaled", getattr(datasets, f"load_{name}")(return_X_y=True), (1,))
        )
    compare(problems)


if __name__ == "__main__":
    run_parts(__doc__, large, correlated, small)

"""R2SVM beside scikit-learn: a stack's speed and memory, accuracy, and growth with the rows."""

import time

import numpy as np
import psutil
from common import (
    load_images,
    load_letter,
    load_patch_features,
    print_header,
    print_row,
    run_parts,
    timed,
    with_peak_memory,
)
from scipy.special import expit
from sklearn.svm import SVC, LinearSVC

from crn_keras.layers import PatchCoder
from crn_keras.models import DCN, R2SVM, LinearSVM

DEPTH, C, BETA = 20, 0.1, 0.1
# LinearSVC takes minutes a layer, so it is stopped once it is this far behind.
ENOUGH_RATIO = 30


def accuracy(model, x, y):
    return f"{100 * np.mean(model.predict(x, batch_size=512, verbose=0).argmax(axis=1) == y):.2f}"


def liblinear_stack(d, y):
    """Grow the paper's recursion on `LinearSVC` at its defaults, yielding after each layer."""
    random, x, outputs = np.random.default_rng(0), d, []
    for layer in range(1, DEPTH + 1):
        outputs.append(LinearSVC(C=C).fit(x, y).decision_function(x))
        scores = np.hstack(outputs)
        x = expit(d + BETA * scores @ random.standard_normal((scores.shape[1], d.shape[1])))
        yield layer


def stack(folder):
    R2SVM(2, depth=2, C=C, recipe="paper").fit(np.eye(4), np.arange(4) % 2, verbose=0)
    start_up = psutil.Process().memory_info().rss
    x, y = load_patch_features(folder)[:2]
    model = R2SVM(10, depth=DEPTH, beta=BETA, C=C, recipe="paper", seed=0)
    peak, (ours, _) = with_peak_memory(lambda: timed(model.fit, x, y, verbose=0))
    print(f"Ours: {ours:.1f} s, {accuracy(model, *load_patch_features(folder)[2:])}% right")
    print(
        f"Peak memory above start-up, data included: {(peak - start_up) / x.nbytes:.2f} x the data",
        flush=True,
    )
    start = time.perf_counter()
    for layer in liblinear_stack(x, y):
        ratio = (time.perf_counter() - start) / ours
        print(f"LinearSVC, {layer} of {DEPTH} layers: {ratio:.1f} x our time for all", flush=True)
        if ratio > ENOUGH_RATIO:
            break


def quality(folder):
    print_header("Data", "Model", "Test accuracy", "Fit, s", "Chosen on held-out rows")
    features, letter = load_patch_features(folder), load_letter(folder)
    for name, (x, y, x_test, y_test), model in [
        (
            "CIFAR-10, raw images",
            load_images("cifar10", folder),
            R2SVM(10, features=PatchCoder(50, seed=0), seed=0),
        ),
        ("CIFAR-10, 50 codes", features, LinearSVM(10, C=None, seed=0)),
        ("CIFAR-10, 50 codes", features, DCN(10, seed=0)),
        ("letter", letter, R2SVM(26, seed=0)),
    ]:
        seconds, _ = timed(model.fit, x, y, verbose=0)
        print_row(
            name,
            type(model).__name__,
            accuracy(model, x_test, y_test),
            f"{seconds:.0f}",
            dict(model.plan),
        )


def growth(folder):
    x, y, x_test, y_test = load_patch_features(folder)
    print_header("Rows", "Model", "Fit, s", "Predict 10,000, s", "Test accuracy")
    for rows in (5000, 50_000):
        model = R2SVM(10, depth=DEPTH, C=C, seed=0)
        seconds = timed(model.fit, x[:rows], y[:rows], verbose=0)[0]
        predicting, right = timed(accuracy, model, x_test, y_test)
        print_row(rows, "R2SVM", f"{seconds:.1f}", f"{predicting:.2f}", right)
        seconds, svc = timed(SVC(cache_size=4000).fit, x[:rows], y[:rows])
        predicting, right = timed(svc.score, x_test, y_test)
        print_row(rows, "RBF SVC", f"{seconds:.1f}", f"{predicting:.2f}", f"{100 * right:.2f}")


if __name__ == "__main__":
    run_parts(__doc__, stack, quality, growth)

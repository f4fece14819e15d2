"""Training one classifier once, and measuring it."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from crn_keras import zoo
from crn_keras.certification import certify
from crn_keras.reproduce.features import Features
from crn_keras.workflow.backup import Backup
from crn_keras.workflow.fitting import DivergedError, Trainer, scores_of
from crn_keras.workflow.folds import Fold

_ROWS_TO_CHOOSE_ON = 3000


def measure(
    preset: zoo.Preset, features: Features, seed: int, backup: Backup, radius: float | None
) -> dict[str, Any]:
    """Return every measure that applies, in percent, and the settings that were `chosen`.

    A network whose training diverges has no measures.
    """
    x, y, x_test, y_test, num_classes, _ = features
    # No setting is chosen by a fold's held-out rows, so the test rows can give a curve over depth.
    has_curve = preset.model != "crn" and (y_test >= 0).all()
    fold = Fold(num_classes, seed, x, y, *((x_test, y_test) if has_curve else ()))
    try:
        # The features have been coded already.
        model, _, curves, _ = Trainer(backup=backup).fit(
            preset._replace(coder=None), fold, watched=True
        )
    except DivergedError:
        return {}
    curve = enumerate(curves.get("val_accuracy", []), start=1)
    measures: dict[str, Any] = {f"depth {depth}": 100 * share for depth, share in curve}
    if preset.model != "crn":
        measures["chosen"] = dict(model.plan)
    if radius:
        measures["certified accuracy"] = 100 * certify(model, x_test).accuracy(y_test, radius)
    return measures | _accuracies(scores_of(model, x_test), features)


def measure_rbf(features: Features) -> dict[str, Any]:
    """Measure libsvm's RBF SVM on standardised features, with C chosen by cross-validation."""
    scaler = StandardScaler().fit(features.x[:])
    x, x_test = scaler.transform(features.x[:]), scaler.transform(features.x_test[:])
    kernel = partial(rbf_kernel, gamma=1 / x.shape[1])
    rows = np.random.default_rng(0).permutation(len(x))[:_ROWS_TO_CHOOSE_ON]
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [1, 3, 10, 30]}, cv=3, refit=False)
    chosen = search.fit(kernel(x[rows]), features.y[rows]).best_params_
    # libsvm also trains pair by pair. This way the BLAS computes each pair's kernel.
    machine = OneVsOneClassifier(SVC(kernel=kernel, **chosen)).fit(x, features.y)
    scores = np.eye(features.num_classes)[machine.predict(x_test)]
    return {"chosen": chosen, **_accuracies(scores, features)}


def _accuracies(scores: np.ndarray, features: Features) -> dict[str, float]:
    labels, recordings = features.y_test, features.recordings
    right = scores.argmax(axis=1) == labels
    shares = {
        "accuracy": right.mean(),
        "error": 1 - right.mean(),
        "mean class accuracy": np.mean([right[labels == each].mean() for each in set(labels)]),
    }
    if recordings is not None:
        starts = np.flatnonzero(np.diff(recordings, prepend=-1))
        votes = np.add.reduceat(scores, starts).argmax(axis=1)
        shares["recording accuracy"] = np.mean(votes == labels[starts])
    return {name: 100 * float(share) for name, share in shares.items()}

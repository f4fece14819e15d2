"""Write one small file of each kind that users store, with the answers that they give.

Run it with a release installed, once for each format version: `python store.py format-N.zip`.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pandas as pd
from PIL import Image

import crn_keras
from crn_keras import constraints, layers, losses, metrics, models, optimizers, tuning, workflow

RANDOM = np.random.default_rng(0)
Y = np.arange(90) % 3
X = (2 * RANDOM.normal(size=(3, 4, 4))[Y] + RANDOM.normal(size=(90, 4, 4)) + 5).astype("float32")
SMALL_CRN = {"hidden_units": (8,), "epochs": 2}
RUNS = {
    "table": ("table.csv", SMALL_CRN),
    "columns": ("columns.npz", SMALL_CRN),
    "pixels": ("images", SMALL_CRN),
    "linear": ("table.csv", {"model": "linear-svm", "C": 1.0}),
}
SEARCHES = {
    "tuned-table": ("table.csv", SMALL_CRN),
    "tuned-columns": ("columns.npz", {"model": "r2svm", "depth": 2}),
}


def own_network():
    model = keras.Sequential(
        [
            keras.Input((4, 4)),
            keras.layers.Flatten(),
            layers.InputScaling(),
            layers.ContractiveDense(8, "maxmin"),
            keras.layers.Dense(6, kernel_constraint=constraints.Contraction()),
            layers.MaxMin(),
            layers.SVMHead(3, C=None),
        ]
    )
    model.layers[1].adapt(X.reshape(90, -1))
    measures = [metrics.Accuracy(), metrics.CertifiedAccuracy(0.5)]
    model.compile(optimizers.TangentAdam(), losses.RadiusLoss(1.0), metrics=measures)
    return model


def store_models(answers):
    measured = models.CRN(3, (8, 6))
    measured.compile(metrics=["accuracy", metrics.CertifiedAccuracy(0.5)])
    baseline = {"recipe": "unconstrained_softmax", "activation": "maxmin"}
    patches = layers.PatchCoder(4, patch_size=2)
    kinds = {
        "crn": measured,
        "crn-two-classes": models.CRN(2, (8,), objective="hard_margin"),
        "crn-paper": models.CRN(3, (8,), recipe="paper"),
        "crn-baseline": models.CRN(3, (8, 6), **baseline),
        "own": own_network(),
        "linear-svm": models.LinearSVM(3),
        "r2svm": models.R2SVM(3, depth=2, C=1.0, width=8, gain=1.0, features=patches),
        "dcn": models.DCN(3, depth=2, hidden_units=8, C=1.0, gain=1.0),
    }
    for name, model in kinds.items():
        y = Y == 0 if name == "crn-two-classes" else Y
        options = {"epochs": 20} if name.startswith(("crn", "own")) else {}
        model.fit(X, y.astype(int), verbose=0, **options)
        model.save(f"{name}.keras")
        answers[f"{name} scores"] = model.predict(X, verbose=0)
        answers[f"{name} loss"] = model.evaluate(X, y.astype(int), verbose=0)[0]
        if options:
            state = model.optimizer.variables
            answers[f"{name} optimizer"] = np.concatenate([v.numpy().ravel() for v in state])
        if name not in ("r2svm", "dcn"):
            answers[f"{name} radii"] = crn_keras.certify(model, X).radius
    measured.save_weights("crn.weights.h5")


def store_data():
    np.savez("columns.npz", x_train=X[:, 0].astype(float) * 1.1, y_train=Y)
    table = pd.DataFrame(X[:, 0].astype(float).round(3), columns=["a", "b", "Gross pay", "d"])
    table.loc[::9, "b"] = np.nan
    table.assign(plan=np.resize(["p", "q"], 90), label=Y).to_csv("table.csv", index=False)
    for row in range(30):
        Path(f"images/{Y[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((20 * X[row]).clip(0, 255).astype("u1")).save(f"images/{Y[row]}/{row}.png")


def store_runs(answers):
    for name, (source, settings) in {**RUNS, **SEARCHES}.items():
        job, options = workflow.train, {}
        if name in SEARCHES:
            job, options = workflow.tune, {"search": workflow.Search(trials=2, folds=2)}
        job(source, name, settings=workflow.Settings(**settings), **options)
        found = workflow.predict(workflow.open_run(name).model, crn_keras.data.load(source).train.x)
        answers |= {f"{name} {key}": v for key, v in found._asdict().items() if v is not None}
        Path(name, "report.html").unlink()


def store_tuner(answers):
    hypermodel = tuning.CRNHyperModel(3, certified_at=0.5, hidden_units=(8,))
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 2, directory="tuner")
    tuner.search(X, Y, epochs=3, validation_data=(X, Y), verbose=0)
    answers["tuner scores"] = tuner.get_best_models()[0].predict(X, verbose=0)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = {"x": X, "y": Y}
        store_data()
        for store in (store_models, store_runs, store_tuner):
            store(found)
        np.savez("answers.npz", **found)
        shutil.make_archive(str(archive), "zip")

"""Seconds for each job through Keras, the estimators and the command line, on made-up tables.

No default was chosen on these tables. A dash marks a job that an interface does not offer.
"""

import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import keras_tuner
import numpy as np
import pandas as pd
from common import argument_parser, crn, print_header, print_row, timed
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, ShuffleSplit

import crn_keras
from crn_keras import workflow
from crn_keras.sklearn import CRNClassifier, R2SVMClassifier

SHAPES = {"small": (1000, 20), "large": (100_000, 300)}
CLASSES, TRIALS, EPOCHS, DEPTH, C, BATCH = 5, 2, 5, 3, 0.1, 256
JOBS = ("Train", "Certify", "Tune", "Export", "Predict", "Serve")


def through_keras(kind, x, y, folder):
    if kind == "crn":
        model, options = crn_keras.models.CRN(CLASSES, seed=0), {"epochs": EPOCHS}
        options["batch_size"] = BATCH
        hypermodel = crn_keras.tuning.CRNHyperModel(CLASSES)
    else:
        model, options = crn_keras.models.R2SVM(CLASSES, depth=DEPTH, C=C, seed=0), {}
        hypermodel = crn_keras.tuning.R2SVMHyperModel(CLASSES, depth=DEPTH)
    tuner = keras_tuner.RandomSearch(
        hypermodel, hypermodel.objective, TRIALS, seed=0, directory=folder
    )
    return {
        "Train": lambda: model.fit(x, y, verbose=0, **options),
        "Certify": kind == "crn" and (lambda: crn_keras.certify(model, x)),
        "Tune": lambda: tuner.search(x, y, validation_split=0.2, verbose=0, **options),
        "Export": lambda: crn_keras.export.to_serving(model, folder / "keras"),
        "Predict": lambda: model.predict(x, 1024, verbose=0),
    }


def through_estimators(kind, x, y, folder):
    model, grid = CRNClassifier(epochs=EPOCHS, random_state=0), {"radius": [0.2, 0.5]}
    if kind == "r2svm":
        model, grid = R2SVMClassifier(depth=DEPTH, C=C, random_state=0), {"C": [C, C / 10]}
    search = GridSearchCV(model, grid, cv=ShuffleSplit(1, test_size=0.2), refit=False)
    return {
        "Train": lambda: model.fit(x, y),
        "Certify": kind == "crn" and (lambda: model.certify(x)),
        "Tune": lambda: search.fit(x, y),
        "Export": lambda: crn_keras.export.to_serving(model.model_, folder / "estimator"),
        "Predict": lambda: model.predict(x),
    }


def through_commands(kind, x, y, folder):
    table, run = folder / "table.parquet", folder / "run"
    pd.DataFrame(x).add_prefix("c").assign(label=y).to_parquet(table)
    flags = [f"--model={kind}", f"--epochs={EPOCHS}" if kind == "crn" else f"--depth={DEPTH}"]
    fixed = [f"--C={C}"] if kind == "r2svm" else []
    return {
        "Train": lambda: crn("train", table, "--out", run, *flags, *fixed),
        "Certify": kind == "crn" and (lambda: crn("evaluate", run, table)),
        "Tune": lambda: crn("tune", table, "--out", folder / "tuned", f"--trials={TRIALS}", *flags),
        "Export": lambda: crn("export", run, folder / "command"),
        "Predict": lambda: crn("predict", run, table),
    }


def serving_seconds(folder, x):
    """Return the time that a started preview server takes to answer 1,000 rows, 100 a request."""
    command = [sys.executable, "-m", "crn_keras", "serve", folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = next(line for line in server.stdout if "curl" in line).split()[-1]
        rows = x[:100].round(4).astype(float)
        inputs = rows.tolist()
        if folder.name == "command":
            inputs = pd.DataFrame(rows).add_prefix("c").to_dict("list")
        body = json.dumps({"inputs": inputs}).encode()
        times = [timed(lambda: urllib.request.urlopen(url, body).read())[0] for _ in range(11)]
        server.terminate()
    return sum(times[1:])


INTERFACES = {"keras": through_keras, "estimator": through_estimators, "command": through_commands}

if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--models", nargs="+", choices=["crn", "r2svm"], default=["crn", "r2svm"])
    options = parser.parse_args()
    # The first call in a process pays for imports, which the commands' rows show.
    with tempfile.TemporaryDirectory() as name:
        workflow.train("iris", f"{name}/run", settings=workflow.Settings(epochs=1))
    print_header("Table", "Model", "Interface", *JOBS)
    for rows, width in map(SHAPES.get, options.sizes):
        x, y = make_classification(rows, width, n_informative=15, n_classes=CLASSES, random_state=7)
        x = x.astype(np.float32)
        for kind in options.models:
            for interface, jobs_of in INTERFACES.items():
                with tempfile.TemporaryDirectory() as name:
                    jobs = jobs_of(kind, x, y, Path(name)).values()
                    cells = [f"{timed(job)[0]:.2f}" if job else "-" for job in jobs]
                    cells.append(f"{serving_seconds(Path(name) / interface, x):.3f}")
                print_row(f"{rows:,} x {width}", kind, interface, *cells)

"""The defaults of `crn train` on tables, beside scikit-learn's, and the speed of whole commands.

All models get the same split. The peers get standardised numbers and one-hot categories.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import crn, one_core_workers, print_header, print_row, run_parts, timed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from crn_keras import data, workflow
from crn_keras.workflow.splitting import hold_out

BUNDLED = ("iris", "wine", "breast_cancer", "digits")
LABELS = {
    "penguins.csv": "species",
    "vehicle.arff": None,
    "winequality-red.csv": "quality",
    "bank-additional.csv": "y",
    "pendigits.tra": "class",
    "letter-recognition.data": "0",
}
PEERS = (SVC, MLPClassifier, HistGradientBoostingClassifier)


def split(name, folder, seed):
    """Return the published split where there is one, and else that of `crn train`."""
    rows = data.load(name if name in BUNDLED else folder / name, LABELS.get(name)).train
    if name.startswith("letter"):
        return rows.take(np.arange(16_000)), rows.take(np.arange(16_000, 20_000))
    if name.startswith("pendigits"):
        return rows, data.load(folder / "pendigits.tes").train
    return hold_out(rows, seed)


def accuracies(name, folder, seed):
    warnings.simplefilter("ignore")
    train, test = split(name, folder, seed)
    model = workflow.fit_predictor(train, workflow.Settings(seed=seed, metric="accuracy"))
    plain = data.encoder_for(train.x)
    x, x_test = plain.features(train.x), plain.features(test.x)
    peers = [
        peer(random_state=seed).fit(x, train.labels).score(x_test, test.labels) for peer in PEERS
    ]
    return [workflow.evaluate(model, test)["accuracy"], *peers]


def accuracy(folder):
    print_header("Data", "CRN", *(peer.__name__ for peer in PEERS), "Behind the best")
    table = []
    with one_core_workers() as workers:
        jobs = {
            name: [workers.submit(accuracies, name, folder, seed) for seed in range(3)]
            for name in (*BUNDLED, *LABELS)
        }
        for name, own in jobs.items():
            table.append(row := 100 * np.mean([job.result() for job in own], axis=0))
            print_row(name, *(f"{value:.2f}" for value in (*row, row.max() - row[0])))
    print_row("Mean", *(f"{value:.2f}" for value in np.mean(table, axis=0)), "")


def commands(folder):
    with tempfile.TemporaryDirectory() as name:
        scratch, letter = Path(name), "letter-recognition.data"
        print_header("Command", "Seconds", "Peak memory, MiB")
        helping = [
            timed(
                subprocess.run, [sys.executable, "-m", "crn_keras", "--help"], capture_output=True
            )[0]
            for _ in range(5)
        ]
        print_row("--help", f"{np.median(helping):.2f}", "")
        for table in ("penguins.csv", letter):
            seconds, memory = crn(
                "train", folder / table, "--label", LABELS[table], "--out", scratch / table
            )
            print_row(f"train {table}", f"{seconds:.1f}", memory)
        text, times = (folder / letter).read_text(), []
        for copies in (1, 50, 200):
            (scratch / "rows.csv").write_text(text * copies)
            seconds, memory = crn("predict", scratch / letter, scratch / "rows.csv")
            print_row(f"predict, {20_000 * copies:,} rows", f"{seconds:.1f}", memory)
            times.append(seconds)
        model = workflow.open_run(scratch / letter).model
        rows = model.encoder.features(pd.concat([data.load(folder / letter, 0).train.x] * 50))
        bare = min(
            timed(model.classifier.predict, rows, batch_size=8192, verbose=0)[0] for _ in range(2)
        )
        streamed = (times[2] - times[0]) / 3.98
        print(f"\nA million rows: `model.predict` {bare:.2f} s, `crn predict` {streamed:.2f} s")
        print(f"Rate: {bare / streamed:.2f} once started, {bare / times[1]:.2f} with start-up")


if __name__ == "__main__":
    run_parts(__doc__, accuracy, commands)

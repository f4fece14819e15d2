"""Searches: what one deep fit saves, the overhead and memory of trials, and what tuning gains."""

import contextlib
import json
import logging
import tempfile
from pathlib import Path

import keras_tuner
import numpy as np
import psutil
from common import load_images, load_patch_features, print_header, print_row, run_parts, timed
from small_tables import split

from crn_keras import data, workflow
from crn_keras.models import R2SVM
from crn_keras.tuning import R2SVMHyperModel
from crn_keras.workflow import searching

VALUES_OF_C = [10 ** (power / 2) for power in range(-8, 1)]


def depths(folder):
    x, y, *_ = load_patch_features(folder)
    train, options = (
        (x[:3000], y[:3000]),
        {"validation_data": (x[3000:4000], y[3000:4000]), "verbose": 0},
    )
    hp = keras_tuner.HyperParameters()
    hp.Choice("C", VALUES_OF_C)
    with tempfile.TemporaryDirectory() as scratch:
        hypermodel = R2SVMHyperModel(10, beta=0.1, width=0)
        tuner = keras_tuner.GridSearch(
            hypermodel, hypermodel.objective, hyperparameters=hp, directory=scratch
        )
        in_one, _ = timed(tuner.search, *train, **options)

    def fit_and_score(C, depth):
        model = R2SVM(10, C=C, depth=depth, width=0, seed=0)
        model.fit(*train, verbose=0)
        return np.mean(np.argmax(model(x[3000:4000]), axis=1) == y[3000:4000])

    separately, scores = timed(
        lambda: [fit_and_score(C, depth) for C in VALUES_OF_C for depth in range(1, 21)]
    )
    print(f"Search: {in_one:.1f} s, best {tuner.oracle.get_best_trials()[0].score:.3f}")
    print(
        f"180 separate fits: {separately:.0f} s, best {max(scores):.3f}; "
        f"{separately / in_one:.1f} x"
    )


@contextlib.contextmanager
def after_each_trial(function):
    class Handler(logging.Handler):
        def emit(self, record):
            function(record)

    logger, handler = logging.getLogger("crn_keras.tuning.oracle"), Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield
    logger.removeHandler(handler)


def overhead(folder):
    """A trial's fit is timed by repeating it. On a table that includes tracing a new model."""
    ends, memory, training = [], [], []
    validate = searching.cross_validate

    def twice(preset, folds, trainer, is_trial):
        found = validate(preset, folds, trainer, is_trial=is_trial)
        fits = (timed(trainer.fit, preset, fold, watched=False)[0] for fold in folds)
        training.append(sum(fits))
        return found

    def record(entry):
        ends.append(entry.created)
        memory.append(psutil.Process().memory_info().rss >> 20)

    searching.cross_validate = twice
    with tempfile.TemporaryDirectory() as scratch, after_each_trial(record):
        workflow.tune(
            "wine",
            f"{scratch}/run",
            settings=workflow.Settings(epochs=16),
            search=workflow.Search(trials=50, folds=2),
        )
    searching.cross_validate = validate
    extra = np.diff(ends) - 2 * np.array(training[1:])
    print(f"Seconds a fit: mean {np.mean(training[1:]):.2f}")
    print(f"Seconds a trial beyond its fit: mean {extra.mean():.2f}, largest {extra.max():.2f}")
    print(f"MiB after trials 10, 20, ..., 50: {memory[9::10]}")


def gain(folder):
    images = [
        data.load(pair).train
        for pair in zip(*[iter(load_images("fashion_mnist", folder))] * 2, strict=True)
    ]
    sets = [
        (name, split(name, folder, 0), 0.75)
        for name in ("vehicle.arff", "winequality-red.csv", "bank-additional.csv")
    ]
    print_header("Data", "Default", "Seconds", "Tuned", "Seconds", "Trials")
    for name, parts, minutes in [*sets, ("Fashion-MNIST", images, 2)]:
        with tempfile.TemporaryDirectory() as scratch:
            splits = data.Splits(*parts)
            runs = [
                timed(workflow.train, splits, f"{scratch}/default"),
                timed(
                    workflow.tune,
                    splits,
                    f"{scratch}/tuned",
                    search=workflow.Search(minutes=minutes),
                ),
            ]
            trials = len(
                json.loads(Path(f"{scratch}/tuned/run.json").read_text())["search"]["trials"]
            )
        print_row(
            name, *(cell for s, m in runs for cell in (f"{m['accuracy']:.2%}", f"{s:.0f}")), trials
        )


if __name__ == "__main__":
    run_parts(__doc__, depths, overhead, gain)

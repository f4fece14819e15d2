"""Running an experiment, one stored result at a time."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from crn_keras import __version__, zoo
from crn_keras.numerics.validation import held_out_masks
from crn_keras.plumbing import arguments
from crn_keras.plumbing.files import write_atomically
from crn_keras.reproduce import datasets
from crn_keras.reproduce.experiments import Experiment, Row, Size, experiment_named
from crn_keras.reproduce.features import Features, FeatureStore
from crn_keras.reproduce.measuring import measure, measure_rbf
from crn_keras.reproduce.table import Table
from crn_keras.workflow.backup import Backup
from crn_keras.workflow.splitting import hold_out

logger = logging.getLogger(__name__)

_FACTORS = {"C": 10.0, "learning_rate": 3.0}


def run(
    name: str,
    out: str | os.PathLike = "reproduced",
    *,
    data: str | os.PathLike | None = None,
    size: Size | None = None,
    only: Sequence[str] = (),
) -> Table:
    """Train and measure each classifier of an experiment, once for each seed.

    Args:
        name: One of `EXPERIMENTS`.
        out: Keeps features, results, and finished epochs and layers. What is there is not redone.
        data: A folder with the data set. The default is tensorflow-datasets.
        size: What to reduce.
        only: Run only the rows whose labels contain one of these texts.

    Example:

    ```python
    np.savez("mnist.npz", x_train=images, y_train=y, x_test=images, y_test=y)  # a stand-in
    size = Size(seeds=1, shrink=8, epochs=1)
    print(run("constraint-mnist", data=".", size=size, only=["our recipe"]))
    ```
    """
    experiment, size, out = experiment_named(name), size or Size(), Path(out)
    for option, value in size._asdict().items():
        if option != "bfloat16" and value is not None:
            arguments.integer(option, value)
    rows = [r for r in experiment.rows if any(t.lower() in r.label.lower() for t in only or [""])]
    if not rows:
        raise ValueError(
            f"No row of {name} contains {list(only)}: {[r[0] for r in experiment.rows]}"
        )
    has_no_network = all(zoo.PRESETS[row.preset].model != "crn" for row in rows)
    for option in ("shrink", "epochs", "bfloat16"):
        is_given = getattr(size, option) != getattr(Size(), option)
        arguments.unused(option, is_given or None, has_no_network, "models that are not CRNs")

    train, test = datasets.load(experiment.data, Path(data) if data else None)
    train, test = train.first(size.train_rows), test.first(size.test_rows)
    remarks = _remarks(experiment, size, train, test)
    if experiment.on_validation:
        train, test = map(datasets.Split, hold_out(train.examples, seed=0))
    store = FeatureStore(out, train, test)
    results: dict[str, list[dict[str, Any]]] = {row.label: [] for row in rows}
    with _dtype_policy("mixed_bfloat16" if size.bfloat16 else "float32"):
        for row in rows:
            row = _tuned(experiment, row, size, store)
            is_random = not row.is_rbf or experiment.rows_a_class
            for seed in range(size.seeds if is_random else 1):
                result = _result(experiment, row, seed, size, store)
                shown = experiment.measures[0]
                outcome = f"{shown} {result[shown]:.2f}%" if shown in result else "diverged"
                logger.info("%s, seed %d: %s", row.label, seed, outcome)
                results[row.label].append(result)
    return Table(experiment, remarks, results)


@contextlib.contextmanager
def _dtype_policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _tuned(experiment: Experiment, row: Row, size: Size, store: FeatureStore) -> Row:
    """Move each tuned option, in turn, for as long as that lowers the error on held-out rows."""

    def error(row: Row) -> float:
        found = _result(experiment, row._replace(radius=None), 0, size, store, is_trial=True)
        return found.get("error", 100.0)

    for name in row.tuned:
        for factor in (_FACTORS[name], 1 / _FACTORS[name]):
            start = row
            while error(moved := _scaled(row, name, factor)) < error(row):
                row = moved
            if row is not start:
                break
        logger.info("%s: %s = %g", row.label, name, row.changes[name])
    return row


def _scaled(row: Row, name: str, factor: float) -> Row:
    return row._replace(changes=row.changes | {name: float(f"{row.changes[name] * factor:.6g}")})


def _result(
    experiment: Experiment,
    row: Row,
    seed: int,
    size: Size,
    store: FeatureStore,
    is_trial: bool = False,
) -> dict[str, Any]:
    """Return a stored result, or compute and store it. A trial sees no test row."""
    preset = _preset_of(row, size)
    way = preset._replace(description=""), seed, size.bfloat16
    identity = (__version__, store.digest, experiment.rows_a_class, way, is_trial)
    name = hashlib.sha256(repr((identity, row.is_rbf, row.radius)).encode()).hexdigest()[:24]
    path = store.folder / "results" / f"{name}.json"
    if not path.exists():
        features = _rows_for(experiment, store.features(preset.backbone, preset.coder), seed)
        features = _without_test_rows(features) if is_trial else features
        # Solves stay, since seeds and rows share their first layers.
        backup = Backup(store.folder / (name if preset.model == "crn" else "solves"), identity)
        if row.is_rbf:
            measures = measure_rbf(features)
        else:
            measures = measure(preset, features, seed, backup, row.radius)
        about = {"experiment": experiment.title, "row": row.label, "seed": seed}
        write_atomically(path, json.dumps(about | measures, indent=1))
        if preset.model == "crn":
            backup.remove()
    return json.loads(path.read_text(encoding="utf-8"))


def _preset_of(row: Row, size: Size) -> zoo.Preset:
    preset = zoo.PRESETS[row.preset]
    options, fit = {**preset.options, **row.changes}, dict(preset.fit)
    backbone = options.pop("backbone", preset.backbone)
    coder = preset.coder and preset.coder | options.pop("coder", {})
    if preset.model == "crn":
        options["hidden_units"] = tuple(max(2, n // size.shrink) for n in options["hidden_units"])
        fit["epochs"] = size.epochs or options.get("epochs", fit["epochs"])
        options.pop("epochs", None)
    return preset._replace(options=options, fit=fit, backbone=backbone, coder=coder)


def _rows_for(experiment: Experiment, features: Features, seed: int) -> Features:
    x, y = features[:2]
    if experiment.rows_a_class:
        order = np.random.default_rng(seed).permutation(len(y))
        drawn = [order[y[order] == each][: experiment.rows_a_class] for each in np.unique(y)]
        rows = np.sort(np.concatenate(drawn))
        return features._replace(x=x[rows], y=y[rows])
    return features


def _without_test_rows(features: Features) -> Features:
    (x, y), held_out = features[:2], held_out_masks(features.y, seed=0, folds=5)[0]
    kept, others = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    return Features(x[kept], y[kept], x[others], y[others], features.num_classes, None)


def _remarks(
    experiment: Experiment, size: Size, train: datasets.Split, test: datasets.Split
) -> list[str]:
    full = datasets.FULL_SIZES[experiment.data]
    unit = "rows" if train.recordings is None else "recordings"
    counts = f"{train.size:,} training and {test.size:,} test {unit}"
    is_subset = train.size < full[0] or test.size < full[1]
    remarks = {
        f"SUBSET: {counts}, of {full[0]:,} and {full[1]:,}.": is_subset,
        f"{counts}.": not is_subset,
        "Measured on a held-out fifth of the training rows.": experiment.on_validation,
        f"Each seed draws {experiment.rows_a_class} of them a class.": experiment.rows_a_class,
        f"REDUCED: hidden widths divided by {size.shrink}.": size.shrink > 1,
        f"REDUCED: {size.epochs} epochs.": size.epochs,
        "Mixed precision (bfloat16).": size.bfloat16,
    }
    return [remark for remark, applies in remarks.items() if applies]

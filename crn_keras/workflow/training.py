"""The main job: labelled data in, a run folder out."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from crn_keras import data
from crn_keras.data import Examples, Splits
from crn_keras.data.labels import class_names_of
from crn_keras.distribution.strategies import KerasPlacement
from crn_keras.export import to_serving
from crn_keras.models import Predictor
from crn_keras.models.predictor import positions_of
from crn_keras.numerics.blocks import blocks_of
from crn_keras.numerics.validation import stratified_folds
from crn_keras.workflow import evaluation, report, run_folder
from crn_keras.workflow.backup import Backup, digest_of
from crn_keras.workflow.fitter import Fitted
from crn_keras.workflow.fitting import fit_classifier
from crn_keras.workflow.settings import Settings

logger = logging.getLogger(__name__)

_MOST_NOTES_SHOWN = 40


def train(
    source: Any,
    out: str | os.PathLike,
    *,
    label: str | int | None = None,
    settings: Settings | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    strategy: Any = None,
    fit: Callable[..., Fitted] = fit_classifier,
) -> dict[str, Any]:
    """Train, evaluate and export a model, and write the run folder `out` whole or not at all.

    Until then each finished epoch or layer is kept in `OUT.resume`, and the same call goes on from
    there.

    Args:
        source: Whatever `crn_keras.data.load` takes, or what it returned. Without a test split, a
            fifth of each class is held out, and the model never sees it.
        out: The run folder.
        label: A table's label column.
        settings: The model and its settings.
        overwrite: Whether to replace a run at `out`. Its exported versions and your files stay.
        verbose: Whether to show progress bars.
        strategy: A `tf.distribute` strategy. Every worker makes this call with the same data.
        fit: What trains the classifier; `tune` passes its search.

    Returns:
        The content of `metrics.json`. Workers other than the chief write nothing, and return `{}`.
    """
    settings, out = settings or Settings(), Path(out)
    placement = KerasPlacement(strategy)
    with contextlib.nullcontext() if placement.worker else run_folder.claimed(out, overwrite):
        splits = source if isinstance(source, Splits) else data.load(source, label)
        fit = functools.partial(fit, verbose=verbose, strategy=strategy)
        return _write_run(splits, out, settings, overwrite, placement, fit)


def _write_run(
    splits: Splits,
    out: Path,
    settings: Settings,
    overwrite: bool,
    placement: KerasPlacement,
    fit: Callable[..., Fitted],
) -> dict[str, Any]:
    class_names_of(splits.train.labels, from_table=splits.layout.label is not None)
    training, test = training_and_test(splits, settings.seed)

    class_names, ids, encoder = classes_and_encoder(training, settings)
    if not set(test.labels) & set(class_names):
        raise ValueError(f"No test label is a training class. Expected some of {class_names[:10]}.")
    logger.info(
        "%d training and %d test rows in %d classes: %s",
        len(training),
        len(test),
        len(class_names),
        _some(class_names),
    )
    notes = [*splits.notes, *(f"  {name}: {note}" for name, note in encoder.notes.items())]
    for note in notes[:_MOST_NOTES_SHOWN]:
        logger.info("%s", note)
    if len(notes) > _MOST_NOTES_SHOWN:
        logger.info("  and %d more columns; see the report", len(notes) - _MOST_NOTES_SHOWN)
    # Both before training, so that a bad test row does not cost the wait.
    features, test_features = encoder.stored_features(training.x), encoder.stored_features(test.x)
    backup = Backup(run_folder.resume_folder(out), (digest_of(features, ids), settings), placement)
    fitted = fit(features, ids, len(class_names), settings, backup=backup)
    if placement.worker:
        return {}
    model = Predictor(encoder, fitted.classifier, class_names, fitted.sharpness)

    predictions = evaluation.joined(
        evaluation.predict_features(model, blocks_of(test_features, 2**22))
    )
    metrics = evaluation.summarise(model, predictions, test.labels)
    metrics["baselines"] = report.baselines(
        features, ids, test_features, model.class_ids(test.labels)
    )
    logger.info("Writing the model, its export and the report")
    with run_folder.new_run(out, overwrite, lambda base: to_serving(model, base)) as folder:
        model.save(folder / run_folder.MODEL)
        run_folder.write_json(folder / run_folder.METRICS, metrics)
        run_folder.write_record(
            folder,
            seed=settings.seed,
            settings=dataclasses.asdict(settings),
            chosen=fitted.chosen,
            search=fitted.search,
            layout=dataclasses.asdict(splits.layout),
            class_names=class_names,
            columns=encoder.notes,
        )
        page = report.render(out.name, model, fitted, metrics, test, test_features, predictions)
        (folder / run_folder.REPORT).write_text(page, encoding="utf-8")
    backup.remove()
    return metrics


def fit_predictor(
    examples: Examples, settings: Settings | None = None, *, verbose: bool = False
) -> Predictor:
    """Learn preprocessing, a classifier and its calibration from all of `examples`."""
    settings = settings or Settings()
    class_names, ids, encoder = classes_and_encoder(examples, settings)
    features = encoder.stored_features(examples.x)
    fitted = fit_classifier(features, ids, len(class_names), settings, verbose=verbose)
    return Predictor(encoder, fitted.classifier, class_names, fitted.sharpness)


def training_and_test(splits: Splits, seed: int) -> tuple[Examples, Examples]:
    return (splits.train, splits.test) if splits.test else hold_out(splits.train, seed)


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Split off a fifth of each class. A class's only row stays in training."""
    ids = positions_of(examples.labels, sorted(set(map(str, examples.labels))))
    held_out = (stratified_folds(ids, 5, seed) == 0) & (np.bincount(ids)[ids] > 1)
    if not held_out.any():
        raise ValueError(f"{len(ids)} rows are too few to hold any out for testing.")
    return examples.take(np.flatnonzero(~held_out)), examples.take(np.flatnonzero(held_out))


def classes_and_encoder(
    examples: Examples, settings: Settings
) -> tuple[list[str], np.ndarray, Any]:
    """Return the class names, the index of each row's, and the preprocessing."""
    class_names = class_names_of(examples.labels)
    ids = positions_of(examples.labels, class_names)
    options = settings.given("categorical", "ignore", "backbone", "seed")
    return class_names, ids, data.encoder_for(examples.x, labels=ids, **options)


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")

"""The main job: labelled data in, a run folder out. docs/architecture.md follows its route."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crn_keras import data
from crn_keras.data import Examples, Splits
from crn_keras.distribution.strategies import KerasPlacement
from crn_keras.export import to_serving
from crn_keras.models import Predictor
from crn_keras.plumbing import arguments
from crn_keras.workflow import report, run_folder
from crn_keras.workflow.auditions import shortlist
from crn_keras.workflow.backup import Backup
from crn_keras.workflow.candidates import candidates
from crn_keras.workflow.choosing import finish
from crn_keras.workflow.findings import findings_of
from crn_keras.workflow.fitting import Trainer
from crn_keras.workflow.folds import Folds
from crn_keras.workflow.goals import given_goal
from crn_keras.workflow.settings import Search, Settings
from crn_keras.workflow.splitting import training_and_test
from crn_keras.workflow.table_folds import Encodings, TableFolds

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)

_MOST_NOTES_SHOWN, _MOST_CLASSES_SHOWN = 40, 12


def train(
    source: Any,
    out: str | os.PathLike,
    *,
    label: str | int | None = None,
    settings: Settings | None = None,
    search: Search | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    strategy: tf.distribute.Strategy | None = None,
) -> dict[str, Any]:
    """Train, evaluate and export a model, and write the run folder `out` whole or not at all.

    Until then each finished epoch or layer is kept in `OUT.resume`, and the same call goes on from
    there.

    Args:
        source: Whatever `crn_keras.data.load` takes, or what it returned. Without a test split, a
            fifth is held out, and the model never sees it.
        out: The run folder.
        label: A table's label column.
        settings: The model and its settings.
        search: If given, keras-tuner proposes the candidates; see `tune`.
        overwrite: Whether to replace a run at `out`. Its exported versions and your files stay.
        verbose: Whether to show progress bars.
        strategy: A `tf.distribute` strategy. Every worker makes this call with the same data.

    Returns:
        The content of `metrics.json`. Workers other than the chief write nothing, and return `{}`.

    Example:

    ```python
    metrics = train("digits", "runs/digits", settings=Settings(model="linear-svm", C=0.1))
    ```
    """
    settings, out, placement = settings or Settings(), Path(out), KerasPlacement(strategy)
    if search:
        search.check(settings)
        arguments.unused("strategy", strategy, True, "a search")
    with contextlib.nullcontext() if placement.worker else run_folder.claimed(out, overwrite):
        splits = source if isinstance(source, Splits) else data.load(source, label)
        parts = training_and_test(splits, settings)
        training, test = parts.training, parts.test
        if search:
            # Imported here, since keras-tuner takes a second to load.
            from crn_keras.workflow import search_folder, searching

            encodings = Encodings(training, search_folder.resumed(out, splits, settings), search)
        else:
            encodings = Encodings(training, settings, None)
        presets, trials, folds = candidates(encodings), None, encodings.first
        # Now, so that an unknown class does not cost the wait.
        given_goal(settings, folds.class_names)
        _describe(splits, folds, test)
        # Before training, so that a bad test row does not cost the wait.
        test_x = folds.encoder.stored_features(test.x)

        backup = Backup(run_folder.resume_folder(out), settings, placement)
        trainer = Trainer(verbose, backup, strategy)
        if search:
            project = search_folder.SearchFolder(out, splits, encodings, search)
            presets, trials = searching.search_around(presets, encodings, trainer, search, project)
        else:
            presets = shortlist(presets, encodings, trainer)
        finished = finish(presets, encodings, trainer, is_open=not search)
        if placement.worker:
            return {}

        model = finished.model
        if model.encoder is not folds.encoder:
            test_x = model.encoder.stored_features(test.x)
        found = findings_of(finished, parts, test_x)
        metrics = found.metrics
        layout = dataclasses.replace(splits.layout, group=settings.group, time=settings.time)
        logger.info("Writing the model, its export and the report")
        with run_folder.new_run(out, overwrite, lambda base: to_serving(model, base)) as folder:
            model.save(folder / run_folder.MODEL)
            run_folder.write_json(folder / run_folder.METRICS, metrics)
            run_folder.write_record(
                folder,
                seed=settings.seed,
                settings=dataclasses.asdict(settings),
                chosen=finished.chosen,
                search=trials,
                layout=dataclasses.asdict(layout),
                class_names=folds.class_names,
                columns=model.encoder.notes,
            )
            for name, page in report.pages(out.name, finished, found, trials).items():
                (folder / name).write_text(page, encoding="utf-8")
        backup.remove()
    return metrics


def tune(
    source: Any, out: str | os.PathLike, *, search: Search | None = None, **options: Any
) -> dict[str, Any]:
    """Search on the training rows, refit the winner on them all, and write the run as `train` does.

    Settings that are given stay fixed. keras-tuner keeps the trials beside the run, in
    `OUT.search`, from which the same call resumes or extends the search.

    Args:
        source: The data, as for `train`.
        out: The run folder.
        search: The budget, the folds and the objective.
        **options: Other arguments of `train`.

    Example:

    ```python
    settings = Settings(model="r2svm", depth=1)
    metrics = tune("digits", "runs/tuned", search=Search(trials=1, folds=2), settings=settings)
    ```
    """
    return train(source, out, search=search or Search(), **options)


def fit_predictor(
    examples: Examples, settings: Settings | None = None, *, verbose: bool = False
) -> Predictor:
    """Learn preprocessing, a classifier and its calibration from all of `examples`.

    Example:

    ```python
    predictor = fit_predictor(crn_keras.data.load("digits").train, Settings(model="linear-svm"))
    ```
    """
    encodings, trainer = Encodings(examples, settings or Settings(), None), Trainer(verbose)
    return finish(shortlist(candidates(encodings), encodings, trainer), encodings, trainer).model


def _describe(splits: Splits, folds: Folds | TableFolds, test: Examples) -> None:
    names = folds.class_names
    shown = ", ".join(names[:_MOST_CLASSES_SHOWN]) + ", ..." * (len(names) > _MOST_CLASSES_SHOWN)
    counts = folds.rows, len(test), len(names)
    logger.info("%d training and %d test rows in %d classes: %s", *counts, shown)
    if splits.test is None and test.bonds.times is not None:
        logger.info("Validation and test rows are later than the rows trained on.")
    elif splits.test is None and test.bonds.groups is not None:
        logger.info("Each group, and each set of equal rows, stays on one side of every split.")
    notes = [*splits.notes, *(f"  {name}: {note}" for name, note in folds.encoder.notes.items())]
    for note in notes[:_MOST_NOTES_SHOWN]:
        logger.info("%s", note)
    if len(notes) > _MOST_NOTES_SHOWN:
        logger.info("  and %d more columns; see the report", len(notes) - _MOST_NOTES_SHOWN)

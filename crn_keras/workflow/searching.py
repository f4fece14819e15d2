"""`crn tune`: a search in place of the default choice, inside an ordinary run."""

import contextlib
import dataclasses
import gc
import json
import logging
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from crn_keras.data import Splits, load
from crn_keras.numerics.blocks import RowStore, as_rows, is_on_disk, save_rows
from crn_keras.plumbing import arguments
from crn_keras.tuning import spaces
from crn_keras.tuning.journal import Journal
from crn_keras.tuning.oracle import FunctionTuner, JournalOracle, best_trial
from crn_keras.tuning.workers import run_workers
from crn_keras.workflow import format_1, training
from crn_keras.workflow.backup import digest_of
from crn_keras.workflow.crn_schedules import has_columns, in_whole_rounds
from crn_keras.workflow.fitter import Choice, Fitted
from crn_keras.workflow.fitting import fitter_for
from crn_keras.workflow.settings import Search, Settings

logger = logging.getLogger(__name__)


def tune(
    source: Any,
    out: str | os.PathLike,
    *,
    search: Search | None = None,
    settings: Settings | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Search on the training rows, refit the winner on them all, and write the run as `train` does.

    Settings that are given stay fixed. Finished trials are kept beside the run, in
    `OUT.search.json`, from which the same call resumes or extends the search.

    Args:
        source: The data, as for `train`.
        out: The run folder.
        search: The budget, the folds and the objective.
        settings: The model and its fixed settings.
        **options: Other arguments of `train`.
    """
    plan, folder = search or Search(), Path(out).resolve()
    plan.check(settings or Settings())
    arguments.unused("strategy", options.get("strategy"), True, "a search")

    def fit(
        x: RowStore, labels: np.ndarray, num_classes: int, settings: Settings, **options: Any
    ) -> Fitted:
        deadline = time.monotonic() + 60 * (plan.minutes or math.inf)
        trials = _Trials(x, labels, num_classes, settings, plan, **options)
        path = folder.with_name(f"{folder.name}.search.json")
        return trials.search(path, deadline, former_digests(settings))

    def former_digests(settings: Settings) -> Iterator[str]:
        splits = source if isinstance(source, Splits) else load(source, options.get("label"))
        examples = training.training_and_test(splits, settings.seed)[0]
        yield from format_1.data_digests(examples, settings)

    return training.train(source, out, settings=settings, fit=fit, **options)


@contextlib.contextmanager
def _quick_collections() -> Iterator[None]:
    """Keep the garbage collector from walking all of TensorFlow's modules after every trial."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class _Trials:
    """Translates between hyperparameter values and a fitter's choices, and scores them."""

    default: Choice

    def __init__(
        self,
        x: RowStore,
        labels: np.ndarray,
        num_classes: int,
        settings: Settings,
        plan: Search,
        **options: Any,
    ) -> None:
        self.fitter = fitter_for(
            x,
            labels,
            num_classes,
            settings,
            folds=plan.folds,
            most_held_out=10_000,
            **options,
        )
        if not self.fitter.masks:
            raise ValueError(f"{len(x)} rows are too few to hold any out for a search.")
        self.settings, self.plan = settings, plan
        self.is_crn = settings.model == "crn"
        self.objective = "certified_accuracy" if plan.certified_at else "accuracy"
        self.fixed = [name for name, value in dataclasses.asdict(settings).items() if value]

    def search(self, path: Path, deadline: float, former_digests: Iterable[str]) -> Fitted:
        fitter = self.fitter
        space = {
            **dataclasses.asdict(self.settings),
            "folds": self.plan.folds,
            "certified_at": self.plan.certified_at,
        }
        del space["preset"]
        identity = {"data": digest_of(fitter.x, fitter.labels), "settings": space}
        journal = Journal(path, identity, former_digests)
        if journal.default:
            logger.info("Resuming after %d trials", len(journal.trials))
        else:
            journal.default = fitter.default_choice()
            journal.save()
        self.default = journal.default

        hp, first = self.space()
        budget = self.plan.trials or (10_000 if self.plan.minutes else 20)
        oracle = JournalOracle(
            self.objective, hp, first, journal, budget, deadline, self.settings.seed
        )
        # The journal keeps finished trials, so they need no backup.
        kept, fitter.verbose, fitter.backup = (fitter.verbose, fitter.backup), False, None
        with tempfile.TemporaryDirectory() as scratch, _quick_collections():
            tuner = FunctionTuner(oracle, self.evaluate, scratch)
            if self.plan.workers == 1:
                tuner.search()
            else:
                self._write_job(Path(scratch))
                run_workers(
                    oracle,
                    [sys.executable, "-m", "crn_keras.cli.worker", scratch],
                    self.plan.workers,
                )
        fitter.verbose, fitter.backup = kept

        best = best_trial(journal.trials, self.objective)
        if best is None:
            raise ValueError(
                f"All {len(journal.trials)} trials failed. The first: {journal.trials[0]['error']}"
            )
        choice = self.choice(best["values"])
        if not self.is_crn:
            choice["depth"] = int(best["metrics"]["depth"])
        record = {
            "objective": self.objective,
            "radius": self._radius(),
            "winner": journal.trials.index(best),
            "trials": journal.trials,
        }
        fitted = fitter.finish(choice, fitter.validate(choice))
        return fitted._replace(search=record)

    def space(self) -> tuple[keras_tuner.HyperParameters, dict[str, Any]]:
        """Return the hyperparameters, and their values in the default choice."""
        hp = keras_tuner.HyperParameters()
        self._options(hp)
        known = dict(self.default)
        if self.is_crn:
            first, *later = known["hidden_units"]
            known.update(depth=1 + len(later), first_units=first, later_units=(later or [first])[0])
            known["radius_share"] = round(
                known["radius"] / self.fitter.gap_at(known["emphasis"]), 2
            )
        return hp, {
            name: default if known.get(name) is None else known[name]
            for name, default in hp.values.items()
        }

    def _options(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        if not self.is_crn:
            widths = sorted({0, 256, 512, 1024, self.default["width"]})
            hp.Choice("width", widths)
            return spaces.r2svm_options(hp, [*self.fixed, "depth"])
        options = spaces.crn_options(hp, "radius", self.fixed)
        if has_columns(self.fitter.x):
            options["emphasis"] = hp.Choice("emphasis", [0.0, 0.25, 0.5, 0.75, 1.0])
        if not self.settings.epochs:
            steps = self.default["steps"]
            options["steps"] = in_whole_rounds(
                hp.Int("steps", steps // 2, 4 * steps, sampling="log")
            )
        return options

    def choice(self, values: dict[str, Any]) -> Choice:
        hp, first = self.space()
        if values == first and self.is_crn:
            return dict(self.default)
        hp.values = dict(values)
        options = self._options(hp)
        if "radius_share" in options:
            gap = self.fitter.gap_at(options.get("emphasis", 0.0))
            options["radius"] = float(f"{options.pop('radius_share') * gap:.3g}")
        return {**self.default, **options}

    def _radius(self) -> float | None:
        return self.plan.certified_at or self.default.get("radius")

    def evaluate(self, values: dict[str, Any]) -> dict[str, float]:
        start, choice = time.monotonic(), self.choice(values)
        if self.is_crn:
            found = self.fitter.validate(choice, with_curves=False, with_radii=True)
            right = found.scores.argmax(axis=1) == found.labels
            metrics = {
                "accuracy": right.mean(),
                "certified_accuracy": np.mean(right & (found.radii > self._radius())),
            }
        else:
            # One fit, a good deal deeper than the default, scores every depth.
            choice["depth"] = self.settings.depth or min(30, 2 * self.default["depth"] + 2)
            curve = self.fitter.validate(choice).curves["val_accuracy"]
            depth = self.settings.depth or 1 + np.argmax(curve)
            metrics = {"accuracy": curve[depth - 1], "depth": depth}
        # Compiled graphs hang in reference cycles.
        gc.collect()
        return {
            name: float(value)
            for name, value in {**metrics, "seconds": time.monotonic() - start}.items()
        }

    def _write_job(self, folder: Path) -> None:
        save_rows(folder / "x.npy", self.fitter.x)
        np.save(folder / "labels.npy", self.fitter.labels)
        parts = {
            "on_disk": is_on_disk(self.fitter.x),
            "settings": dataclasses.asdict(self.settings),
            "plan": dataclasses.asdict(self.plan),
        }
        (folder / "job.json").write_text(
            json.dumps({"num_classes": self.fitter.num_classes, "default": self.default, **parts})
        )


def work(folder: Path) -> None:
    """Run the chief's trials on the job that it wrote to `folder`."""
    job = json.loads((folder / "job.json").read_text())
    x = np.load(folder / "x.npy", mmap_mode="r")
    arrays = as_rows(x) if job["on_disk"] else np.asarray(x), np.load(folder / "labels.npy")
    trials = _Trials(
        *arrays, job["num_classes"], Settings(**job["settings"]), Search(**job["plan"])
    )
    trials.default = job["default"]
    oracle = keras_tuner.Oracle(keras_tuner.Objective(trials.objective, "max"))
    FunctionTuner(oracle, trials.evaluate, str(folder / str(os.getpid()))).search()

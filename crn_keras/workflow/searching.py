"""`crn tune`: keras-tuner proposes presets around the default one, and the best is finished."""

import dataclasses
import functools
import gc
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras_tuner
import numpy as np

from crn_keras.descent.grouping import in_rounds
from crn_keras.numerics.blocks import is_on_disk
from crn_keras.numerics.decisions import Goal, decide, default_goal, has_rare_classes
from crn_keras.tuning import spaces
from crn_keras.tuning.oracle import FunctionTuner, NeighbourOracle, Values
from crn_keras.tuning.workers import run_workers
from crn_keras.workflow.auditions import shortlist
from crn_keras.workflow.choosing import best_of, cross_validate
from crn_keras.workflow.fitting import Trainer
from crn_keras.workflow.folds import Fold
from crn_keras.workflow.goals import given_goal
from crn_keras.workflow.search_folder import SearchFolder
from crn_keras.workflow.settings import Search
from crn_keras.workflow.table_candidates import TABLE_RADIUS
from crn_keras.workflow.table_folds import TABLE_CRN, Encodings
from crn_keras.zoo import Preset

_TRIALS = 20
_DEEPEST = 30


class Space(NamedTuple):
    """The presets around a default one, and how a trial scores them.

    Attributes:
        fixed: The names of the settings that the user gave.
        has_columns: Whether the features can be weighted by their relevance.
        radius: That at which a CRN's certified accuracy is measured.
        members: The size of a `TableCRN` in a trial, whose members are its folds, if it is given.
        goal: What the decision is set for, on the held-out rows of each trial.
    """

    default: Preset
    fixed: list[str]
    has_columns: bool
    radius: float | None
    members: int | None
    goal: Goal = Goal()

    @property
    def _steps(self) -> int:
        return self.default.fit["epochs"] * self.default.fit["steps_per_epoch"]

    def build(self, hp: keras_tuner.HyperParameters) -> Preset:
        """Declare the hyperparameters, and return the preset at their values."""
        preset = self.default
        if preset.model == TABLE_CRN:
            return preset._replace(options=preset.options | spaces.table_options(hp, self.fixed))
        if preset.model != "crn":
            hp.Choice("width", sorted({*spaces.STACK_WIDTHS, preset.options["width"]}))
            options = spaces.r2svm_options(hp, [*self.fixed, "depth"])
            return preset._replace(options=preset.options | options)
        if preset.body:
            options = spaces.convolutional_options(hp, self.fixed)
            preset = preset._replace(body=preset.body | spaces.convolutional_body_options(hp))
        else:
            options = spaces.crn_options(hp, "radius", self.fixed)
        preset = preset._replace(options=preset.options | options)
        if self.has_columns:
            power = hp.Choice("emphasis", [0.0, 0.25, 0.5, 0.75, 1.0])
            preset = preset._replace(relevance_power=power)
        if "epochs" not in self.fixed:
            steps = hp.Int("steps", self._steps // 2, 4 * self._steps, sampling="log")
            preset = preset._replace(fit=preset.fit | in_rounds(steps))
        return preset

    def at_default(self) -> keras_tuner.HyperParameters:
        """Return the hyperparameters, with the values that give the default preset."""
        self.build(hp := keras_tuner.HyperParameters())
        known = dict(self.default.options)
        if "hidden_units" in known:
            first, *later = known["hidden_units"]
            known.update(depth=1 + len(later), first_units=first, later_units=(later or [first])[0])
            known.update(emphasis=self.default.relevance_power, steps=self._steps)
        known |= self.default.body or {}
        hp.values |= {name: known[name] for name in hp.values if known.get(name) is not None}
        return hp

    def preset_at(self, values: Values) -> Preset:
        hp = self.at_default()
        hp.values = dict(values)
        return self.build(hp)

    def score(self, folds: Sequence[Fold], trainer: Trainer, values: Values) -> dict[str, float]:
        start, preset = time.monotonic(), self.preset_at(values)
        if preset.model == TABLE_CRN and self.members:
            preset = preset._replace(options=preset.options | {"members": self.members})
        if preset.model in ("crn", TABLE_CRN):
            found = cross_validate(preset, folds, trainer, is_trial=True)
            certified = found.right & (found.radii > self.radius)
            metrics = {"accuracy": found.right.mean(), "certified_accuracy": certified.mean()}
        else:
            # The curve over depths is one of accuracy, and tells nothing about another goal.
            is_open = "depth" not in self.fixed and self.goal == Goal()
            depth = preset.options["depth"]
            if is_open:
                # One fit, a good deal deeper than the default, scores every depth.
                preset = _at_depth(preset, min(_DEEPEST, 2 * depth + 2))
            found = cross_validate(preset, folds, trainer, is_trial=True)
            curve = found.curves["val_accuracy"]
            depth = 1 + np.argmax(curve) if is_open else depth
            metrics = {"accuracy": curve[depth - 1], "depth": depth}
        if self.goal != Goal():
            scores = found.scores + decide(found.scores, found.labels, self.goal).shifts
            metrics[self.goal.metric] = self.goal.value(scores.argmax(axis=1), found.labels)
        # Compiled graphs hang in reference cycles.
        gc.collect()
        metrics["seconds"] = time.monotonic() - start
        return {name: float(value) for name, value in metrics.items()}


def search_around(
    presets: Sequence[Preset],
    encodings: Encodings,
    trainer: Trainer,
    search: Search,
    folder: SearchFolder,
) -> tuple[list[Preset], dict[str, Any]]:
    """Search around the best of `presets`. Return the winner, and a record of the trials."""
    deadline = time.monotonic() + 60 * (search.minutes or math.inf)
    settings = encodings.settings
    if not encodings.first.validation:
        raise ValueError(f"{encodings.first.rows} rows are too few to hold any out for a search.")
    default, goal = folder.default, folder.goal
    if default is None:
        default, goal = _default_and_goal(presets, encodings, trainer, search)
    folds, radius = encodings.of(default), search.certified_at or settings.radius
    fixed = [name for name, value in dataclasses.asdict(settings).items() if value]
    if default.model == TABLE_CRN:
        if search.certified_at and settings.radius is None:
            default = default._replace(options=default.options | {"radius": radius})
        # Accuracy alone would always choose the least.
        fixed += [] if search.certified_at and settings.radius != 0 else ["robustness"]
        radius = radius or TABLE_RADIUS
    elif not radius and settings.model == "crn":
        share, power = default.options.get("radius_share", 0.0), default.relevance_power
        radius = default.options.get("radius") or folds.final.radius_at(share, power)
    space = Space(default, fixed, folds.final.has_columns, radius, search.folds, goal)

    objective = "certified_accuracy" if search.certified_at else goal.metric
    oracle = NeighbourOracle(objective, space.at_default(), deadline, settings.seed)
    # keras-tuner keeps finished trials, so they need no backup.
    quiet = dataclasses.replace(trainer, verbose=False, backup=None)
    score = functools.partial(space.score, folds.validation, quiet)
    tuner = folder.tuner(default, goal, oracle, score)
    oracle.max_trials = search.trials or (None if search.minutes else _TRIALS)
    if search.workers == 1:
        tuner.search()
    else:
        _search_in_workers(oracle, space, folds.validation, search.workers)

    trials, winner = oracle.outcomes(), oracle.best_outcome()
    if winner is None:
        raise ValueError(f"All {len(trials)} trials failed. The first: {trials[0]['error']}")
    preset = space.preset_at(winner["values"])
    if "depth" in winner["metrics"]:
        preset = _at_depth(preset, int(winner["metrics"]["depth"]))
    record = {"objective": objective, "radius": radius, "winner": trials.index(winner)}
    return [preset], {**record, "trials": trials}


def _default_and_goal(
    presets: Sequence[Preset], encodings: Encodings, trainer: Trainer, search: Search
) -> tuple[Preset, Goal]:
    presets = shortlist(presets, encodings, trainer, search.certified_at)
    folds = encodings.first
    goal = Goal() if search.certified_at else given_goal(encodings.settings, folds.class_names)
    goal = goal or (None if has_rare_classes(folds.final.labels) else Goal())
    if goal and len(presets) == 1 and presets[0].model == "crn":
        return presets[0], goal
    best = best_of(presets, encodings, trainer)
    return best.preset, goal or default_goal(best.scores, best.labels)


def _at_depth(preset: Preset, depth: int) -> Preset:
    return preset._replace(options=preset.options | {"depth": depth})


def _search_in_workers(
    oracle: NeighbourOracle, space: Space, folds: Sequence[Fold], workers: int
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for number, fold in enumerate(folds):
            fold.save(Path(scratch, f"fold-{number:04}"))
        about = folds[0].num_classes, folds[0].seed, is_on_disk(folds[0].x), folds[0].in_time
        Path(scratch, "job.json").write_text(json.dumps([oracle.objective.name, about, space]))
        run_workers(oracle, [sys.executable, "-m", "crn_keras.cli.worker", scratch], workers)


def work(folder: Path) -> None:
    """Run the chief's trials on the job that it wrote to `folder`."""
    objective, about, (default, *others, goal) = json.loads((folder / "job.json").read_text())
    folds = [Fold.load(path, *about) for path in sorted(folder.glob("fold-*"))]
    space = Space(Preset(*default), *others)._replace(goal=Goal(*goal))
    score = functools.partial(space.score, folds, Trainer())
    oracle = keras_tuner.Oracle(keras_tuner.Objective(objective, "max"))
    FunctionTuner(oracle, score, folder / str(os.getpid())).search()

"""What `crn tune` adds to keras-tuner: a start from the default, a deadline, and whole files."""

import contextlib
import gc
import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial

from crn_keras.plumbing.files import write_atomically
from crn_keras.runtime.internals import SavesWholeTrials

logger = logging.getLogger(__name__)

Values = dict[str, float | str]
# From a trial's values to its metrics.
Score = Callable[[Values], dict[str, float]]
# A finished trial as plain data: its `values`, and either `metrics` or an `error`.
Outcome = dict[str, Any]

_SHARE_AT_RANDOM = 0.25
# The spread of a move to a neighbour, as a share of a hyperparameter's range.
_STRIDE = 0.25
_MOST_PROPOSALS = 50


class NeighbourOracle(SavesWholeTrials, keras_tuner.Oracle):
    """Tries the space's own values, then mostly neighbours of the best, and some random points.

    Args:
        objective: The metric to maximise.
        space: The hyperparameters.
        deadline: The `time.monotonic` after which no trial starts, except the first.
        seed: Fixes the proposals.
    """

    def __init__(
        self, objective: str, space: keras_tuner.HyperParameters, deadline: float, seed: int
    ) -> None:
        super().__init__(
            keras_tuner.Objective(objective, "max"),
            hyperparameters=space,
            max_consecutive_failed_trials=sys.maxsize,
        )
        self.verbose, self.deadline, self._proposal_seed = 0, deadline, seed
        self._first, self._given = dict(space.values), None

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        tried = [trial.hyperparameters.values for trial in self.trials.values()]
        if self._given or not tried:
            return {"status": "RUNNING", "values": dict(self._given or self._first)}
        random = np.random.default_rng([self._proposal_seed, len(tried)])
        for _ in range(_MOST_PROPOSALS if time.monotonic() < self.deadline else 0):
            if (values := self._propose(random)) not in tried:
                return {"status": "RUNNING", "values": values}
        return {"status": "STOPPED", "values": None}

    def _propose(self, random: np.random.Generator) -> Values:
        best, explore = self.best_outcome(), random.random() < _SHARE_AT_RANDOM
        values = dict(best["values"] if best else self._first)
        for parameter in self.hyperparameters.space:
            if explore or random.random() < 0.5:
                place = parameter.value_to_prob(values[parameter.name])
                place = random.random() if explore else place + _STRIDE * random.standard_normal()
                value = parameter.prob_to_value(float(np.clip(place, 0, 1 - 1e-9)))
                rounded = float(f"{value:.3g}") if isinstance(value, float) else value
                values[parameter.name] = rounded
        return values

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        super().end_trial(trial)
        if not self._given:
            outcome, number = _outcome_of(self.trials[trial.trial_id]), int(trial.trial_id) + 1
            found = outcome.get("error") or f"{outcome['metrics'][self.objective.name]:.2%}"
            shown = ", ".join(f"{name} {value}" for name, value in outcome["values"].items())
            logger.info(
                "Trial %d%s: %s (%s)", number, ", the default" * (number == 1), found, shown
            )

    def reload(self) -> None:
        super().reload()
        # A kill can fall between the writing of a trial and that of the oracle, which lists it.
        unfinished = [name for name, trial in self.trials.items() if trial.status == "RUNNING"]
        self.set_state(self.get_state() | {"retry_queue": unfinished})

    def add(self, outcome: Outcome) -> None:
        """Store a trial that was run elsewhere."""
        self._given = outcome["values"]
        trial = self.create_trial("elsewhere")
        trial.status, trial.message = "FAILED", outcome.get("error")
        if "metrics" in outcome:
            trial.status = "COMPLETED"
            self.update_trial(trial.trial_id, outcome["metrics"])
        self.end_trial(trial)
        self._given = None

    def outcomes(self) -> list[Outcome]:
        """Return the finished trials, in the order in which they started."""
        trials = (self.trials[name] for name in sorted(self.trials, key=int))
        return [_outcome_of(trial) for trial in trials if trial.status != "RUNNING"]

    def best_outcome(self) -> Outcome | None:
        """Return the earliest of the trials with the highest score."""
        scored, name = (each for each in self.outcomes() if "metrics" in each), self.objective.name
        # Rounded, because a worker reports in float32.
        return max(scored, key=lambda each: round(each["metrics"][name], 6), default=None)


def _outcome_of(trial: Trial) -> Outcome:
    outcome, metrics = {"values": trial.hyperparameters.values}, trial.metrics
    if trial.status != "COMPLETED":
        return outcome | {"error": (trial.message or "failed")[:300]}
    return outcome | {"metrics": {n: float(metrics.get_last_value(n)) for n in metrics.metrics}}


class FunctionTuner(BaseTuner):
    """Runs trials through a function, and resumes those in `folder`.

    Under keras-tuner's environment variables it is a worker.
    """

    def __init__(self, oracle: keras_tuner.Oracle, score: Score, folder: Path) -> None:
        self.score, self._failure = score, ""
        # It would print that it reloads.
        with contextlib.redirect_stdout(None):
            super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        if isinstance(oracle, NeighbourOracle):
            oracle.save()
            # This file marks a project as one to resume. `BaseTuner.save` would write it in place.
            write_atomically(folder / f"{self.tuner_id}.json", json.dumps(self.get_state()))

    def search(self) -> None:
        # Or the collector walks all of TensorFlow's modules after every trial.
        gc.collect()
        gc.freeze()
        try:
            super().search()
        finally:
            gc.unfreeze()

    def run_trial(self, trial: Trial) -> dict[str, float]:
        try:
            return self.score(trial.hyperparameters.values)
        except Exception as error:  # Reported in one line; keras-tuner would print a traceback.
            self._failure = f"{type(error).__name__}: {' '.join(str(error).split())}"
            return {self.oracle.objective.name: float("nan")}

    def on_trial_end(self, trial: Trial) -> None:
        trial.message, self._failure = self._failure, ""
        self.oracle.end_trial(trial)

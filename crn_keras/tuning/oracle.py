"""Which trial `crn tune` runs next, and the tuner that runs it."""

import logging
import time
from collections.abc import Callable
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.base_tuner import BaseTuner

from crn_keras.tuning.journal import Journal

logger = logging.getLogger(__name__)

# From hyperparameter values to metrics.
Evaluate = Callable[[dict[str, Any]], dict[str, float]]


class JournalOracle(keras_tuner.Oracle):
    """Tries `first`, then mostly neighbours of the best trial, and now and then a random point.

    Every finished trial goes into the journal, and the journal's trials count as done.

    Args:
        objective: The metric to maximise.
        space: The hyperparameters.
        first: The values of the first trial.
        journal: The trials so far.
        trials: How many trials the journal should come to hold.
        deadline: The `time.monotonic` after which no trial starts, except the first.
        seed: Fixes the proposals.
    """

    def __init__(
        self,
        objective: str,
        space: keras_tuner.HyperParameters,
        first: dict[str, Any],
        journal: Journal,
        trials: int,
        deadline: float,
        seed: int,
    ) -> None:
        super().__init__(
            keras_tuner.Objective(objective, "max"),
            hyperparameters=space,
            max_consecutive_failed_trials=trials + 1,
        )
        self.verbose = 0
        self.first, self.journal, self.budget, self.deadline = first, journal, trials, deadline
        self._proposal_seed = seed

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        tried = [trial["values"] for trial in self.journal.trials]
        tried += [trial.hyperparameters.values for trial in self.ongoing_trials.values()]
        if self.first not in tried:
            return {"status": "RUNNING", "values": dict(self.first)}
        if len(tried) < self.budget and time.monotonic() < self.deadline:
            random = np.random.default_rng([self._proposal_seed, len(tried)])
            for _ in range(50):
                if (values := self._propose(random)) not in tried:
                    return {"status": "RUNNING", "values": values}
        return {"status": "STOPPED", "values": None}

    def _propose(self, random: np.random.Generator) -> dict[str, Any]:
        best, explore = best_trial(self.journal.trials, self.objective.name), random.random() < 0.25
        values = dict(best["values"] if best else self.first)
        for parameter in self.hyperparameters.space:
            if explore or random.random() < 0.5:
                place = parameter.value_to_prob(values[parameter.name])
                place = random.random() if explore else place + 0.25 * random.standard_normal()
                value = parameter.prob_to_value(float(np.clip(place, 0, 1 - 1e-9)))
                values[parameter.name] = (
                    float(f"{value:.3g}") if isinstance(value, float) else value
                )
        return values

    @keras_tuner.synchronized
    def end_trial(self, trial: Any) -> None:
        super().end_trial(trial)
        trial = self.trials[trial.trial_id]
        entry: dict[str, Any] = {"values": trial.hyperparameters.values}
        if trial.status == "COMPLETED":
            entry["metrics"] = {
                name: float(trial.metrics.get_last_value(name)) for name in trial.metrics.metrics
            }
            outcome = f"{entry['metrics'][self.objective.name]:.2%}"
        else:
            entry["error"] = outcome = (trial.message or "failed").strip().splitlines()[-1][:300]
        first = entry["values"] == self.first
        self.journal.trials.insert(0 if first else len(self.journal.trials), entry)
        self.journal.save()
        shown = ", ".join(f"{name} {value}" for name, value in entry["values"].items())
        logger.info(
            "Trial %d%s: %s (%s)", len(self.journal.trials), ", the default" * first, outcome, shown
        )

    @keras_tuner.synchronized
    def abandon(self, tuner_id: str) -> None:
        """Forget the trial of a worker that died, so that it does not use up the budget."""
        self.ongoing_trials.pop(tuner_id, None)


def best_trial(trials: list[dict[str, Any]], objective: str) -> dict[str, Any] | None:
    """Return the earliest of the trials with the highest score."""
    scored = (trial for trial in trials if "metrics" in trial)
    # Rounded, because a worker reports in float32.
    return max(scored, key=lambda trial: round(trial["metrics"][objective], 6), default=None)


class FunctionTuner(BaseTuner):
    """Runs an oracle's trials through a function. Under keras-tuner's variables it is a worker."""

    def __init__(self, oracle: keras_tuner.Oracle, evaluate: Evaluate, directory: str) -> None:
        super().__init__(oracle, directory=directory, project_name="trials")
        self.evaluate = evaluate

    def run_trial(self, trial: Any) -> dict[str, float]:
        try:
            return self.evaluate(trial.hyperparameters.values)
        except Exception as error:  # Reported in one line; keras-tuner would print a traceback.
            self._failure = f"{type(error).__name__}: {' '.join(str(error).split())}"
            return {self.oracle.objective.name: float("nan")}

    def on_trial_end(self, trial: Any) -> None:
        trial.message = self.__dict__.pop("_failure", None)
        super().on_trial_end(trial)

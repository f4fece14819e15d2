"""From the user's settings to the goal of a decision, and from that to a model's head."""

import logging
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from crn_keras.feeding.labels import positions_of
from crn_keras.models import CRN
from crn_keras.numerics.decisions import Decision, Goal, decide, default_goal
from crn_keras.plumbing.arguments import find_name
from crn_keras.workflow.settings import Settings

logger = logging.getLogger(__name__)

_METRICS = {"accuracy": "accuracy", "balanced-accuracy": "balanced_accuracy", "f1": "macro_f1"}


def given_goal(settings: Settings, class_names: Sequence[str]) -> Goal | None:
    if settings.positive is None:
        return Goal(_METRICS[settings.metric]) if settings.metric else None
    name = find_name(str(settings.positive), class_names) or settings.positive
    if (positive := int(positions_of([name], class_names)[0])) < 0:
        raise ValueError(
            f"`positive` must be one of the classes {list(class_names[:30])}. "
            f"Received: {settings.positive!r}"
        )
    metric = "precision" if settings.recall else "recall"
    return Goal(metric, positive, settings.recall or settings.precision)


def decision_for(
    settings: Settings,
    class_names: Sequence[str],
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
) -> tuple[Goal, Decision, dict[str, Any]]:
    """Set the decision on held-out scores. Also return its record, with a `summary` in words."""
    given = given_goal(settings, class_names)
    if (given or Goal()) != Goal() and (not len(labels) or _lacks(labels, given)):
        raise ValueError("The rows are too few to hold out any on which to set that decision.")
    if not len(labels):
        zeros = np.zeros(len(class_names))
        return Goal(), Decision(1.0, zeros, zeros), {"metric": "accuracy", "summary": None}
    goal = given or default_goal(scores, labels)
    decision = decide(scores, labels, goal, weights)
    predicted = (scores + decision.shifts).argmax(axis=1)
    record: dict[str, Any] = {"metric": goal.metric, "summary": None}
    if goal.positive is not None:
        other = "recall" if settings.recall else "precision"
        reached = goal._replace(metric=other).value(predicted, labels)
        name, count = class_names[goal.positive], np.count_nonzero(labels == goal.positive)
        record["summary"] = (
            f"The decision is set for a {other} of {goal.level:.1%} on '{name}', from {count} "
            f"held-out rows of that class. There it reaches {reached:.1%}."
        )
    elif goal != Goal():
        record["summary"] = f"The decision is set for {_in_words(goal)}" + (
            "."
            if given
            else ", since the most accurate one is hardly better than always answering the "
            "commonest class. --metric accuracy overrules that."
        )
    if record["summary"]:
        logger.info("%s", record["summary"])
    return goal, decision, record


def shift_scores(model: keras.Model, shifts: np.ndarray) -> None:
    """Add to the last bias, so that the label and its proofs are all those of the decision."""
    head = model.head if isinstance(model, CRN) else model.stack.heads[model.stack.depth - 1]
    if shifts.any():
        # Two classes share one bias, which is that of the second.
        head.bias.assign_add(shifts[-head.bias.shape[0] :].astype(np.float32))


def _lacks(labels: np.ndarray, goal: Goal | None) -> bool:
    return goal is not None and goal.positive is not None and goal.positive not in labels


def _in_words(goal: Goal) -> str:
    return goal.metric.replace("_", " ").replace("f1", "F1")

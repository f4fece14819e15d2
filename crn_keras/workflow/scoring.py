"""How well labels and probabilities match the truth, with intervals."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crn_keras.numerics.decisions import figures_of_counts
from crn_keras.numerics.intervals import Blocks

# The recalls at which curves are drawn.
RECALLS = np.linspace(0.005, 1, 200)
_LEAST_PROBABILITY = 1e-15


class Ranking(NamedTuple):
    """How well a class's probability sorts its rows from all others, or the mean over classes.

    The first two are as `Blocks` has them. The curves give a value at each of `RECALLS`.
    """

    auc: np.ndarray
    average_precision: np.ndarray
    false_alarm_curve: np.ndarray
    precision_curve: np.ndarray


def ranking(
    truth: np.ndarray, probabilities: np.ndarray, blocks: Blocks, positive: int | None
) -> Ranking | None:
    """Return that of the positive class, or the mean. None if no class has both kinds of row."""
    classes = np.unique(truth[truth >= 0]) if positive is None else [positive]
    each = [
        _ranking_of(truth == number, probabilities[:, number], blocks)
        for number in classes
        if 0 < np.count_nonzero(truth == number) < len(truth)
    ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = [np.nanmean(part, axis=0) for part in zip(*each, strict=True)]
    return Ranking(*means) if each else None


def _ranking_of(is_own: np.ndarray, values: np.ndarray, blocks: Blocks) -> Ranking:
    """Only the class's own values matter as thresholds, so many classes cost little more."""
    thresholds, places = np.unique(-values[is_own], return_inverse=True)
    own, size = blocks.counts(places, len(thresholds), is_own), len(thresholds) + 1
    # The other rows at or above each threshold, and strictly above it.
    reaching, passing = (
        blocks.counts(np.searchsorted(thresholds, -values[~is_own], side), size, ~is_own).cumsum(1)
        for side in ("left", "right")
    )
    found, others = own.cumsum(axis=1), reaching[:, -1:]
    with np.errstate(invalid="ignore"):
        shares, precisions = own / found[:, -1:], found / np.maximum(found + reaching[:, :-1], 1)
        false_alarms = (reaching + passing)[:, :-1] / (2 * others)
    steps = np.searchsorted(found[0] / found[0, -1], RECALLS)
    areas = 1 - (shares * false_alarms).sum(axis=1), (shares * precisions).sum(axis=1)
    return Ranking(*areas, false_alarms[0, steps], precisions[0, steps])


def scores(
    truth: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    class_names: Sequence[str],
    blocks: Blocks,
    positive: int | None,
) -> dict[str, Any]:
    """Return the figures by name, their `intervals`, and recall and precision for the `classes`.

    A class index of -1 is a label that the model does not know, or a row that it cannot read.
    """
    size, is_known, right = len(class_names), truth >= 0, (predicted == truth) & (truth >= 0)
    hits, truths, calls = (
        blocks.counts(ids[rows], size, rows)
        for ids, rows in ((truth, right), (truth, is_known), (predicted, predicted >= 0))
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        values = figures_of_counts(hits, truths, calls) | {"accuracy": blocks.means(right)}
        own = probabilities[np.arange(len(truth)), truth].astype(np.float64)
        losses = -np.log(np.maximum(own, _LEAST_PROBABILITY)) * is_known
        values["log_loss"] = blocks.means(losses) / blocks.means(is_known)
    recalls, precisions = values.pop("recall"), values.pop("precision")
    if ranked := ranking(truth, probabilities, blocks, positive):
        values |= {"auc": ranked.auc, "average_precision": ranked.average_precision}
    # A figure over classes is about as sure as their rarest allow.
    present = truths[0][truths[0] > 0]
    rests_on = len(present) ** 2 / np.sum(1 / present)
    intervals = {
        name: blocks.around_share(each, rests_on, is_count=False)
        for name, each in values.items()
        if name != "log_loss"
    }
    intervals["accuracy"] = blocks.around_share(values["accuracy"], len(truth), is_count=True)
    intervals["log_loss"] = blocks.around(values["log_loss"])
    classes = {
        name: {
            "rows": int(truths[0, number]),
            "found": int(hits[0, number]),
            "recall": _number(recalls[0, number]),
            "recall_interval": blocks.around_share(recalls[:, number], truths[0, number], True),
            "precision": _number(precisions[0, number]),
            "precision_interval": blocks.around_share(
                precisions[:, number], calls[0, number], True
            ),
        }
        for number, name in enumerate(class_names)
    }
    figures = {name: float(each[0]) for name, each in values.items()}
    return {**figures, "intervals": intervals, "classes": classes}


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)

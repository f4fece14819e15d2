"""Class offsets that set a decision for a goal, from held-out scores."""

from typing import NamedTuple

import numpy as np

from crn_keras.numerics.calibration import fit_sharpness, fit_sharpness_and_biases

# Accuracy is hardly of use if it removes less than this share of the commonest class's errors.
_LEAST_GAIN = 0.2
_LEAST_F1_GAINED = 0.01
# Powers of the classes' frequencies by which probabilities are divided. 1 weighs classes alike.
_POWERS = np.linspace(0, 1.5, 61)
_FEWEST_FLAGGED = 10


class Goal(NamedTuple):
    """What a decision is for.

    Attributes:
        metric: The figure to maximise: `accuracy`, `balanced_accuracy`, `macro_f1`, or the
            `recall` or `precision` of the class `positive`.
        level: What the other of those two has to reach.
    """

    metric: str = "accuracy"
    positive: int | None = None
    level: float | None = None

    def value(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        classes = 1 + max(labels.max(), predicted.max(), self.positive or 0)
        hits = labels[predicted == labels]
        counts = (np.bincount(part, minlength=classes) for part in (hits, labels, predicted))
        figure = figures_of_counts(*counts)[self.metric]
        return float(figure if self.positive is None else np.nan_to_num(figure[self.positive]))


class Decision(NamedTuple):
    """The label is the top of `scores + shifts`, which are the finished model's scores.

    Its probabilities are the softmax of `sharpness * (scores + shifts - offsets)`.
    """

    sharpness: float
    shifts: np.ndarray
    offsets: np.ndarray


def figures_of_counts(hits: np.ndarray, truths: np.ndarray, calls: np.ndarray) -> dict:
    """From each class's right, true and predicted rows, on the last axis. 0 of 0 is NaN."""
    with np.errstate(invalid="ignore"):
        recall, precision, f1 = hits / truths, hits / calls, 2 * hits / (truths + calls)
    return {
        "accuracy": hits.sum(axis=-1) / truths.sum(axis=-1),
        "balanced_accuracy": np.nanmean(recall, axis=-1),
        "macro_f1": np.nanmean(f1, axis=-1),
        "recall": recall,
        "precision": precision,
    }


def has_rare_classes(labels: np.ndarray) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.min() < counts.max() * 2 / 3)


def default_goal(scores: np.ndarray, labels: np.ndarray) -> Goal:
    """Return accuracy, or macro F1 if it gains where accuracy hardly beats the commonest class."""
    plain, goal = scores.argmax(axis=1), Goal("macro_f1")
    commonest = np.bincount(labels).max() / len(labels)
    is_of_use = np.mean(plain != labels) < (1 - _LEAST_GAIN) * (1 - commonest)
    if is_of_use or not has_rare_classes(labels):
        return Goal()
    shifted = (scores + decide(scores, labels, goal).shifts).argmax(axis=1)
    gain = goal.value(shifted, labels) - goal.value(plain, labels)
    return goal if gain >= _LEAST_F1_GAINED else Goal()


def decide(
    scores: np.ndarray, labels: np.ndarray, goal: Goal, weights: np.ndarray | None = None
) -> Decision:
    """Calibrate held-out scores and set the decision. For accuracy no score is shifted."""
    if goal.metric == "accuracy":
        zeros = np.zeros(scores.shape[1])
        return Decision(fit_sharpness(scores, labels, weights), zeros, zeros)
    sharpness, biases = fit_sharpness_and_biases(scores, labels, weights)
    logits = sharpness * scores.astype(np.float64) + biases
    if goal.positive is None:
        rarity = -np.log(np.bincount(labels, minlength=len(biases)) + 0.5)
        offsets = rarity * (_best_power(logits, labels, rarity) if goal.metric == "macro_f1" else 1)
    else:
        offsets = -_threshold(logits, labels, goal) * (np.arange(len(biases)) == goal.positive)
    shifts, offsets = (part - part.mean() for part in (biases + offsets, offsets))
    return Decision(sharpness, shifts / sharpness, offsets / sharpness)


def _best_power(logits: np.ndarray, labels: np.ndarray, rarity: np.ndarray) -> float:
    goal = Goal("macro_f1")
    values = [goal.value((logits + power * rarity).argmax(axis=1), labels) for power in _POWERS]
    # Averaged with its neighbours, so that a few rows do not decide.
    return _POWERS[np.convolve(np.pad(values, 2, "edge"), [1, 2, 3, 2, 1], "valid").argmax()]


def _threshold(logits: np.ndarray, labels: np.ndarray, goal: Goal) -> float:
    """Return the lead over all other classes from which a row is to count as positive."""
    assert goal.positive is not None and goal.level is not None
    leads = logits[:, goal.positive] - np.delete(logits, goal.positive, axis=1).max(axis=1)
    is_positive = labels == goal.positive
    if goal.metric == "precision":
        # Of new rows, on average just the wanted share lies above this quantile.
        return float(np.quantile(leads[is_positive], 1 - goal.level, method="weibull")) - 1e-4
    order = np.argsort(-leads, kind="stable")
    leads, flagged = leads[order], np.arange(1, len(leads) + 1)
    # Picking the last place that is good enough favours luck. One more wrong row makes up for it.
    precisions = np.cumsum(is_positive[order]) / (flagged + (goal.level < 1))
    # A cut cannot fall between rows with equal scores.
    is_cut = np.append(leads[:-1] > leads[1:], True)
    precisions *= is_cut & (flagged >= min(_FEWEST_FLAGGED, is_positive.sum()))
    last = np.flatnonzero(precisions >= min(goal.level, precisions.max()))[-1]
    return float(leads[last : last + 2].mean()) - 1e-4 * (last + 1 == len(leads))

"""What simple models say of a run's test rows."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.special

from crn_keras.data.columns import MOST_ONE_HOT
from crn_keras.numerics.blocks import RowStore, blocks_of, subset
from crn_keras.numerics.decisions import Goal, decide
from crn_keras.numerics.svm import ConvergenceWarning, solve_svm
from crn_keras.numerics.validation import held_out_masks
from crn_keras.workflow.folds import Fold

_MOST_VALUES, _MOST_CALIBRATED = 2**26, 50_000
# With more rows for each feature, a linear model's scores on its own rows are as those on others.
_ROWS_A_FEATURE = 10

# Each row's class index, and its probability of each class.
Answers = tuple[np.ndarray, np.ndarray]


def baselines(
    training: Fold, test_x: RowStore, categories: Sequence[int], goal: Goal
) -> dict[str, Answers]:
    """Return the answers of the commonest class, and of a linear SVM that is set for the goal."""
    shares = np.bincount(training.labels, minlength=training.num_classes) / len(training.labels)
    same = np.broadcast_to(shares, (len(test_x), len(shares)))
    return {
        "majority_class": (np.full(len(test_x), shares.argmax()), same),
        "linear_svm": _linear(training, test_x, categories, goal),
    }


def _linear(training: Fold, test_x: RowStore, categories: Sequence[int], goal: Goal) -> Answers:
    """The last features hold codes of `categories`. Each common code gets a feature."""
    flat, test_flat = (rows.reshape(len(rows), -1) for rows in (training.x, test_x))
    numbers = flat.shape[1] - len(categories)
    width = numbers + sum(min(count, MOST_ONE_HOT) for count in categories)
    rows = slice(None, None, 1 + len(flat) * width // _MOST_VALUES)
    x, ids, common = subset(flat, rows), training.labels[rows], []
    for codes in x[:][:, numbers:].astype(int).T if categories else ():
        common.append(np.argsort(-np.bincount(codes), kind="stable")[:MOST_ONE_HOT])

    def expanded(block: np.ndarray) -> np.ndarray:
        hot = (block[:, [numbers + place]] == codes for place, codes in enumerate(common))
        return np.hstack([block[:, :numbers], *hot], dtype=np.float32)

    x = expanded(x[:]) if categories else x
    is_wide = len(x) < _ROWS_A_FEATURE * width
    masks = held_out_masks(ids, training.seed, 10, bonds=training.bonds.of(rows)) if is_wide else []
    held = masks[0] if masks else np.ones(len(x), bool)
    spread = x[:: 1 + len(x) // 2000].var(axis=0).sum() or 1.0
    effort: dict[str, Any] = {"C": 5 / spread, "tolerance": 0.05, "max_iterations": 30}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        counted = 1.0 - held if masks else None
        linear = solve_svm(x, ids, training.num_classes, sample_weight=counted, **effort)
    weights = linear.weights.astype(np.float32)

    def scores_of(blocks: Iterable[np.ndarray]) -> np.ndarray:
        found = np.concatenate([block @ weights + linear.intercepts for block in blocks])
        return np.hstack([-found, found]) if found.shape[1] == 1 else found

    # A sample is enough to calibrate on.
    held = np.flatnonzero(held)[:: 1 + held.sum() // _MOST_CALIBRATED]
    if goal.positive is not None and goal.positive not in ids[held]:
        goal = Goal()
    decision = decide(scores_of(blocks_of(subset(x, held))), ids[held], goal)
    found = scores_of(map(expanded, blocks_of(test_flat))) + decision.shifts
    logits = decision.sharpness * (found - decision.offsets)
    return found.argmax(axis=1), scipy.special.softmax(logits, axis=1)

import numpy as np
import pytest
import scipy.special
from sklearn import metrics

from crn_keras.numerics.decisions import Goal, decide, default_goal


def scored(rows, seed, apart=1.5, share=0.05):
    """Return scores as a margin loss gives them, the labels, and the true chance of class 1."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < share).astype(int)
    evidence = random.standard_normal(rows) + apart * y
    chance = scipy.special.expit(apart * evidence - apart**2 / 2 + scipy.special.logit(share))
    return np.outer(0.1 * evidence - 1, [-1, 1]), y, chance


FRESH, TRUTH, CHANCE = scored(100_000, 99)


def labels_for(goal, seed):
    return (FRESH + decide(*scored(4000, seed)[:2], goal).shifts).argmax(axis=1)


def test_recall_and_precision_are_borne_out_on_new_rows():
    recalls = [labels_for(Goal("precision", 1, 0.9), seed)[TRUTH == 1].mean() for seed in range(12)]
    assert np.mean(recalls) == pytest.approx(0.9, abs=0.015)
    precisions = [TRUTH[labels_for(Goal("recall", 1, 0.4), seed) == 1].mean() for seed in range(12)]
    assert np.mean(precisions) == pytest.approx(0.4, abs=0.025)


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("macro_f1", lambda *pair: metrics.f1_score(*pair, average="macro")),
    ],
)
def test_a_metric_comes_near_its_best_threshold(metric, score):
    labels = labels_for(Goal(metric), 0)
    best = max(score(TRUTH, cut < CHANCE) for cut in (0.03, 0.05, 0.1, 0.2, 0.3))
    assert Goal(metric).value(labels, TRUTH) == pytest.approx(score(TRUTH, labels))
    assert score(TRUTH, labels) > best - 0.01


def test_probabilities_stay_calibrated():
    sharpness, shifts, offsets = decide(*scored(4000, 0)[:2], Goal("precision", 1, 0.9))
    stated = scipy.special.softmax(sharpness * (FRESH + shifts - offsets), axis=1)[:, 1]
    assert np.abs(stated - CHANCE).mean() < 0.006


@pytest.mark.parametrize(
    ("apart", "share", "metric"),
    [(1.5, 0.05, "macro_f1"), (0.0, 0.5, "accuracy"), (6.0, 0.05, "accuracy")],
)
def test_the_default_goal(apart, share, metric):
    _, y, chance = scored(4000, 0, apart, share)
    assert default_goal(np.log([1 - chance + 1e-9, chance + 1e-9]).T, y).metric == metric

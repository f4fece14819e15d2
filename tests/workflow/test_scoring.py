import numpy as np
import pytest
import scipy.stats
from sklearn import metrics

from crn_keras.numerics.intervals import Blocks
from crn_keras.numerics.validation import Bonds
from crn_keras.workflow.scoring import ranking, scores


def answers(rows, classes, random):
    """Probabilities in few steps, so that many are tied."""
    truth = random.choice(classes, rows, p=np.arange(classes, 0, -1) / sum(range(classes + 1)))
    odds = random.integers(1, 6, (rows, classes)) + 2 * np.eye(classes)[truth]
    return truth, odds.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 4])
def test_figures_are_those_of_scikit_learn(classes):
    truth, predicted, shares = answers(500, classes, np.random.default_rng(0))
    positive, blocks = 1 if classes == 2 else None, Blocks(500, Bonds())
    found = scores(truth, predicted, shares, "abcd"[:classes], blocks, positive)
    ranked = (truth, shares[:, 1]) if positive else (np.eye(classes)[truth], shares)
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "log_loss": metrics.log_loss(truth, shares),
        "auc": metrics.roc_auc_score(*ranked),
        "average_precision": metrics.average_precision_score(*ranked),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    for name in ("recall", "precision"):
        each = getattr(metrics, f"{name}_score")(truth, predicted, average=None)
        assert [own[name] for own in found["classes"].values()] == pytest.approx(each)
    wilson = scipy.stats.binomtest(np.sum(truth == predicted), 500).proportion_ci(method="wilson")
    assert found["intervals"]["accuracy"] == pytest.approx(wilson)
    curves = ranking(truth, shares, blocks, positive)
    assert 1 - curves.false_alarm_curve.mean() == pytest.approx(found["auc"], abs=0.005)
    assert curves.precision_curve.mean() == pytest.approx(found["average_precision"], abs=0.005)


@pytest.mark.parametrize("copies", [1, 6])
def test_intervals_cover_the_truth_also_if_rows_come_in_groups(copies):
    random = np.random.default_rng(0)
    truth = scores(*answers(100_000, 2, random), "ab", Blocks(100_000, Bonds()), 1)
    groups, covered = np.arange(150).repeat(copies), []
    for _ in range(150):
        sample = (part[groups] for part in answers(150, 2, random))
        found = scores(*sample, "ab", Blocks(len(groups), Bonds(groups)), 1)["intervals"]
        covered.append([low <= truth[name] <= high for name, (low, high) in found.items()])
    assert np.mean(covered, axis=0).min() > 0.89 and np.mean(covered) < 0.98


def test_an_interval_over_time_reaches_where_a_decline_leads():
    times = np.arange(50_000)
    right = np.random.default_rng(0).random(len(times)) < 0.9 - 0.2 * times / len(times)
    blocks = Blocks(len(times), Bonds(times=times))
    low, high = blocks.around_share(blocks.means(right), len(times), is_count=True)
    assert 0.55 < low < 0.68 and 0.8 < high < 0.9

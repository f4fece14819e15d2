"""What real tables hold, and textbook ones do not."""

import numpy as np
import pandas as pd
import pytest

from crn_keras import workflow
from crn_keras.data import Examples
from crn_keras.models import CRN


def accuracy_of(table, labels, rows):
    examples = Examples(table, labels.astype(str).astype(object))
    model = workflow.fit_predictor(examples.take(np.arange(rows)))
    return workflow.evaluate(model, examples.take(np.arange(rows, len(labels))))["accuracy"]


def test_thousands_of_categories_are_used():
    shops = np.random.default_rng(0).integers(1500, size=7500)
    assert accuracy_of(pd.DataFrame({"shop": [f"s{n}" for n in shops]}), shops % 2, 6900) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_sentinels_heavy_tails_and_a_rare_class_do_no_harm(form):
    random = np.random.default_rng(0)
    usual = random.standard_normal((1200, 3))
    labels = np.where(usual[:, 2] > 2.3, 2, usual[:, 0] + usual[:, 1] > 0)
    x = np.column_stack([50 + usual[:, 0], np.exp(6 * usual[:, 1]), usual[:, 2]])
    x[:3, 0], x[3:6, 2] = 999_999, -1e15
    assert accuracy_of(form(x), labels, 800) > 0.95


@pytest.mark.slow
def test_a_plain_network_is_chosen_where_only_distances_matter(monkeypatch):
    """No single column tells the small clusters apart."""
    monkeypatch.setattr("crn_keras.numerics.validation._ENOUGH_ROWS", 160)
    random = np.random.default_rng(0)
    cluster = random.integers(60, size=400)
    x = random.standard_normal((60, 30))[cluster] + 0.6 * random.standard_normal((400, 30))
    examples = Examples(x, (cluster % 2).astype(str).astype(object))
    model = workflow.fit_predictor(examples, workflow.Settings(epochs=60, hidden_units=(64, 64)))
    assert type(model.classifier) is CRN

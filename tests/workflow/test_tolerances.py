"""Tolerances where the user meets them: raw cells, through the commands and the export."""

import io
import itertools
import json

import c_loader
import numpy as np
import pandas as pd
import pytest
from helpers import crn

from crn_keras import headroom, workflow
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.sklearn import CRNClassifier

PLANS = ["basic", "plus", "family"]
TOLERANCE = {"age": 2, "income": "5%", "joined": 3600, "plan": "any"}
FLAGS = [f"--tolerance={name}={amount}" for name, amount in TOLERANCE.items()]


def customers(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows).astype(float),
            "income": random.lognormal(10.5, 0.6, rows).round(2),
            "joined": 1.8e9 + random.integers(10**6, size=rows),
            "plan": random.choice(PLANS, rows),
            "region": random.choice(["north", "south"], rows),
        }
    )
    score = (table.age - 45) / 10 + 3 * np.log(table.income / 36_000) + (table.region == "north")
    score += 0.3 * (table.plan == "plus") + random.logistic(scale=0.2, size=rows)
    table.loc[::25, "age"] = np.nan
    return table, np.where(score > 0, "stays", "leaves")


NEW, NEW_LABELS = customers(300, 1)


@pytest.fixture(scope="module", params=["crn", "linear-svm"])
def run(request, tmp_path_factory):
    """A CRN is trained for the tolerance. The linear model is only asked afterwards."""
    folder, (table, labels) = tmp_path_factory.mktemp("tolerance"), customers(1000, 0)
    table.assign(label=labels).to_csv(folder / "table.csv", index=False)
    NEW.assign(label=NEW_LABELS).to_csv(folder / "new.csv", index=False)
    options = FLAGS if request.param == "crn" else ["--model=linear-svm", "--C=1"]
    assert crn("train", folder / "table.csv", "--out", folder / "run", *options) == 0
    flags = [] if request.param == "crn" else FLAGS
    assert crn("export", folder / "run", folder / "export", *flags) == 0
    return folder, flags


def served(version, table):
    return version.run({name: table[name].to_numpy() for name in table})


def test_no_move_within_the_served_headroom_changes_the_served_label(run):
    version = LoadedVersion(run[0] / "export/1")
    found, numbers = served(version, NEW), ["age", "income", "joined"]
    assert np.mean(found["headroom"] >= 1) > (0.05 if run[1] else 0.6)
    widths = np.column_stack([np.full(300, 2), 0.05 * NEW.income, np.full(300, 3600)])
    corners = np.array(list(itertools.product([-1, 1], repeat=3)))[:, None]
    moves = [*corners, *np.random.default_rng(0).uniform(-1, 1, (20, 300, 3))]

    def stands(share):
        kept = np.ones(300, bool)
        for move, plan in itertools.product(moves, [*PLANS, "unseen"]):
            moved = NEW.assign(plan=plan)
            moved[numbers] += share * move * widths * found["headroom"][:, None]
            kept &= served(version, moved)["label"] == found["label"]
        return kept[found["headroom"] > 0]

    assert stands(0.9999).all()
    assert stands(4).mean() < 0.5 or run[1]


def test_python_the_command_and_the_servers_loader_agree(run, capfd):
    folder, flags = run
    expected = headroom(workflow.open_run(folder / "run").model, NEW, TOLERANCE)
    capfd.readouterr()
    assert crn("predict", folder / "run", folder / "new.csv", *flags) == 0
    printed = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert list(printed) == ["label", "probability", "radius", "headroom", "row", "unfamiliar"]
    np.testing.assert_allclose(printed.headroom, expected, rtol=1e-4, atol=1e-4)
    if c_loader.AVAILABLE:
        cells = {name: NEW[name].to_numpy() for name in NEW}
        found = c_loader.run_in_c_loader(folder / "export/1", cells)["headroom"]
        assert (found <= expected).all() and np.median(expected - found) < 1e-2


def test_evaluation_sets_what_is_proven_beside_what_is_likely(run, capfd):
    folder, flags = run
    predictions = workflow.predict(workflow.open_run(folder / "run").model, NEW, TOLERANCE)
    right = np.array(["leaves", "stays"])[predictions.class_id] == NEW_LABELS
    capfd.readouterr()
    assert crn("evaluate", folder / "run", folder / "new.csv", "--json", *flags) == 0
    metrics = json.loads(capfd.readouterr().out)
    proven = metrics["accuracy_within_tolerance"]
    assert proven == pytest.approx(np.mean(right & (predictions.headroom >= 1)))
    assert proven < metrics["accuracy_under_attack"] < metrics["accuracy"]
    assert crn("evaluate", folder / "run", folder / "new.csv", *flags) == 0
    assert f"within tolerance, proven: {proven:.2%}" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("salary=5%", "no feature column 'salary'"),
        ("label=any", "no feature column 'label'"),
        ("plan=2", "'plan' holds categories"),
        ("AGE=any", "'age' holds numbers"),
        ("age=-2", "column 'age'"),
    ],
)
def test_a_bad_tolerance_is_named_before_any_work(run, flag, message, capfd):
    folder, flag = run[0], f"--tolerance={flag}"
    assert crn("train", folder / "table.csv", "--out", folder / "other", flag) == 1
    assert message in capfd.readouterr().err
    assert crn("predict", folder / "run", folder / "new.csv", flag) == 1
    printed = capfd.readouterr()
    assert message in printed.err and not printed.out


@pytest.mark.slow
def test_training_for_a_tolerance_proves_more_of_it_on_a_numeric_frame():
    table, labels = customers(600, 2)
    table, new = (rows[["age", "income"]].fillna(45) for rows in (table, NEW))
    tolerance, shares = {"age": 5, "income": "15%"}, []
    for options in ({"radius": 0}, {"tolerance": tolerance}):
        classifier = CRNClassifier(random_state=0, **options).fit(table, labels)
        shares.append(np.mean(classifier.headroom(new, tolerance) >= 1))
    assert shares[1] > shares[0] + 0.02
    np.testing.assert_array_equal(classifier.headroom(new), classifier.headroom(new, tolerance))

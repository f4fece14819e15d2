"""A fraud table with a known truth, through the commands and the server."""

import io
import json
import re

import c_loader
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from crn_keras import certify, workflow
from crn_keras.certification import minimum_norm_attack
from crn_keras.cli import csv_cells, main


def payments(rows, seed):
    """Fraud comes with high amounts and new accounts. The other columns say nothing."""
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < 0.08
    return pd.DataFrame(
        {
            "customer": [f"={row:05}A" if row == 1 else f"{row:05}" for row in range(rows)],
            "amount": (500 + 100 * (random.standard_normal(rows) + 1.5 * is_fraud)).round(2),
            "account": np.where(random.random(rows) < 0.1 + 0.3 * is_fraud, "new", "old"),
            "weight": random.normal(70, 9, rows).round(1),
            "shop": random.choice(["north", "south"], rows),
            "label": np.where(is_fraud, "fraud", "fine"),
        }
    )


FRESH = payments(4000, 1)


def crn(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    payments(3000, 0).to_csv(folder / "train.csv", index=False)
    goal = ["--positive=Fraud", "--recall=90%", "--epochs=10", "--ignore=customer"]
    assert crn("train", folder / "train.csv", *goal, "--out", folder / "run") == 0
    return folder


def predicted(folder, table, capfd, *options):
    table.to_csv(folder / "new.csv", index=False)
    capfd.readouterr()
    assert crn("predict", folder / "run", folder / "new.csv", *options) == 0
    out, err = capfd.readouterr()
    return pd.read_csv(io.StringIO(out), dtype={"customer": str}), err


def test_recall_probabilities_kept_cells_and_reasons(folder, capfd):
    options = ["--keep=Customer", "--keep=label", "--probabilities", "--reasons=2"]
    found, log = predicted(folder, FRESH, capfd, *options)
    assert "moved" not in log and found.unfamiliar.mean() < 0.002
    assert found.customer[:3].tolist() == ["00000", "'=00001A", "00002"]
    assert (found.label[found.input_label == "fraud"] == "fraud").mean() == pytest.approx(
        0.9, abs=0.06
    )
    flagged = found[found.label == "fraud"]
    assert (flagged.probability == flagged.probability_fraud).all()
    assert flagged.probability.mean() == pytest.approx(
        (flagged.input_label == "fraud").mean(), abs=0.03
    )
    assert (found.reason_1[FRESH.amount > 700] == "amount (high, for)").mean() > 0.95
    assert (found.reason_1[FRESH.amount < 380] == "amount (low, for)").mean() > 0.9
    new = found[(FRESH.account == "new") & (found.label == "fraud")]
    assert ((new.reason_1 == "account (for)") | (new.reason_2 == "account (for)")).mean() > 0.9


def test_the_radius_is_that_of_the_decision_that_is_served(folder, capfd):
    table = FRESH[:60].copy()
    table.loc[0, "amount"], table.loc[1, "shop"] = 50_000, "west"
    found, _ = predicted(folder, table, capfd, "--probabilities")
    assert np.flatnonzero(found.unfamiliar).tolist() == [0, 1]
    model = workflow.open_run(folder / "run").model
    radii, distances = certify(model, table).radius, minimum_norm_attack(model, table).distance
    assert (radii <= distances).all() and np.median(radii / distances) > 0.3
    if c_loader.AVAILABLE:
        inputs = {name: table[name].to_numpy() for name in model.encoder.fields()}
        served = c_loader.run_in_c_loader(folder / "run/serving/1", inputs)
        assert served["label"] == found.label.tolist()
        assert served["unfamiliar"] == found.unfamiliar.tolist()
        np.testing.assert_allclose(
            np.array(served["probabilities"])[:, 1], found.probability_fraud, atol=1e-5
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount": FRESH.amount / 100}, "'amount' has moved.*unit"),
        ({"weight": FRESH.weight * 2.2}, "'weight' has moved.*unit"),
        (
            {"weight": FRESH.weight.where(FRESH.index % 4 == 0)},
            "'weight' has moved: 75% .* missing",
        ),
        ({"shop": "N"}, "'shop' has moved.*never saw"),
    ],
)
def test_a_column_that_has_moved_is_named(change, message, folder, capfd):
    table = FRESH.assign(**change)[:200]
    logs = [predicted(folder, table, capfd)[1]]
    assert crn("evaluate", folder / "run", folder / "new.csv", "--json") == 0
    for log in [*logs, capfd.readouterr().err]:
        assert re.search(message, log) and log.count("has moved") == 1


def test_the_report_opens_with_a_verdict_agrees_with_the_figures_and_holds_no_row(folder):
    metrics = json.loads((folder / "run/metrics.json").read_text())
    page, examples = ((folder / f"run/{name}.html").read_text() for name in ("report", "examples"))
    assert re.findall("<h2>(.*)</h2>", page)[::6] == ["Verdict"] and "recall of 90.0%" in page
    fraud = metrics["classes"]["fraud"]
    assert f"finds {fraud['found']} of the {fraud['rows']} rows" in page
    assert f"AUC {metrics['auc']:.3f}" in page
    assert all(f">{share:.1%}<" in page for share in metrics["certified_accuracy"].values())
    assert list(metrics["column_importance"])[:2] == ["amount", "account"]
    amounts = re.findall(r"amount = (\d+\.\d\d)", examples)
    assert len(amounts) > 5 and not any(amount in page for amount in amounts)


@pytest.mark.parametrize("command", [["train"], ["tune", "--trials=2", "--folds=2"]])
def test_by_default_a_rare_class_is_found_and_a_log_gets_no_bars(command, tmp_path, capfd):
    table = payments(1500, 2).drop(columns="customer")
    table.to_csv(tmp_path / "a.csv", index=False)
    options = ["--model=r2svm", "--depth=1", "--out", tmp_path / "run"]
    assert crn(*command, tmp_path / "a.csv", *options) == 0
    out, log = capfd.readouterr()
    assert "set for macro F1" in log and "\r" not in log and "█" not in log
    assert re.search(r"AUC +0\.\d+ +0\.\d+ to 0\.\d+ +0\.500 +0\.\d+", out)
    labels = workflow.predict(workflow.open_run(tmp_path / "run").model, FRESH).class_id
    assert labels[FRESH.label == "fraud"].mean() > 0.25
    if search := json.loads((tmp_path / "run/run.json").read_text())["search"]:
        assert search["objective"] == "macro_f1"


def test_a_column_that_gives_the_label_away_and_repeated_test_rows_are_named(tmp_path, capfd):
    table = payments(600, 3)
    table["refund"] = table.amount.where(table.label == "fraud")
    table[:500].to_csv(tmp_path / "a.csv", index=False)
    table[470:].to_csv(tmp_path / "b.csv", index=False)
    options = ["--model=linear-svm", "--C=1", "--ignore=customer", "--test", tmp_path / "b.csv"]
    assert crn("train", tmp_path / "a.csv", *options, "--out", tmp_path / "run") == 0
    log = capfd.readouterr().err
    assert re.findall("Column '(.*)' alone", log) == ["refund"]
    assert "30 of the 130 test rows repeat" in log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recall=0.9"], "goes with"),
        (["--positive=fraud", "--recall=90"], "at most 1"),
        (["--positive=theft", "--precision=0.5"], "one of the classes"),
        (["--group=nobody"], "no column 'nobody'"),
        (["--group=shop", "--time=amount"], "does not apply"),
    ],
)
def test_settings_that_cannot_apply_are_refused(options, message, folder, tmp_path, capfd):
    given = [folder / "train.csv", "--ignore=customer", "--out", tmp_path / "run"]
    assert crn("train", *given, *options) == 1
    assert message in capfd.readouterr().err


def test_tf32_stays_off_while_another_thread_predicts(folder, capfd, monkeypatch):
    states, is_on = [], tf.config.experimental.tensor_float_32_execution_enabled
    write_rows = csv_cells.write_rows
    monkeypatch.setattr(csv_cells, "write_rows", lambda c: states.append(is_on()) or write_rows(c))
    predicted(folder, FRESH[:20], capfd, "--reasons", 1)
    assert states == [False, False]

import json
import subprocess
import sys
import time
from pathlib import Path

import keras_tuner
import numpy as np
import psutil
import pytest
from helpers import blobs

from crn_keras import workflow
from crn_keras.data import Examples, Splits
from crn_keras.workflow import Search, Settings
from crn_keras.workflow.fitting import DivergedError, Trainer

X, Y = blobs(150, spread=0.8)
QUICK = Settings(epochs=8, hidden_units=(8,))


def splits(test_scale=1, rows=120):
    labels = Y.astype(str).astype(object)
    return Splits(Examples(X[:rows], labels[:rows]), Examples(test_scale * X[120:], labels[120:]))


def tune(folder, data=None, settings=QUICK, **search):
    workflow.tune(
        data or splits(),
        folder / "run",
        settings=settings,
        search=Search(**{"folds": 2, **search}),
        overwrite=True,
    )
    return json.loads((folder / "run/run.json").read_text())


def stock_oracle(folder):
    """Return what a stock tuner finds in the search's folder."""
    where = {"directory": folder, "project_name": "run.search"}
    return keras_tuner.RandomSearch(lambda hp: None, "accuracy", **where).oracle


def test_default_first_then_resumed_whatever_the_test_rows_are(tmp_path):
    before = tune(tmp_path, trials=2, certified_at=0.5)["search"]["trials"]
    record = tune(tmp_path, splits(test_scale=50), trials=4, certified_at=0.5)
    trials = record["search"]["trials"]
    assert (len(trials), trials[:2]) == (4, before)
    default = json.loads((tmp_path / "run.search/search.json").read_text())["default"]["options"]
    for name in ("curve_units", "learning_rate"):
        assert trials[0]["values"][name] == default[name]
    winner = trials[record["search"]["winner"]]
    assert winner["metrics"]["certified_accuracy"] == max(
        t["metrics"]["certified_accuracy"] for t in trials
    )
    model = workflow.open_run(tmp_path / "run").model.classifier
    assert (model.hidden_units, model.learning_rate) == ((8,), winner["values"]["learning_rate"])
    assert (tmp_path / "run/report.html").read_text(encoding="utf-8").count("data:image/svg") == 5

    with pytest.raises(ValueError, match="other data"):
        tune(tmp_path, splits(rows=119), trials=4, certified_at=0.5)
    with pytest.raises(ValueError, match="other settings"):
        tune(tmp_path, trials=4)
    oracle = stock_oracle(tmp_path)
    assert len(oracle.trials) == 4
    assert oracle.get_best_trials()[0].score == winner["metrics"]["certified_accuracy"]


@pytest.mark.slow
def test_a_search_that_is_killed_while_it_writes_loses_no_finished_trial(tmp_path, monkeypatch):
    settings, writes, write_text = Settings(model="r2svm", depth=1), [], Path.write_text
    expected = tune(tmp_path / "unbroken", settings=settings, trials=3)["search"]["trials"]

    def cut_short(path, text, **options):
        if "run.search" in path.parts:
            writes.append(path)
            if len(writes) in (5, 12, 20):
                write_text(path, text[:20])
                raise KeyboardInterrupt
        return write_text(path, text, **options)

    monkeypatch.setattr(Path, "write_text", cut_short)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            tune(tmp_path, settings=settings, trials=3)
    found = tune(tmp_path, settings=settings, trials=3)["search"]["trials"]
    assert [trial["values"] for trial in found] == [trial["values"] for trial in expected]


def test_a_damaged_search_is_named(tmp_path):
    settings = Settings(model="r2svm", depth=1, C=1.0)
    tune(tmp_path, settings=settings, trials=1)
    for file in ("oracle.json", "trial_0/trial.json", "search.json"):
        (tmp_path / "run.search" / file).write_text("{}")
        with pytest.raises(ValueError, match=r"run\.search' is damaged"):
            tune(tmp_path, settings=settings, trials=2)


def test_someone_elses_folder_is_not_taken_for_a_search(tmp_path):
    (tmp_path / "run.search").mkdir()
    (tmp_path / "run.search/oracle.json").write_text("mine")
    with pytest.raises(ValueError, match="is not a search"):
        tune(tmp_path, trials=1)
    assert (tmp_path / "run.search/oracle.json").read_text() == "mine"


@pytest.mark.slow
def test_an_r2svm_is_cut_at_its_best_depth(tmp_path):
    search = tune(tmp_path, settings=Settings(model="r2svm"), trials=3)["search"]
    depth = search["trials"][search["winner"]]["metrics"]["depth"]
    assert workflow.open_run(tmp_path / "run").model.classifier.plan["depth"] == depth


@pytest.mark.slow
def test_when_time_is_up_the_default_still_runs(tmp_path):
    assert len(tune(tmp_path, minutes=1e-6)["search"]["trials"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("failures", [4, 5])
def test_failed_trials_end_a_search_only_if_all_fail(failures, tmp_path, monkeypatch):
    fit, calls = Trainer.fit, []

    def diverging(self, preset, fold, **options):
        if not self.backup and len(calls) < failures:
            calls.append(preset)
            if len(calls) > 1:
                raise DivergedError("As the first has.")
            wild = {"learning_rate": 1e38}
            preset = preset._replace(options=preset.options | wild)
        return fit(self, preset, fold, **options)

    monkeypatch.setattr(Trainer, "fit", diverging)
    if failures == 5:
        with pytest.raises(ValueError, match=r"All 5 trials failed.*diverged"):
            tune(tmp_path, trials=5)
        assert not (tmp_path / "run").exists()
    else:
        assert tune(tmp_path, trials=5)["search"]["winner"] == 4


@pytest.mark.slow
def test_workers_stay_on_loopback_and_one_can_be_killed(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y)
    command = [
        sys.executable,
        "-m",
        "crn_keras",
        "tune",
        "a.npz",
        "--out=run",
        "--trials=5",
        "--workers=2",
    ]
    with subprocess.Popen(
        [*command, "--epochs=16", "--hidden-units=8", "--folds=2"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as chief:
        next(line for line in chief.stderr if line.startswith("Trial"))
        process = psutil.Process(chief.pid)
        workers = [child for child in process.children() if "cli.worker" in str(child.cmdline())]
        listening = {
            c.laddr.ip
            for p in (process, *workers)
            for c in p.net_connections()
            if c.status == "LISTEN"
        }
        time.sleep(0.1)
        workers[0].kill()
        log = chief.stderr.read()
    assert chief.returncode == 0, log
    assert len(workers) == 2
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert "starting another" in log
    assert [trial.status for trial in stock_oracle(tmp_path).trials.values()] == ["COMPLETED"] * 5

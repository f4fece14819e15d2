"""Retraining loses nothing, and leaves one whole run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import blobs, crn

from crn_keras import workflow
from crn_keras.export.loaded_version import LoadedVersion, versions_in
from crn_keras.workflow import run_folder

QUICK = workflow.Settings(model="linear-svm", C=1.0)
X, Y = blobs(60)
TABLE = pd.DataFrame({"Age Years": X[:, 0], "kind": np.resize(["p", "q"], 60), "label": Y})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workflow.train(TABLE, folder := tmp_path_factory.mktemp("trained") / "run", settings=QUICK)
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_retraining_keeps_every_version_and_file_and_adds_a_higher_one(run):
    shutil.copytree(run / "serving/1", run / "serving/7")
    (run / "serving/notes.txt").write_text("mine")
    before, place = files_in(run / "serving"), (run.stat().st_ino, (run / "serving").stat().st_ino)
    workflow.train((X, Y), run, settings=QUICK, overwrite=True)
    assert before.items() <= files_in(run / "serving").items()
    assert (run.stat().st_ino, (run / "serving").stat().st_ino) == place
    assert sorted(versions_in(run / "serving")) == [1, 7, 8]
    served = LoadedVersion(run / "serving/8").run({"features": X})["scores"]
    np.testing.assert_allclose(served, workflow.open_run(run).model(X), atol=1e-5)
    assert not [*run.glob(".*"), *run.parent.glob("*.resume")]


@pytest.mark.parametrize("record", ['{"job": 7}', '{"format_version": 1}', "3", "not JSON"])
def test_another_tools_record_is_not_a_run(record, tmp_path):
    (tmp_path / "run.json").write_text(record)
    with pytest.raises(ValueError, match="is not a run"):
        workflow.train((X, Y), tmp_path, settings=QUICK, overwrite=True)
    assert files_in(tmp_path) == {tmp_path / "run.json": record.encode()}


def test_a_second_command_is_refused_while_the_first_runs(run, capsys):
    before = files_in(run)
    with run_folder.claimed(run, overwrite=True):
        for _ in range(2):
            assert crn("train", "iris", "--out", run, "--overwrite") == 1
            assert "Another command" in capsys.readouterr().err
    assert files_in(run) == before


class Killed(BaseException):
    pass


def publish(run, name):
    with run_folder.claimed(run, True), run_folder.new_run(run, True, lambda base: None) as staging:
        (staging / run_folder.MODEL).write_text(name)
        run_folder.write_record(staging, layout={"label": name, "columns": []})


@pytest.mark.parametrize("renames", range(3))
def test_a_replacement_that_is_cut_short_leaves_one_whole_run(renames, tmp_path, monkeypatch):
    publish(run := tmp_path / "run", "old")
    allowed = iter(range(renames))

    def until_killed(move):
        def moving(source, target):
            if next(allowed, None) is None:
                raise Killed
            return move(source, target)

        return moving

    with monkeypatch.context() as patched, pytest.raises(Killed):
        for name in ("rename", "replace"):
            patched.setattr(Path, name, until_killed(getattr(Path, name)))
        publish(run, "new")
    monkeypatch.setattr(run_folder, "load_model", Path.read_text)
    expected, (model, layout) = "new" if renames else "old", workflow.open_run(run)
    assert model == layout.label == expected
    with run_folder.claimed(run, overwrite=True):
        assert (run / run_folder.MODEL).read_text() == expected
        assert json.loads((run / run_folder.RECORD).read_text())["layout"]["label"] == expected


def test_a_run_that_0_1_0_had_moved_aside_comes_back(run):
    before = files_in(run)
    run.rename(run.with_name(".run.replaced"))
    with run_folder.claimed(run, overwrite=True):
        assert files_in(run) == before


def test_an_empty_disk_is_filled_where_it_is(tmp_path):
    (tmp_path / "disk/lost+found").mkdir(parents=True)
    place = (tmp_path / "disk").stat().st_ino
    publish(tmp_path / "disk", "first")
    assert (tmp_path / "disk").stat().st_ino == place
    assert sorted(path.name for path in (tmp_path / "disk").iterdir()) == [
        "lost+found",
        "model.keras",
        "run.json",
    ]


def test_a_place_that_cannot_take_the_export_is_refused_before_training(run):
    shutil.rmtree(run / "serving")
    (run / "serving").write_text("mine")
    with pytest.raises(ValueError, match="not a writable folder"):
        run_folder.check_destination(run, overwrite=True)


def test_a_full_disk_during_the_export_gets_one_line(run, monkeypatch, capsys):
    def full_disk(*_, **__):
        raise tf.errors.ResourceExhaustedError(None, None, "variables; No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", full_disk)
    before = files_in(run)
    assert crn("export", run, run / "serving") == 1
    assert capsys.readouterr().err.endswith("No space left on device\n")
    assert files_in(run) == before


def test_a_runs_model_exports_as_any_keras_model_does(run, tmp_path):
    model = workflow.open_run(run).model
    model.export(tmp_path / "saved")
    served = LoadedVersion(tmp_path / "saved").run(
        {name: TABLE[name] for name in TABLE.columns[:2]}
    )
    np.testing.assert_allclose(*served.values(), model(TABLE), atol=1e-5)

import errno
import logging
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs

from crn_keras import data, workflow
from crn_keras.cli import main
from crn_keras.models import R2SVM, linear_svm
from crn_keras.plumbing import files

X, Y = blobs(31_000, 6, spread=1.0)


@pytest.mark.slow
def test_a_killed_command_goes_on_to_the_same_model(tmp_path, capsys):
    np.savez(source := tmp_path / "d.npz", x_train=X, y_train=Y, x_test=X[:99], y_test=Y[:99])
    options = ["--epochs=8", "--hidden-units=16", "--radius=0.5"]
    arguments = ["train", str(source), f"--out={tmp_path / 'run'}", *options]
    with subprocess.Popen([sys.executable, "-m", "crn_keras", *arguments]) as process:
        while not any(tmp_path.glob("run.resume/fit-*")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "run").exists()
    assert main(arguments) == 0
    logging.getLogger("crn_keras").handlers.clear()
    assert "Resuming after epoch" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.npz", "run"]
    settings = workflow.Settings(epochs=8, hidden_units=(16,), radius=0.5)
    unbroken = workflow.fit_predictor(data.load(source).train, settings)
    resumed = workflow.open_run(tmp_path / "run").model
    np.testing.assert_allclose(resumed(X[:500]), unbroken(X[:500]), atol=1e-5)


@pytest.fixture
def solves(monkeypatch):
    calls, solve_svm = [], linear_svm.solve_svm
    monkeypatch.setattr(
        linear_svm, "solve_svm", lambda *a, **k: calls.append(1) or solve_svm(*a, **k)
    )
    return calls


def test_a_stack_solves_only_the_layers_that_it_lacks(solves, tmp_path):
    def fit(depth, x=X[:600], y=Y[:600], C=1.0, **options):
        solves.clear()
        model = R2SVM(3, depth=depth, C=C, width=32, gain=1.0, seed=0)
        model.fit(x, y, backup_dir=tmp_path, verbose=0, **options)
        return len(solves), model(X[:50]).numpy()

    assert fit(2)[0] == 2
    (first, expected), (second, found) = fit(5), fit(5)
    assert (first, second) == (3, 0)
    np.testing.assert_array_equal(found, expected)
    changes = [{"C": 2.0}, {"y": Y[1:601]}, {"x": X[:600][::-1]}, {"class_weight": {0: 2.0}}]
    assert [fit(1, **change)[0] for change in changes] == [1] * 4


def test_a_full_disk_costs_no_finished_work(solves, tmp_path, monkeypatch):
    source, out = (X[:400], Y[:400]), tmp_path / "run"
    workflow.train(source, out, settings=workflow.Settings(model="linear-svm", C=1.0))
    before = (out / "model.keras").read_bytes()
    options = {"settings": workflow.Settings(model="r2svm", C=1.0, depth=2), "overwrite": True}
    flushes, fsync = [], files.os.fsync

    def fail_from(count):
        def flush(descriptor):
            flushes.append(1)
            if len(flushes) >= count or "model" in str(Path(f"/dev/fd/{descriptor}").resolve()):
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(files.os, "fsync", flush)
        with pytest.raises(OSError, match="No space"):
            workflow.train(source, out, **options)
        assert (out / "model.keras").read_bytes() == before

    fail_from(4)
    assert len(list(tmp_path.glob("run.resume/*"))) == 3
    fail_from(10**6)
    monkeypatch.setattr(files.os, "fsync", fsync)
    solves.clear()
    workflow.train(source, out, **options)
    assert not solves
    assert isinstance(workflow.open_run(out).model.classifier, R2SVM)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

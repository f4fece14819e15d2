import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs

from crn_keras import workflow
from crn_keras.cli import main

SCRIPT = Path(__file__).with_name("replicas.py")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(SCRIPT.parents[1])}
# Workers listen on every interface, so they get a network that has only its own loopback.
NAMESPACE = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
LOOPBACK_UP = (
    "import fcntl, socket, struct;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
)
needs_namespace = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*NAMESPACE, "true"]).returncode != 0,
    reason="needs Linux network namespaces",
)


def run_two_workers(folder, *commands):
    """Run Python commands in turn on two workers, each in a working directory of its own."""
    lines = [shlex.join([sys.executable, "-c", LOOPBACK_UP])]
    for number, command in enumerate(commands):
        cluster = {"worker": [f"127.0.0.1:{2222 + 2 * number + index}" for index in range(2)]}
        for index in range(2):
            (folder / str(index)).mkdir(exist_ok=True)
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            words = ["env", "-C", str(index), f"TF_CONFIG={config}", sys.executable, *command]
            lines.append(f"{shlex.join(map(str, words))} & worker{index}=$!")
        lines += ["wait -n", "wait $worker0", "wait $worker1"]
    script = [*NAMESPACE, "bash", "-ec", "\n".join(lines)]
    done = subprocess.run(
        script, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


@pytest.fixture(scope="module")
def alone():
    specification = importlib.util.spec_from_file_location("replicas", SCRIPT)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    return module.train(tf.distribute.get_strategy())


def assert_as_alone(workers, alone):
    for name, expected in alone.items():
        if name.endswith("kernels"):
            first, second = np.vstack([worker[name] for worker in workers])
            np.testing.assert_array_equal(first, second)
        tolerance = 0.02 if name.startswith(("stack", "hinge")) else 2e-3
        for worker in workers:
            found = worker[name]
            expected = np.broadcast_to(expected, found.shape)
            np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=name)


@pytest.mark.slow
def test_two_devices_train_as_one_does(alone, tmp_path):
    command = [sys.executable, SCRIPT, "mirrored", tmp_path / "found.npz"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert_as_alone([np.load(tmp_path / "found.npz")], alone)


@needs_namespace
@pytest.mark.slow
def test_two_workers_train_as_one_does(alone, tmp_path):
    run_two_workers(tmp_path, [SCRIPT, "workers", "found.npz"])
    assert_as_alone([np.load(tmp_path / index / "found.npz") for index in "01"], alone)


@pytest.mark.slow
@needs_namespace
@pytest.mark.parametrize(
    "options", [{"radius": 2.0, "epochs": 2}, {"model": "r2svm", "C": 0.1, "depth": 2}], ids=str
)
def test_the_command_trains_on_a_cluster_and_only_the_chief_writes(options, tmp_path):
    x, y = blobs(12_800, 8, spread=1.0)
    np.savez(source := tmp_path / "data.npz", x_train=x, y_train=y, x_test=x[:99], y_test=y[:99])
    flags = [f"--{name}={value}" for name, value in options.items()]
    done = run_two_workers(tmp_path, ["-m", "crn_keras", "train", source, "--out=run", *flags])
    assert done.stdout.count("Wrote run") == 1
    assert [path.name for path in tmp_path.glob("[01]/*")] == ["run"]
    expected = workflow.fit_predictor(
        workflow.training.data.load(source).train, workflow.Settings(**options)
    )
    found = workflow.open_run(tmp_path / "0" / "run").model
    np.testing.assert_allclose(found(x[:500]), expected(x[:500]), atol=0.1)


@pytest.mark.parametrize("config", ["{", '{"cluster": {"worker": ["a:1"]}}', '{"cluster": 3}'])
def test_a_bad_cluster_is_named(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", config)
    assert main(["train", "iris", "--out", str(tmp_path / "run")]) == 1
    assert "Expected TF_CONFIG" in capsys.readouterr().err

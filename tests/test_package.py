import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from helpers import run_python

import crn_keras

SCRIPT = Path(sys.executable).with_name("crn")


@pytest.mark.parametrize("command", [[SCRIPT], ["-m", "crn_keras"]], ids=["script", "module"])
def test_help_loads_neither_keras_nor_tensorflow(command, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = subprocess.run([sys.executable, *command, "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage: crn" in done.stdout
    assert "crn_keras.cli.parser" in imported
    assert not {"keras", "tensorflow", "numpy"} & imported


def test_importing_the_package_registers_every_class_that_can_be_saved():
    code = "import crn_keras, json, keras; print(json.dumps([*keras.saving.get_custom_objects()]))"
    for module in pkgutil.walk_packages(crn_keras.__path__, "crn_keras."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    ours = {name for name in keras.saving.get_custom_objects() if name.startswith("crn_keras>")}
    assert len(ours) > 20
    assert ours <= set(json.loads(run_python(code)))

"""Exporting a model that lives on JAX or PyTorch, whose own exports a stock server cannot run."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from crn_keras.export.verification import ExportError

_PROGRAM = """
import json, sys
import crn_keras, keras
function, file, folder, options = json.load(sys.stdin)
model = keras.saving.load_model(file, compile=False)
print(getattr(crn_keras.export, function)(model, folder, **options).name)
"""


def export_on_tensorflow(
    function: str,
    model: keras.Model,
    folder: str | os.PathLike,
    class_names: Sequence[str] | None,
    tolerance: Any,
) -> Path:
    """Run that function of `crn_keras.export` in a new process, since a process has one backend."""
    names = None if class_names is None else list(map(str, class_names))
    with tempfile.TemporaryDirectory() as scratch:
        model.save(file := f"{scratch}/model.keras")
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            input=json.dumps(
                [function, file, os.fspath(folder), {"class_names": names, "tolerance": tolerance}]
            ),
            env={**os.environ, "KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        causes = [line for line in done.stderr.splitlines() if "Error: " in line] or [done.stderr]
        raise ExportError(f"The export on the TensorFlow backend failed. {causes[-1][:1000]}")
    return Path(folder) / done.stdout.split()[-1]

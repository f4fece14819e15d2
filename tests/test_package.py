import importlib

import keras
from helpers import run_python

from crn_keras._saving import SAVED_CLASSES


def test_import_and_help_load_neither_keras_nor_tensorflow():
    code = """
import contextlib, sys, crn_keras, crn_keras.cli
with contextlib.suppress(SystemExit):
    crn_keras.cli.main(["--help"])
print({"keras", "tensorflow", "numpy"} & set(sys.modules))
"""
    assert run_python(code).endswith("set()\n")


def test_every_registered_class_is_announced():
    announced = set()
    for module, names in SAVED_CLASSES.items():
        announced |= {
            getattr(importlib.import_module(f"crn_keras.{module}"), name) for name in names
        }
    registry = keras.saving.get_custom_objects()
    assert {value for key, value in registry.items() if key.startswith("crn_keras>")} == announced

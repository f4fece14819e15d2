"""An exported version, run as TF Serving runs it: in graph mode, through its signature."""

import logging
from pathlib import Path

import numpy as np
import tensorflow as tf

SIGNATURE = "serving_default"


def version_numbers(base: Path) -> list[int]:
    """Return the versions in a model's folder, lowest first."""
    names = (child.name for child in base.iterdir())
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


class LoadedVersion:
    """A SavedModel in a session of its own.

    `tf.saved_model.load` would hide faults that stop a server, such as an untracked variable.
    """

    def __init__(self, folder: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        tf.get_logger().addFilter(_is_not_about_the_loader)
        self.meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))

    def run(self, inputs: dict[str, np.ndarray], name: str = SIGNATURE) -> dict[str, np.ndarray]:
        signature = self.meta_graph.signature_def[name]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return self._session.run({key: out.name for key, out in signature.outputs.items()}, feeds)


def _is_not_about_the_loader(record: logging.LogRecord) -> bool:
    """TensorFlow calls the server's way of loading deprecated, which users cannot change."""
    return __file__ not in record.getMessage()

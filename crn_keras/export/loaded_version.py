"""An exported version, run as TF Serving runs it: in graph mode, through its signature."""

import logging
from pathlib import Path

import numpy as np
import tensorflow as tf

SIGNATURE = "serving_default"


def versions_in(base: Path) -> dict[int, Path]:
    """Return the versions in a model's folder. Their names may have leading zeros."""
    children = sorted(base.iterdir())
    return {int(c.name): c for c in children if c.name.isascii() and c.name.isdigit()}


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

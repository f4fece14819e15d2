"""An exported version, run as TF Serving runs it: in graph mode, through its signature."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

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
        self.meta_graph = SavedModelLoader(str(folder)).load(self._session, ["serve"])

    def run(self, inputs: dict[str, np.ndarray], name: str = SIGNATURE) -> dict[str, np.ndarray]:
        signature = self.meta_graph.signature_def[name]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return self._session.run({key: out.name for key, out in signature.outputs.items()}, feeds)

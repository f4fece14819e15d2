"""The folder from which an interrupted run goes on."""

import contextlib
import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np

from crn_keras import __version__
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.numerics.placement import ALONE, Placement
from crn_keras.plumbing.files import UNFINISHED, new_file

logger = logging.getLogger(__name__)


def digest_of(x: RowStore, labels: np.ndarray) -> str:
    digest = hashlib.sha256()
    for block in blocks_of(x):
        digest.update(np.ascontiguousarray(block).data)
    digest.update(f"{x.shape} {labels.tolist()}".encode())
    return digest.hexdigest()


class Backup:
    """Finished epochs and solves, in files named after everything that decided them.

    So other data or settings find nothing to go on from, and start afresh.

    Args:
        folder: Where the chief keeps them.
        identity: What all fits depend on beside their rows, such as the seed.
        placement: The workers.
    """

    def __init__(self, folder: Path, identity: object, placement: Placement = ALONE) -> None:
        self.folder, self.identity, self.placement = folder, identity, placement

    def keeper(
        self, way: object, x: RowStore, labels: np.ndarray, curves: dict, others: list
    ) -> EpochKeeper:
        """Return the callback for one way to train on these rows. It keeps `others` too."""
        identity = (__version__, self.identity, way, digest_of(x, labels))
        name = hashlib.sha256(repr(identity).encode()).hexdigest()
        return EpochKeeper(self.folder / f"fit-{name[:32]}.npz", curves, others, self.placement)

    def remove(self) -> None:
        """Delete the folder, but nothing that someone else put there."""
        for pattern in ("fit-*.npz", "solve-*.npy"):
            for path in self.folder.glob(pattern):
                path.unlink()
        for path in self.folder.glob(f"{UNFINISHED}*"):
            shutil.rmtree(path)
        with contextlib.suppress(OSError):
            self.folder.rmdir()


class EpochKeeper(keras.callbacks.Callback):
    """Writes the weights, the optimizer's state and the curves after each epoch, and restores them.

    Keras's `BackupAndRestore` writes its two files in place, and on every worker.

    Attributes:
        epochs_done: The `initial_epoch` for `fit`.
    """

    def __init__(
        self, path: Path, curves: dict[str, list], others: list, placement: Placement
    ) -> None:
        super().__init__()
        self.path, self.curves, self.others, self.placement = path, curves, others, placement
        done = 0
        if not placement.worker and path.exists():
            with np.load(path) as stored:
                done = int(stored["epochs_done"])
                curves.update(json.loads(str(stored["curves"])))
        self.epochs_done = int(placement.total(done))

    def _state(self) -> list[keras.Variable]:
        # Not `weights`, which leave out the state of random layers.
        model = self.model
        return [
            *model.trainable_variables,
            *model.non_trainable_variables,
            *model.optimizer.variables,
            *self.others,
        ]

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.epochs_done:
            return
        logger.info("Resuming after epoch %d of %d", self.epochs_done, self.params["epochs"])
        stored = {} if self.placement.worker else dict(np.load(self.path))
        for number, variable in enumerate(self._state()):
            value = variable.numpy() if self.placement.worker else stored[f"arr_{number}"]
            variable.assign(self.placement.from_chief(value))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        values = [variable.numpy() for variable in self._state()]
        if not self.placement.worker:
            with new_file(self.path) as staged:
                np.savez(staged, *values, epochs_done=epoch + 1, curves=json.dumps(self.curves))

"""The features that a preset's classifier takes, computed once and kept."""

import hashlib
import logging
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras import data, zoo
from crn_keras.data.labels import class_names_of
from crn_keras.feeding.labels import positions_of
from crn_keras.numerics.blocks import RowStore, as_rows, save_rows
from crn_keras.plumbing.files import new_file
from crn_keras.reproduce.datasets import Split
from crn_keras.workflow.backup import digest_of

logger = logging.getLogger(__name__)

_MOST_BYTES_HELD = 2**32


class Features(NamedTuple):
    """Rows to train on and rows to measure on, with class indices."""

    x: RowStore
    y: np.ndarray
    x_test: RowStore
    y_test: np.ndarray
    num_classes: int
    recordings: np.ndarray | None


class FeatureStore:
    """The features of one training and one test split, in `.npy` files named after their source.

    Attributes:
        digest: Stands for the content of both splits.
    """

    def __init__(self, folder: Path, train: Split, test: Split) -> None:
        self.folder, self.splits = folder, (train.examples, test.examples)
        self.recordings = test.recordings
        self.class_names = class_names_of(train.examples.labels)
        self.labels = [positions_of(split.labels, self.class_names) for split in self.splits]
        contents = (_comparable(split.x) for split in self.splits)
        self.digest = " ".join(map(digest_of, contents, self.labels, strict=True))
        self._last: tuple[Any, Any] = (None, None)

    def features(self, backbone: str | None, coder: dict[str, Any] | None) -> Features:
        policy = backbone and keras.config.dtype_policy().name
        name = hashlib.sha256(repr((self.digest, backbone, policy, coder)).encode()).hexdigest()
        if self._last[0] != name:
            self._last = (None, None)
            paths = [self.folder / f"features-{name[:24]}-{part}.npy" for part in ("train", "test")]
            if not all(path.exists() for path in paths):
                self._compute(paths, backbone, coder)
            self._last = (name, [_load(path) for path in paths])
        (x, x_test), (y, y_test) = self._last[1], self.labels
        return Features(x, y, x_test, y_test, len(self.class_names), self.recordings)

    def _compute(self, paths: list[Path], backbone: str | None, coder: Any) -> None:
        logger.info("Computing features")
        x = self.splits[0].x
        if coder:
            layer = zoo.make_coder(coder, seed=0)
            layer.adapt(x)
            encode = layer.encode
        else:
            encode = data.encoder_for(x, backbone=backbone, labels=self.labels[0]).stored_features
        for path, split in zip(paths, self.splits, strict=True):
            with new_file(path) as staged:
                save_rows(staged, encode(split.x))


def _comparable(x: RowStore) -> RowStore:
    """Return numbers that change with the content of the rows, also if those are image files."""
    if x.dtype != object:
        return x
    contents = (item if isinstance(item, bytes) else item.read_bytes() for item in x)
    return np.array([list(hashlib.sha256(content).digest()) for content in contents], np.uint8)


def _load(path: Path) -> RowStore:
    return as_rows(np.load(path, "r" if path.stat().st_size > _MOST_BYTES_HELD else None))

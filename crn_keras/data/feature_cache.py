"""Backbone features on disk, found by the content of the image and of the network."""

import hashlib
import sqlite3
from typing import Any

import keras
import numpy as np

from crn_keras.plumbing.files import cache_folder


class FeatureCache:
    """One SQLite file for each network. Every `store` is a transaction, so a kill loses one batch.

    Args:
        description: Whatever decides the features besides the network's weights.
        network: The network.
    """

    def __init__(self, description: str, network: keras.Model) -> None:
        digest = hashlib.sha256(f"{description} {network.output.dtype}".encode())
        for weight in network.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        self._database = sqlite3.connect(
            cache_folder() / f"features-{digest.hexdigest()[:32]}.sqlite", timeout=60
        )
        self._database.execute(
            "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)"
        )

    def __enter__(self) -> FeatureCache:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._database.close()

    def missing(self, images: np.ndarray) -> np.ndarray:
        return np.array([self._find(image) is None for image in images])

    def fetch(self, images: np.ndarray) -> np.ndarray:
        return np.stack([np.frombuffer(self._find(image)[0], np.float32) for image in images])

    def store(self, images: np.ndarray, features: np.ndarray) -> None:
        rows = [
            (_key(i), f.astype(np.float32).tobytes()) for i, f in zip(images, features, strict=True)
        ]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    def _find(self, image: Any) -> Any:
        return self._database.execute(
            "SELECT value FROM features WHERE key = ?", (_key(image),)
        ).fetchone()


def _key(image: bytes | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        image = f"{image.dtype}{image.shape}".encode() + image.tobytes()
    return hashlib.sha256(image).digest()

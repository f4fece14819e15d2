"""Synthetic rows of any size."""

import contextlib
import tempfile

import numpy as np
from common import SCRATCH

BLOCK_ROWS, LATENT_WIDTH = 10_000, 429


def coded_clusters(rows, width, classes, seed=0):
    """Yield blocks of overlapping clusters, threshold-coded as speech frames are."""
    fixed, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = 3 * fixed.standard_normal((classes, LATENT_WIDTH), np.float32) / LATENT_WIDTH**0.5
    codes = fixed.standard_normal((LATENT_WIDTH, width), np.float32) / LATENT_WIDTH**0.5
    for _ in range(rows // BLOCK_ROWS):
        y = random.integers(classes, size=BLOCK_ROWS)
        latent = centres[y] + random.standard_normal((BLOCK_ROWS, LATENT_WIDTH), np.float32)
        yield np.maximum(latent @ codes - 0.25, 0), y


@contextlib.contextmanager
def on_disk(rows, width, classes):
    """Yield memory-mapped features, and their labels."""
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=SCRATCH) as file:
        labels = []
        for x, y in coded_clusters(rows, width, classes):
            file.write(x.data)
            labels.append(y)
        file.flush()
        yield np.memmap(file, np.float32, "r", shape=(rows, width)), np.concatenate(labels)


def in_memory(rows, width, classes, seed=0):
    return tuple(map(np.concatenate, zip(*coded_clusters(rows, width, classes, seed), strict=True)))

"""Small data and independent answers that many tests share."""

import subprocess
import sys

import numpy as np
from keras.ops import convert_to_numpy as as_array

from crn_keras.cli import main


def blobs(rows=240, features=6, classes=3, spread=3.0, seed=0):
    """Return Gaussian clusters. The centres do not depend on the seed."""
    centres = spread * np.random.default_rng(99).standard_normal((classes, features))
    y = np.arange(rows) % classes
    noise = np.random.default_rng(seed).standard_normal((rows, features))
    return (centres[y] + noise).astype(np.float32), y


def spirals(rows=1000, seed=0):
    random = np.random.default_rng(seed)
    y, turn = np.arange(rows) % 2, 1 + 3.5 * np.pi * np.sqrt(random.random(rows))
    x = turn[:, None] * np.column_stack([np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)])
    return x + 0.15 * random.standard_normal(x.shape), y


def as_float64(tensor):
    return as_array(tensor).astype(np.float64)


def spectral_norm(matrix):
    return np.linalg.norm(as_float64(matrix), 2)


def svd_clip(matrix):
    left, values, right = np.linalg.svd(as_float64(matrix), full_matrices=False)
    return (left * np.minimum(values, 1)) @ right


def largest_hidden_norm(model):
    return max(spectral_norm(weight.numpy()) for weight in model.weights if weight.constraint)


def accuracy(model, x, y):
    return np.mean(as_float64(model(x)).argmax(axis=1) == y)


def crn(*arguments):
    return main(list(map(str, arguments)))


def run_python(code, *arguments):
    """Run code in a new process, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout

"""What every contestant in `benchmarks/training.py` shares. It needs NumPy alone."""

import argparse

import numpy as np

WIDTHS = (784, 512, 256, 10)
BATCH_SIZE = 256


def read_task():
    """Return the command's settings and the arrays that the driver prepared."""
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--setting", type=float, required=True, help="temperature or radius")
    parser.add_argument("--epochs", type=int, required=True)
    settings = parser.parse_args()
    return settings, dict(np.load(settings.data))


def write_result(settings, seconds, scores, kernels):
    """Store test scores and the effective kernels, inputs by outputs, with the head last."""
    np.savez(settings.out, *kernels, seconds=seconds, scores=scores)

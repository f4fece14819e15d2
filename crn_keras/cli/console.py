"""What the commands share: a quiet start, and the summary of a model's figures."""

import logging
import os
import sys
from typing import Any


def start_tensorflow() -> None:
    """Load TensorFlow without its start-up messages, which no setting of its own turns off."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        import tensorflow as tf

        tf.zeros(1) + 1
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


def print_metrics(metrics: dict[str, Any]) -> None:
    print(f"Clean accuracy: {metrics['accuracy']:.2%} on {metrics['rows']} rows")
    if unknown := metrics["rows_of_unknown_classes"]:
        print(f"  {unknown} rows have a label that training never saw, and count as wrong")
    if "certified_accuracy" in metrics:
        print(f"Certified accuracy, by L2 radius in {metrics['radius_unit']}:")
        for radius, share in metrics["certified_accuracy"].items():
            print(f"  {radius:>9}: {share:.2%}")

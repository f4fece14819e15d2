"""What the commands share: a quiet start, alone or in a cluster."""

import contextlib
import functools
import gc
import json
import logging
import os
from typing import Any

from crn_keras.plumbing.streams import silenced_errors


def is_chief() -> bool:
    """Whether this process is alone, or the first of the cluster in `TF_CONFIG`."""
    cluster, task = _cluster()
    return not cluster or task == ("chief" if "chief" in cluster else "worker", 0)


def _cluster() -> tuple[dict[str, list[str]], tuple[str, int]]:
    """Return the addresses by kind of task, and this process's task."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return {}, ("worker", 0)
        cluster, task = config["cluster"], (config["task"]["type"], int(config["task"]["index"]))
        if set(cluster) <= {"chief", "worker"} and cluster[task[0]][task[1]]:
            return cluster, task
    raise ValueError(
        'Expected TF_CONFIG to be like {"cluster": {"worker": ["host:port", ...]}, '
        '"task": {"type": "worker", "index": 0}}, perhaps with a chief. '
        f"Received: {os.environ['TF_CONFIG']}"
    )


@functools.cache
def start_tensorflow(*, join_cluster: bool = False) -> Any:
    """Load TensorFlow without its start-up messages, which no setting of its own turns off.

    Returns:
        With `join_cluster`, the strategy for the cluster in `TF_CONFIG`, if there is one.
    """
    in_cluster = join_cluster and _cluster()[0]
    if in_cluster:
        logging.getLogger(__name__).info("Waiting for the other workers in TF_CONFIG")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Or the first process takes all of a GPU's memory, and a search's workers find none.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Or each step hands its tensors' pages back to the system, which can double its time.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # The collector would walk the new modules again and again, and once more at exit.
    gc.disable()
    try:
        with silenced_errors():
            import keras  # noqa: F401
            import tensorflow as tf

            # It has to exist before the first operation.
            strategy = tf.distribute.MultiWorkerMirroredStrategy() if in_cluster else None
            tf.zeros(1) + 1
    finally:
        gc.freeze()
        gc.enable()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return strategy

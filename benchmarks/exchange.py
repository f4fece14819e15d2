"""The bytes that two real workers exchange, and from them an estimate for 8 and 64 workers.

Needs Linux, `unshare` and `ip`: the workers get a network with nothing but its own loopback.
"""

import contextlib
import functools
import json
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import tensorflow as tf
from common import print_header, print_row, timed
from synthetic import in_memory

from crn_keras.distribution.strategies import KerasPlacement
from crn_keras.models import CRN, LinearSVM
from crn_keras.models.layerwise import LayerwiseModel
from crn_keras.numerics.svm.newton_step import NewtonSteps

# The network that the estimate assumes: 10 Gbit/s, and this long for each hop of a ring.
BYTES_A_SECOND, HOP_SECONDS = 1.25e9, 50e-6
WORKERS = (8, 64)
STEPS = 200


def ring_seconds(sizes, workers):
    """Return the time of all-reduces of these many bytes each."""
    return 2 * (workers - 1) * (sum(sizes) / workers / BYTES_A_SECOND + len(sizes) * HOP_SECONDS)


@contextlib.contextmanager
def counted_sums():
    """Yield the `sizes` of all sums over workers, and the seconds of work that each `repeats`."""
    found, total = SimpleNamespace(sizes=[], repeats=0.0), KerasPlacement.total

    def counted(placement, values):
        found.sizes.append(np.asarray(values).nbytes)
        return total(placement, values)

    def clocked(function):
        def call(*arguments):
            seconds, result = timed(function, *arguments)
            found.repeats += seconds
            return result

        return call

    repeated = [
        (np.linalg, "cholesky"),
        (NewtonSteps, "_precondition"),
        (LayerwiseModel, "_measure"),
        (sys.modules[LayerwiseModel.__module__], "read_rows"),
        (sys.modules["crn_keras.layers.stacking"].Standardization, "adapt"),
    ]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(KerasPlacement, "total", counted))
        for owner, name in repeated:
            patches.enter_context(mock.patch.object(owner, name, clocked(getattr(owner, name))))
        yield found


def print_solve_estimate(seconds, sums):
    print(f"{len(sums.sizes)} sums of {sum(sums.sizes) / 1e6:.2f} MB in all")
    print(f"Every worker repeats {sums.repeats:.2f} of {seconds:.2f} s")
    for workers in WORKERS:
        shared = (seconds - sums.repeats) / workers + ring_seconds(sums.sizes, workers)
        print(f"Estimate for {workers} workers: {seconds / (sums.repeats + shared):.1f} x as fast")


def crn_steps(strategy, measure):
    """Return a CRN's size in bytes, and `measure` of one step of 256 rows a worker."""
    x, y = in_memory(10_000, 784, 10)
    with strategy.scope():
        model = CRN(10, seed=0)
    fit = functools.partial(model.fit, x, y, 256 * strategy.num_replicas_in_sync, verbose=0)
    fit(steps_per_epoch=STEPS)
    short, long = (measure(fit, steps_per_epoch=steps) for steps in (STEPS, 2 * STEPS))
    return 4 * sum(np.prod(w.shape) for w in model.trainable_weights), (long - short) / STEPS


def solve(strategy, measure):
    with strategy.scope():
        model = LinearSVM(10, C=0.002)
    x, y = in_memory(200_000, 500, 10)
    model.fit(x[:1000], y[:1000], verbose=0)
    with counted_sums() as sums:
        return measure(model.fit, x, y, verbose=0), sums


def bytes_sent(function, *arguments, **options):
    """Return what one of the two workers sends during a call."""
    before = psutil.net_io_counters().bytes_sent
    function(*arguments, **options)
    return (psutil.net_io_counters().bytes_sent - before) / 2


def work():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    (size, step), (sent, sums) = crn_steps(strategy, bytes_sent), solve(strategy, bytes_sent)
    if strategy.cluster_resolver.task_id == 0:
        print_header("Two workers", "Summed, MB", "Sent by each, MB")
        print_row("A step of a 784-512-256-10 CRN", f"{size / 1e6:.2f}", f"{step / 1e6:.2f}")
        summed = sum(sums.sizes)
        print_row("A fit of 200,000 x 500, 10 classes", f"{summed / 1e6:.2f}", f"{sent / 1e6:.2f}")


def main():
    lines = ["ip link set lo up"]
    for index in range(2):
        cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        lines.append(shlex.join(["env", f"TF_CONFIG={config}", sys.executable, __file__]) + " &")
    namespace = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    subprocess.run([*namespace, "bash", "-ec", "\n".join([*lines, "wait -n; wait -n"])], check=True)

    def seconds(*arguments, **options):
        return timed(*arguments, **options)[0]

    size, step = crn_steps(tf.distribute.get_strategy(), seconds)
    print(f"\nA CRN step takes {1e3 * step:.1f} ms alone. With 256 rows a worker:")
    for workers in WORKERS:
        rate = workers * step / (step + ring_seconds([size], workers))
        print(f"Estimate for {workers} workers: {rate:.1f} x the rows a second")
    print("\nThe fit:")
    print_solve_estimate(*solve(tf.distribute.get_strategy(), seconds))


if __name__ == "__main__":
    work() if "TF_CONFIG" in os.environ else main()

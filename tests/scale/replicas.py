"""Trains both models under a strategy, and saves what each replica holds.

Run as a process of its own, since devices and clusters are fixed when TensorFlow starts.
"""

import sys

import numpy as np
import tensorflow as tf
from helpers import blobs

X, Y = blobs(3200, 50, classes=3, spread=0.35)
X, Y = X[np.argsort(Y)], np.sort(Y)


def train(strategy):
    from crn_keras.metrics import CertifiedAccuracy
    from crn_keras.models import CRN, R2SVM, LinearSVM

    with strategy.scope():
        crn = CRN(3, (32, 16), radius=1.0, seed=0)
        crn.compile(metrics=["accuracy", CertifiedAccuracy(0.5)])
        stack = R2SVM(3, depth=3, C=0.01, width=0, tolerance=1e-5, seed=0)
        hinge = LinearSVM(3, C=0.01, loss="hinge", tolerance=1e-5)
    logs = crn.fit(X, Y, 200, epochs=2, validation_data=(X[::4], Y[::4]), verbose=0).history
    found = {f"crn {name}": values for name, values in logs.items()}
    for name, model in (("stack", stack), ("hinge", hinge)):
        logs = model.fit(X, Y, verbose=0).history
        found |= {f"{name} {key}": logs[key] for key in ("loss", "accuracy")}
    for name, model in (("crn", crn), ("stack", stack), ("hinge", hinge)):
        found[f"{name} scores"] = model(X[::10])
        copies = (strategy.experimental_local_results(w.value) for w in model.trainable_weights)
        found[f"{name} kernels"] = np.hstack([[np.ravel(c) for c in each] for each in copies])
    return found


if __name__ == "__main__":
    if sys.argv[1] == "mirrored":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        chosen = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        chosen = tf.distribute.MultiWorkerMirroredStrategy()
    np.savez(sys.argv[2], **train(chosen))
